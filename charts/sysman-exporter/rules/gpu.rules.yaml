# Alerts and recording rules for sysman-exporter. docs/alerts.md has a runbook entry for each alert.
#
# - A GPU is (cluster, k8s_node_name, pci_bdf); `cluster` may be absent. Every other label is aggregated away, so that
#   neither a new holder nor a new exporter pod starts a new alert. Summaries look the holder up instead.
# - An alert about a workload keeps its namespace too, and repeats that as `namespace`, by which Prometheus Operator
#   routes. Those of a hang and of idleness also keep the pod, or hw_gpu_workload, which names any other workload.
# - `max` comes before `sum`, so a series that arrives twice (two scrape jobs, or a scrape and OTLP) counts once.
# - hw_id=~".+:.+" selects this exporter: its hw_id is a PCI address, while XPU Manager's is a UUID.
# - Prometheus Operator's enforcedNamespaceLabel adds a label to each recorded series. So an operator that has a recorded
#   series on one side and an aggregation on the other says with `on` which labels it compares.
# - `keep_firing_for` carries an alert over a restart of the exporter. A page also outlasts an exporter that stays away.
# - charts/holder_lookups.py writes the look-up after each "Held by". Change it there, and run `make docs`.
# - The chart replaces a number that is marked as a threshold, and completes the two links, by the values that you set.
groups:
  # The exporter has weighed the evidence, so a page does not wait. Its value is the time at which its fault was last
  # seen, and its texts look the rest up at that time, since the exporter may have gone quiet.
  - name: sysman-exporter.pages
    interval: 10s
    rules:
      - record: gpu:hw_gpu_fault:open
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) (last_over_time(gpu:hw_gpu_fault:last_seen[6h]) > 0)
      # A fault that is no longer reported keeps its time while its GPU is unknown or unheard of, for up to 7 days.
      # Then it is 0 once, which closes it. Silence often ends by itself, so it counts after 2 minutes, as on the node.
      - record: gpu:hw_gpu_fault:last_seen
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) (
            timestamp(hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason=~"gone|wedged|survivability|uncorrected_error"})
            or timestamp(hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason="unresponsive"})
              and on (cluster, k8s_node_name, pci_bdf) (
                gpu:hw_gpu_fault:open
                or hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason="unresponsive"} offset 1m
                  and on (cluster, k8s_node_name, pci_bdf)
                  hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason="unresponsive"} offset 2m
              )
            or timestamp(gpu:hw_gpu_up:down_without_verdict)
              and (gpu:hw_gpu_fault:open or gpu:hw_gpu_up:down_without_verdict offset 2m)
          )
          or on (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) gpu:hw_gpu_fault:open > time() - 7 * 86400
            and on (cluster, k8s_node_name, pci_bdf) (
              hw_status{hw_id=~".+:.+", hw_state="unknown"} == 1
                unless on (cluster, k8s_node_name, pci_bdf) hw_gpu_acknowledged{hw_id=~".+:.+"}
              or gpu:hw_gpu_fault:open
                unless on (cluster, k8s_node_name, pci_bdf) hw_gpu_up{hw_id=~".+:.+"}
                unless on (cluster, k8s_node_name) sysman_exporter_source_up{source="state"} == 1
            )
            unless on (cluster, k8s_node_name) node:kube_node_info:left15m
          or on (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) 0 * gpu:hw_gpu_fault:open

      - alert: IntelGPUDown
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf) (gpu:hw_gpu_fault:last_seen{hw_gpu_fault_reason!="uncorrected_error"}) > 0
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is down:
            {{- range printf `group by (hw_gpu_fault_reason)
            (hw_gpu_fault{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query | sortByLabel "hw_gpu_fault_reason" }}
            {{ .Labels.hw_gpu_fault_reason }}{{ else }} no readings{{ end }}.
            {{- range printf `group by (hw_gpu_action)
            (hw_gpu_action{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query }}
            Action: {{ .Labels.hw_gpu_action }}.{{ end }}
            {{- range printf `topk(1, hw_gpu_info{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query }}
            Card: {{ or .Labels.hw_model .Labels.pci_device_id "unknown" }},
            serial number {{ or .Labels.hw_serial_number "unknown" }}.{{ end }}
            Held in the last 10 minutes by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (last_over_time(hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q}[10m] @ %.3[4]f) or last_over_time(
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"}[10m] @ %.3[4]f))`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
            {{- if printf `vector(time()) > %.3f + 150` $value | query }}
            Nothing has been seen of it since {{ $value | printf "%.0f" | humanizeTimestamp }}.{{ end }}
          description: >-
            It cannot run work, and Kubernetes may still schedule pods on it.
          steps: &steps >-
            1. `kubectl drain {{ $labels.k8s_node_name }} --ignore-daemonsets --delete-emptydir-data --force`.
            2.
            {{- range printf `topk(1, hw_gpu_action{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query }}{{ $action := .Labels.hw_gpu_action }}
            {{ if eq $action "reset" }}Unbind {{ $labels.pci_bdf }} from its kernel driver, reset it and bind it again, or reboot.
            {{- else if eq $action "reboot" }}Reboot the node. If the GPU is gone, switch the power off and on.
            {{- else if eq $action "cool" }}Check the fans and the inlet temperature, and then reboot.
            {{- else if eq $action "flash" }}Flash the card's firmware with `igsc`, and switch the power off and on.
            {{- else }}Reseat the card and its cables, or replace it.{{ end }}
            {{- else }} Ask `sysman-exporter doctor` in the node's exporter pod what to repair.{{ end }}
            3. In the node's exporter pod, `sysman-exporter preflight --active --gpu {{ $labels.pci_bdf }}`,
            then `sysman-exporter ack {{ $labels.pci_bdf }} --note "what was done"`.
            4. `kubectl uncordon {{ $labels.k8s_node_name }}`.
          runbook: docs/alerts.md#intelgpudown
          runbook_url: docs/alerts.md#intelgpudown
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # The counter covers a fault that no scrape saw, as with a short --health.error-hold.
      - alert: IntelGPUUncorrectedError
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf) (gpu:hw_gpu_fault:last_seen{hw_gpu_fault_reason="uncorrected_error"}) > 0
          or max by (cluster, k8s_node_name, pci_bdf) (
            timestamp(gpu:hw_errors_uncorrected:increase5m{error_category!~"reset|programming|driver"})
            unless on (cluster, k8s_node_name, pci_bdf) hw_gpu_acknowledged{hw_id=~".+:.+"}
          )
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} had an uncorrected hardware error.
            {{- range printf `group by (hw_gpu_action)
            (hw_gpu_action{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query }}
            Action: {{ .Labels.hw_gpu_action }}.{{ end }}
            {{- range printf `topk(1, hw_gpu_info{cluster=%q,k8s_node_name=%q,pci_bdf=%q} @ %.3f)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query }}
            Card: {{ or .Labels.hw_model .Labels.pci_device_id "unknown" }},
            serial number {{ or .Labels.hw_serial_number "unknown" }}.{{ end }}
            Held in the last 10 minutes by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (last_over_time(hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q}[10m] @ %.3[4]f) or last_over_time(
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"}[10m] @ %.3[4]f))`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
            {{- if printf `vector(time()) > %.3f + 150` $value | query }}
            Nothing has been seen of it since {{ $value | printf "%.0f" | humanizeTimestamp }}.{{ end }}
          description: >-
            Results computed on it may be wrong. Categories in the last hour:
            {{- range printf `group by (error_category) (increase(
            hw_errors_total{cluster=%q,k8s_node_name=%q,pci_bdf=%q,error_type="uncorrected"}[1h] @ %.3f) > 0)`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf $value | query | sortByLabel "error_category" }}
            {{ .Labels.error_category }}{{ else }} unknown (a PCIe error has none){{ end }}.
          steps: *steps
          runbook: docs/alerts.md#intelgpuuncorrectederror
          runbook_url: docs/alerts.md#intelgpuuncorrectederror
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  - name: sysman-exporter.errors
    interval: 1m
    rules:
      # These two exist only while above 0, so the alerts and the Fleet dashboard read few series.
      - record: gpu:hw_errors_corrected:increase5m
        expr: |-
          sum by (cluster, k8s_node_name, pci_bdf, error_category) (
            max by (cluster, k8s_node_name, pci_bdf, error_category, hw_gpu_subdevice) (
              increase(hw_errors_total{hw_id=~".+:.+", error_type="corrected"}[5m]) > 0
            )
          )
      - record: gpu:hw_errors_uncorrected:increase5m
        expr: |-
          sum by (cluster, k8s_node_name, pci_bdf, error_category) (
            max by (cluster, k8s_node_name, pci_bdf, error_category, hw_gpu_subdevice) (
              increase(hw_errors_total{hw_id=~".+:.+", error_type="uncorrected"}[5m]) > 0
            )
          )

      # These three alerts wait, so that a page which the same trouble brings can mute them.
      - alert: IntelGPUCorrectedErrorBurst
        expr: |-
          sum by (cluster, k8s_node_name, pci_bdf) (gpu:hw_errors_corrected:increase5m) > 50 # threshold of IntelGPUCorrectedErrorBurst
        for: 2m
        keep_firing_for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has a burst of corrected errors.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            Nothing was lost, but such bursts often come before uncorrected errors.
          runbook: docs/alerts.md#intelgpucorrectederrorburst
          runbook_url: docs/alerts.md#intelgpucorrectederrorburst
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUResetOrProgrammingError
        expr: |-
          gpu:hw_errors_uncorrected:increase5m{error_category=~"reset|programming|driver"}
        for: 2m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} counted a {{ $labels.error_category }} error.
            Held in the last 10 minutes by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (last_over_time(hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q}[10m]) or last_over_time(
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"}[10m]))`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The workload is the usual cause: a kernel that hung or touched memory that is not its own.
          runbook: docs/alerts.md#intelgpuresetorprogrammingerror
          runbook_url: docs/alerts.md#intelgpuresetorprogrammingerror
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUPCIeErrors
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, error_type) (
            increase(hw_gpu_pcie_errors_total{hw_id=~".+:.+", error_type="uncorrected"}[5m]) > 0
            or increase(hw_gpu_pcie_errors_total{hw_id=~".+:.+", error_type="corrected"}[5m])
              > 50 # threshold of IntelGPUPCIeErrors
          )
        for: 2m
        keep_firing_for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has {{ $labels.error_type }} PCIe errors.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The kernel counted them on the card's link. Suspect the slot, riser or cable.
          runbook: docs/alerts.md#intelgpupcieerrors
          runbook_url: docs/alerts.md#intelgpupcieerrors
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # A pod that hangs the GPU before its first scrape has a counter that never rises, hence the second half.
      - record: workload:hw_gpu_workload_hangs:new5m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            increase(hw_gpu_workload_hangs_total{hw_id=~".+:.+"}[5m]) > 0
            or hw_gpu_workload_hangs_total{hw_id=~".+:.+"} > 0
              unless hw_gpu_workload_hangs_total{hw_id=~".+:.+"} offset 5m
              and on (cluster, k8s_node_name) sysman_exporter_source_up{source="kmsg"} offset 5m
          )
      # It outlasts the alert of the reset, which it mutes.
      - alert: IntelGPUWorkloadHangs
        expr: |-
          workload:hw_gpu_workload_hangs:new5m
        keep_firing_for: 15m
        labels:
          severity: warning
          namespace: "{{ $labels.k8s_namespace_name }}"
        annotations:
          summary: >-
            {{ with $labels.hw_gpu_workload }}{{ . }}
            {{- else }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name }}{{ end }} hung a GPU:
            {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }}.
          description: >-
            The kernel named one of its processes. `sysman-exporter history` has the kernel's lines.
          runbook: docs/alerts.md#intelgpuworkloadhangs
          runbook_url: docs/alerts.md#intelgpuworkloadhangs
          dashboard_url: >-
            /d/sysman-workloads?{{ with $labels.hw_gpu_workload }}var-workload={{ urlquery . }}
            {{- else }}var-namespace={{ $labels.k8s_namespace_name }}&var-pod={{ $labels.k8s_pod_name }}{{ end }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # The pods of one owner are one suspect, since they run the same program.
      - record: owner:hw_gpu_workload_hangs:new5m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, owner) (
            workload:hw_gpu_workload_hangs:new5m * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner)
            topk by (cluster, k8s_namespace_name, k8s_pod_name) (1, last_over_time(workload:hw_gpu_allocation:owner[10m]))
          )
          or group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            workload:hw_gpu_workload_hangs:new5m
            unless on (cluster, k8s_namespace_name, k8s_pod_name) last_over_time(workload:hw_gpu_allocation:owner[10m])
          )
      - alert: IntelGPUHangsUnderSeveralWorkloads
        expr: |-
          count by (cluster, k8s_node_name, pci_bdf) (last_over_time(owner:hw_gpu_workload_hangs:new5m[6h]))
          >= 3 # threshold of IntelGPUHangsUnderSeveralWorkloads
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has hung under {{ $value }} different workloads in 6 hours:
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (last_over_time(workload:hw_gpu_workload_hangs:new5m{cluster=%q,k8s_node_name=%q,pci_bdf=%q}[6h]))`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}{{ end }}.
          description: >-
            Suspect the card, its firmware or the node's kernel, and not the workloads.
          runbook: docs/alerts.md#intelgpuhangsunderseveralworkloads
          runbook_url: docs/alerts.md#intelgpuhangsunderseveralworkloads
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  - name: sysman-exporter.health
    interval: 1m
    rules:
      # These two are for the pages, and too costly to run as often.
      # With no driver at all, every GPU is silent and none is to blame: SysmanExporterSourceDown tells of that.
      - record: gpu:hw_gpu_up:down_without_verdict
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (
            hw_gpu_up{hw_id=~".+:.+"} == 0
            unless on (cluster, k8s_node_name, pci_bdf) hw_status{hw_id=~".+:.+", hw_state="ok"}
            unless on (cluster, k8s_node_name) sysman_exporter_source_up{source=~"driver|sysfs"} == 0
          )
      - record: node:kube_node_info:left15m
        expr: |-
          group by (cluster, k8s_node_name) (label_replace(
            last_over_time(kube_node_info[15m]) unless on (cluster, node) kube_node_info and on (cluster) kube_node_info,
            "k8s_node_name", "$1", "node", "(.+)"
          ))

      # No page, because it may be a GPU that the driver never supported. With hwmon sensors it still counts as up.
      - alert: IntelGPUUnreadable
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (
            hw_status{hw_id=~".+:.+", hw_state="unknown"} == 1
            or max by (cluster, k8s_node_name, pci_bdf) (hw_gpu_up{hw_id=~".+:.+"}) == 0
            or sysman_exporter_family_status{family="device", state=~"failing|forbidden|unsupported"}
          )
          and on (cluster, k8s_node_name, pci_bdf) hw_status{hw_id=~".+:.+", hw_state="failed"} == 0
          unless on (cluster, k8s_node_name) sysman_exporter_source_up{source=~"driver|sysfs"} == 0
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} gives no readings through Sysman.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The kernel lists it and Sysman does not. `sysman-exporter doctor` gives the cause.
          runbook: docs/alerts.md#intelgpuunreadable
          runbook_url: docs/alerts.md#intelgpuunreadable
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # Without a store, a card that does not come back from a reboot is unknown to the new exporter. With one it is
      # `gone`, so a GPU that is no longer listed has moved or was acknowledged. Virtual functions come and go.
      - record: gpu:hw_gpu_info:vanished10m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (hw_gpu_info{hw_id=~".+:.+", hw_parent=""} offset 10m)
          unless on (cluster, k8s_node_name, pci_bdf) (hw_gpu_up{hw_id=~".+:.+"} or hw_gpu_passed_through{hw_id=~".+:.+"})
      - alert: IntelGPUMissing
        expr: |-
          last_over_time(gpu:hw_gpu_info:vanished10m[6h])
          unless on (cluster, k8s_node_name, pci_bdf) (hw_gpu_up{hw_id=~".+:.+"} or hw_gpu_passed_through{hw_id=~".+:.+"})
          and on (cluster, k8s_node_name) sysman_exporter_source_up{source=~"driver|sysfs"}
          unless on (cluster, k8s_node_name) sysman_exporter_source_up{source="state"} == 1
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is no longer listed.
            Held in the last 30 minutes by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (last_over_time(hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q}[30m]) or last_over_time(
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"}[30m]))`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The node's exporter runs, but does not find a GPU that it had within the last 6 hours.
          runbook: docs/alerts.md#intelgpumissing
          runbook_url: docs/alerts.md#intelgpumissing
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUDegraded
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) (
            hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason=~"memory|overheated"}
          )
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is degraded: {{ $labels.hw_gpu_fault_reason }}.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            It still runs work, but reports bad memory health or is over its temperature limit.
          runbook: docs/alerts.md#intelgpudegraded
          runbook_url: docs/alerts.md#intelgpudegraded
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPURepeatedFaults
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (hw_gpu_fault{hw_id=~".+:.+", hw_gpu_fault_reason="repeated_faults"})
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} keeps failing or calls itself unfit, and needs inspection.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            It stays degraded until it is acknowledged. `sysman-exporter history` lists its incidents.
          runbook: docs/alerts.md#intelgpurepeatedfaults
          runbook_url: docs/alerts.md#intelgpurepeatedfaults
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUFewerThanExpected
        expr: |-
          max by (cluster, k8s_node_name) (hw_gpu_missing) > 0
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            Node {{ $labels.k8s_node_name }} lacks {{ $value }} of its expected GPUs.
          description: >-
            It has fewer than --health.expected-gpus.
          runbook: docs/alerts.md#intelgpufewerthanexpected
          runbook_url: docs/alerts.md#intelgpufewerthanexpected
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUFabricLinkFailed
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
            hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_state="failed"}
          )
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} lost Xe Link port {{ $labels.hw_gpu_fabric_port }}
            {{- with $labels.hw_gpu_subdevice }} of tile {{ . }}{{ end }}.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            Jobs that span GPUs slow down or fail. The GPU at the other end reports the same link.
          runbook: docs/alerts.md#intelgpufabriclinkfailed
          runbook_url: docs/alerts.md#intelgpufabriclinkfailed
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # Only these places have limits, and all tiles have the same. It outlasts the other alerts of heat, which
      # Alertmanager would send if this one no longer muted them.
      - alert: IntelGPUNearTemperatureLimit
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, hw_sensor_location) (
            hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location=~"gpu|memory|memory_controller|pcie"}
          )
          >= min by (cluster, k8s_node_name, pci_bdf, hw_sensor_location) (
            hw_temperature_limit_celsius{hw_id=~".+:.+", hw_gpu_subdevice=~"0|"}
          ) - 5 # threshold of IntelGPUNearTemperatureLimit
        for: 5m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is near its temperature limit
            ({{ $labels.hw_sensor_location }} sensor).
            {{- if printf `hw_gpu_fault{cluster=%q,k8s_node_name=%q,pci_bdf=%q,hw_gpu_fault_reason="overheated"}`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query }} It is overheated.{{ end }}
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            It reads {{ printf "%.0f" $value }} °C.
          runbook: docs/alerts.md#intelgpuneartemperaturelimit
          runbook_url: docs/alerts.md#intelgpuneartemperaturelimit
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUThermalThrottling
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf) (
            rate(hw_gpu_throttle_time_seconds_total{hw_id=~".+:.+", hw_gpu_throttle_reason=~"thermal|prochot|ratl|vr_thermalert"}[5m])
          ) > 0.2 # threshold of IntelGPUThermalThrottling
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is slowed by heat.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            It is throttled {{ $value | humanizePercentage }} of the time.
          runbook: docs/alerts.md#intelgputhermalthrottling
          runbook_url: docs/alerts.md#intelgputhermalthrottling
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # Only memory that was nearly full already and still grows. A server's reserve comes in a few steps, and each of
      # those shows for 10 minutes at most.
      - alert: IntelGPUMemoryNearlyFull
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (hw_gpu_memory_utilization_ratio{hw_id=~".+:.+"})
          > 0.001 + (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              hw_gpu_memory_utilization_ratio{hw_id=~".+:.+"} offset 10m
            ) > 0.95 # threshold of IntelGPUMemoryNearlyFull
          )
        for: 15m
        keep_firing_for: 3m
        labels:
          severity: info
          namespace: "{{ $labels.k8s_namespace_name }}"
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has little memory left.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            {{ $value | humanizePercentage }} is in use, and that is rising.
          runbook: docs/alerts.md#intelgpumemorynearlyfull
          runbook_url: docs/alerts.md#intelgpumemorynearlyfull
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUPCIeLinkNarrow
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf) (hw_gpu_pcie_lanes{hw_id=~".+:.+"})
          < max by (cluster, k8s_node_name, pci_bdf) (hw_gpu_pcie_lanes_limit{hw_id=~".+:.+"})
        for: 15m
        keep_firing_for: 3m
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has a narrower PCIe link than it can use.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The link has {{ $value }} lanes.
          runbook: docs/alerts.md#intelgpupcielinknarrow
          runbook_url: docs/alerts.md#intelgpupcielinknarrow
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: IntelGPUPCIeLinkUnstable
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (hw_gpu_pcie_downgraded{hw_id=~".+:.+"} == 1)
        keep_firing_for: 3m
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has an unstable PCIe link.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            The card has fallen back from PCIe 5 to PCIe 4.
          runbook: docs/alerts.md#intelgpupcielinkunstable
          runbook_url: docs/alerts.md#intelgpupcielinkunstable
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  - name: sysman-exporter.usage
    interval: 1m
    rules:
      - record: gpu:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          avg by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              rate(hw_gpu_busy_time_seconds_total{hw_id=~".+:.+", hw_gpu_task="general"}[5m])
            )
          )
      # A holder is idle if its GPU is, or if its own use is known and none of its containers has any.
      # A GPU that has no busy time, but only an upper bound of its use, is idle if that bound is low.
      # It is not while that GPU is failed, nor for as long as that shows in the rates.
      - record: holder:hw_gpu_allocation:idle5m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, hw_gpu_workload) (
            hw_gpu_allocation{hw_id=~".+:.+"} and on (cluster, k8s_node_name, pci_bdf) (
              gpu:hw_gpu_busy_time_seconds:rate5m < 0.01 # threshold of IntelGPUHeldButIdle
              or max by (cluster, k8s_node_name, pci_bdf) (
                avg_over_time(hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="general"}[5m])
                and on (cluster, k8s_node_name, pci_bdf) sysman_exporter_family_status{family="engines", source="c6"}
              ) < 0.01 # threshold of IntelGPUHeldButIdle
            )
            or hw_gpu_allocation{hw_id=~".+:.+"}
              and on (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, hw_gpu_workload) (
                rate(hw_gpu_workload_busy_time_seconds_total{hw_id=~".+:.+", hw_gpu_task="general"}[5m])
              ) < 0.01 # threshold of IntelGPUHeldButIdle
          )
          unless on (cluster, k8s_node_name, pci_bdf)
            max_over_time(hw_status{hw_id=~".+:.+", hw_state="failed"}[5m]) == 1

      # A fleet can have thousands of these, and Prometheus expands each template for each. So it looks nothing up.
      - alert: IntelGPUHeldButIdle
        expr: |-
          label_replace(holder:hw_gpu_allocation:idle5m, "namespace", "$1", "k8s_namespace_name", "(.+)")
        for: 1h
        keep_firing_for: 3m
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} has an idle holder:
            {{ or $labels.hw_gpu_workload (print $labels.k8s_namespace_name "/" $labels.k8s_pod_name) }}.
          description: >-
            It holds the GPU, or a share of it, and has hardly used it for a long time.
          runbook: docs/alerts.md#intelgpuheldbutidle
          runbook_url: docs/alerts.md#intelgpuheldbutidle
          dashboard_url: >-
            /d/sysman-workloads?{{ with $labels.hw_gpu_workload }}var-workload={{ urlquery . }}
            {{- else }}var-namespace={{ $labels.k8s_namespace_name }}&var-pod={{ $labels.k8s_pod_name }}{{ end }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  - name: sysman-exporter.exporter
    interval: 1m
    rules:
      # Over OTLP there is no `up`, and the last sample lingers. A sidecar has no driver, so it neither counts as the
      # node's exporter nor is missed.
      - record: node:sysman_exporter_source_up:gone6h
        expr: |-
          group by (cluster, k8s_node_name) (last_over_time(sysman_exporter_source_up{source=~"driver|sysfs"}[6h]))
          unless on (cluster, k8s_node_name) (
            sysman_exporter_source_up{source=~"driver|sysfs"}
            and last_over_time(sysman_exporter_source_up{source=~"driver|sysfs"}[2m])
          )

      # Where kube-state-metrics runs, a node that has left the cluster is not missed.
      - alert: SysmanExporterGone
        expr: |-
          (
            (node:sysman_exporter_source_up:gone6h unless on (cluster) kube_node_info)
            or node:sysman_exporter_source_up:gone6h
              and on (cluster, k8s_node_name) label_replace(kube_node_info, "k8s_node_name", "$1", "node", "(.+)")
          )
          unless on (cluster, k8s_node_name) last_over_time(sysman_exporter_source_up{source=~"driver|sysfs"}[2m])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            The GPU exporter on {{ $labels.k8s_node_name }} has gone quiet.
          description: >-
            No new alert can fire for this node's GPUs.
          runbook: docs/alerts.md#sysmanexportergone
          runbook_url: docs/alerts.md#sysmanexportergone
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # The `ok` statuses are too many to read each minute. A default family was ok if its GPU was up and it had no
      # other status; only an opt-in family, which may have been off, has to be looked up.
      - record: family:sysman_exporter_family_status:lost30m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, family) (
            sysman_exporter_family_status{state=~"failing|forbidden|unsupported", family!~"each_engine|eu|stalls"}
              unless on (cluster, k8s_node_name, pci_bdf, family)
              sysman_exporter_family_status{state=~"failing|forbidden|unsupported"} offset 30m
              and on (cluster, k8s_node_name, pci_bdf) hw_gpu_up{hw_id=~".+:.+"} offset 30m == 1
            or sysman_exporter_family_status{state=~"failing|forbidden|unsupported", family=~"each_engine|eu|stalls"}
              and on (cluster, k8s_node_name, pci_bdf, family)
              sysman_exporter_family_status{state="ok", family=~"each_engine|eu|stalls"} offset 30m
          )
      - alert: SysmanExporterBlind
        expr: |-
          last_over_time(family:sysman_exporter_family_status:lost30m{family!="device"}[330m])
          and on (cluster, k8s_node_name, pci_bdf, family)
            sysman_exporter_family_status{state=~"failing|forbidden|unsupported"}
          unless on (cluster, k8s_node_name, pci_bdf) hw_gpu_up{hw_id=~".+:.+"} == 0
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} no longer gives its {{ $labels.family }} readings.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            Alerts that need them cannot fire. `sysman-exporter doctor` gives the cause.
          runbook: docs/alerts.md#sysmanexporterblind
          runbook_url: docs/alerts.md#sysmanexporterblind
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: SysmanExporterSourceDown
        expr: |-
          max by (cluster, k8s_node_name, source) (sysman_exporter_source_up) == 0
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            The GPU exporter on {{ $labels.k8s_node_name }} gets no answer from its {{ $labels.source }} source.
          description: >-
            Readings (driver or sysfs), holders (kubelet), owners (apiserver), pushed metrics (otlp),
            hangs (kmsg), the memory of faults (state) or the withdrawal of bad GPUs (socket) are missing.
          runbook: docs/alerts.md#sysmanexportersourcedown
          runbook_url: docs/alerts.md#sysmanexportersourcedown
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # A client that can come back does so within a minute.
      - alert: SysmanExporterUnheard
        expr: |-
          (
            max by (cluster, k8s_node_name, client) (sysman_exporter_health_socket_client_up) == 0
            or on (cluster, k8s_node_name) max by (cluster, k8s_node_name) (sysman_exporter_health_socket_clients) == 0
          )
          and on (cluster, k8s_node_name) sysman_exporter_source_up{source="socket"} == 1
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ with $labels.client }}A client on {{ $labels.k8s_node_name }} ({{ . }}) no longer listens
            {{- else }}No device plugin or DRA driver on {{ $labels.k8s_node_name }} listens{{ end }} to the GPUs' health.
          description: >-
            A GPU that fails will get new pods, and one that recovers will get none.
            Delete the node's pod of Intel's device plugin or DRA driver.
          runbook: docs/alerts.md#sysmanexporterunheard
          runbook_url: docs/alerts.md#sysmanexporterunheard
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: SysmanExporterWorkerRestarting
        expr: |-
          round(sum by (cluster, k8s_node_name) (
            max by (cluster, k8s_node_name, reason) (
              increase(sysman_exporter_worker_restarts_total{reason=~"crash|hang"}[30m])
            )
          )) >= 3 # threshold of SysmanExporterWorkerRestarting
        labels:
          severity: warning
        annotations:
          summary: >-
            The GPU driver on {{ $labels.k8s_node_name }} keeps crashing or hanging the exporter's worker.
          description: >-
            It was restarted {{ printf "%.0f" $value }} times in 30 minutes.
          runbook: docs/alerts.md#sysmanexporterworkerrestarting
          runbook_url: docs/alerts.md#sysmanexporterworkerrestarting
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  - name: sysman-exporter.fleet
    interval: 1m
    rules:
      - record: cluster:hw_gpus:count
        expr: |-
          count by (cluster) (
            group by (cluster, k8s_node_name, pci_bdf) (hw_gpu_up{hw_id=~".+:.+"} or hw_gpu_passed_through{hw_id=~".+:.+"})
          )
      - record: cluster:hw_gpus_held:count
        expr: |-
          count by (cluster) (
            group by (cluster, k8s_node_name, pci_bdf) (hw_gpu_allocation{hw_id=~".+:.+"})
          ) or on (cluster) 0 * cluster:hw_gpus:count
      - record: cluster:hw_gpus_free:count
        expr: |-
          count by (cluster) (
            max by (cluster, k8s_node_name, pci_bdf) (hw_gpu_up{hw_id=~".+:.+"}) == 1
            unless on (cluster, k8s_node_name, pci_bdf) hw_gpu_allocation{hw_id=~".+:.+"}
            unless on (cluster, k8s_node_name, pci_bdf)
              hw_gpu_workload_utilization_ratio{hw_id=~".+:.+", hw_gpu_workload!~"|other"} > 0
          ) or on (cluster) 0 * cluster:hw_gpus:count
      - record: cluster:hw_gpus_idle:count
        expr: |-
          count by (cluster) (
            gpu:hw_gpu_busy_time_seconds:rate5m < 0.01 # threshold of IntelGPUHeldButIdle
            and on (cluster, k8s_node_name, pci_bdf) holder:hw_gpu_allocation:idle5m
          ) or 0 * count by (cluster) (gpu:hw_gpu_busy_time_seconds:rate5m)
      - record: cluster:hw_gpus_throttled:count
        expr: |-
          sum by (cluster) (
            max by (cluster, k8s_node_name, pci_bdf) (hw_gpu_throttled{hw_id=~".+:.+", hw_gpu_throttle_reason="any"})
          )
      - record: cluster:hw_gpus_unwell:count
        expr: |-
          sum by (cluster) (max by (cluster, k8s_node_name, pci_bdf) (
            hw_status{hw_id=~".+:.+", hw_state=~"degraded|failed"}
          ))
      - record: cluster:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster) (gpu:hw_gpu_busy_time_seconds:rate5m)
      - record: cluster:hw_power_watts:sum
        expr: |-
          sum by (cluster) (max by (cluster, k8s_node_name, pci_bdf) (hw_power_watts{hw_id=~".+:.+"}))
      - record: cluster:hw_temperature_celsius:max
        expr: |-
          max by (cluster) (hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="gpu"})
      - record: cluster:hw_gpu_fault:count
        expr: |-
          count by (cluster, hw_gpu_fault_reason) (
            group by (cluster, k8s_node_name, pci_bdf, hw_gpu_fault_reason) (hw_gpu_fault{hw_id=~".+:.+"})
          )

  # A trait is a component with its version, or a setting with its value.
  - name: sysman-exporter.versions
    interval: 5m
    rules:
      - record: model:hw_gpu_trait:count
        expr: |-
          count by (cluster, model, trait, value) (
            (
              label_replace(label_replace(
                group by (cluster, k8s_node_name, pci_bdf, hw_gpu_component, version) (hw_gpu_component_info{hw_id=~".+:.+"}),
                "trait", "$1", "hw_gpu_component", "(.+)"), "value", "$1", "version", "(.+)"
              )
              or label_replace(
                group by (cluster, k8s_node_name, pci_bdf, hw_gpu_setting, value) (hw_gpu_setting_info{hw_id=~".+:.+"}),
                "trait", "$1", "hw_gpu_setting", "(.+)"
              )
            ) * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )
      - record: node:hw_gpu_trait:odd
        expr: |-
          count by (cluster, k8s_node_name, model, trait, value) (
            (
              label_replace(label_replace(
                group by (cluster, k8s_node_name, pci_bdf, hw_gpu_component, version) (hw_gpu_component_info{hw_id=~".+:.+"}),
                "trait", "$1", "hw_gpu_component", "(.+)"), "value", "$1", "version", "(.+)"
              )
              or label_replace(
                group by (cluster, k8s_node_name, pci_bdf, hw_gpu_setting, value) (hw_gpu_setting_info{hw_id=~".+:.+"}),
                "trait", "$1", "hw_gpu_setting", "(.+)"
              )
            ) * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )
          and on (cluster, model, trait, value) (
            2 * model:hw_gpu_trait:count
            <= on (cluster, model, trait) group_left () sum by (cluster, model, trait) (model:hw_gpu_trait:count)
          )
      # In a rollout the number of such cards keeps changing.
      - alert: IntelGPUOddOneOut
        expr: |-
          model:hw_gpu_trait:count
          <= on (cluster, model, trait) group_left () sum by (cluster, model, trait) (model:hw_gpu_trait:count)
            * 0.25 # threshold of IntelGPUOddOneOut
          and model:hw_gpu_trait:count == last_over_time(model:hw_gpu_trait:count[15m] offset 6h)
        for: 1h
        keep_firing_for: 2h
        labels:
          severity: info
        annotations:
          summary: >-
            Only {{ $value }} of the {{ $labels.model }} have {{ $labels.trait }} {{ $labels.value }}, on
            {{- range printf `topk(10, last_over_time(node:hw_gpu_trait:odd{cluster=%q,model=%q,trait=%q,value=%q}[6m]))`
            $labels.cluster $labels.model $labels.trait $labels.value | query | sortByLabel "k8s_node_name" }}
            {{ .Labels.k8s_node_name }}{{ else }} no node now{{ end }}.
          description: >-
            The other cards of that model differ. `kubectl sysman inventory` lists them all.
          runbook: docs/alerts.md#intelgpuoddoneout
          runbook_url: docs/alerts.md#intelgpuoddoneout
          dashboard_url: >-
            /d/sysman-fleet
            {{- with $labels.cluster }}?var-cluster={{ urlquery . }}{{ end }}

      # Both count only the GPUs whose work and whose hangs are seen.
      - record: version:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, model, hw_gpu_component, version) (
            group by (cluster, k8s_node_name, pci_bdf, hw_gpu_component, version) (hw_gpu_component_info{hw_id=~".+:.+"})
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) (
              (gpu:hw_gpu_busy_time_seconds:rate5m and on (cluster, k8s_node_name) sysman_exporter_source_up{source="kmsg"} == 1)
              * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
            )
          )
      - record: version:hw_gpu_hangs:rate5m
        expr: |-
          sum by (cluster, model, hw_gpu_component, version) (
            group by (cluster, k8s_node_name, pci_bdf, hw_gpu_component, version) (hw_gpu_component_info{hw_id=~".+:.+"})
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) (
              (
                max by (cluster, k8s_node_name, pci_bdf) (
                  rate(hw_gpu_kernel_events_total{hw_id=~".+:.+", hw_gpu_event="hang"}[5m]) > 0
                ) and on (cluster, k8s_node_name, pci_bdf) gpu:hw_gpu_busy_time_seconds:rate5m
              )
              * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
            )
          )

  # Advice, never a verdict. No threshold here has been tried on hardware.
  - name: sysman-exporter.advice
    interval: 1m
    rules:
      # A pod without a known owner is its own, and so is a Slurm job.
      - record: owner:hw_frequency_hertz:busy5m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, owner) (
            hw_gpu_allocation{hw_id=~".+:.+"}
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(
                label_replace(hw_gpu_allocation{hw_id=~".+:.+"}, "owner", "Pod/$1", "k8s_pod_name", "(.+)"),
                "owner", "Slurm/$1", "slurm_job_id", "(.+)"
              )
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          * on (cluster, k8s_node_name, pci_bdf) group_left () (
            avg by (cluster, k8s_node_name, pci_bdf) (
              avg_over_time(hw_frequency_hertz{hw_id=~".+:.+", hw_frequency_domain="gpu"}[5m])
            )
            and on (cluster, k8s_node_name, pci_bdf) gpu:hw_gpu_busy_time_seconds:rate5m > 0.8
          )
      - alert: IntelGPUClockLags
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf) (
            owner:hw_frequency_hertz:busy5m < on (cluster, k8s_namespace_name, owner, model) group_left () (
              quantile by (cluster, k8s_namespace_name, owner, model) (0.5, owner:hw_frequency_hertz:busy5m)
              * 0.9 # threshold of IntelGPUClockLags
              and count by (cluster, k8s_namespace_name, owner, model) (owner:hw_frequency_hertz:busy5m) >= 3
            )
          )
        for: 15m
        keep_firing_for: 3m
        labels:
          severity: info
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} runs slower than its owner's like GPUs.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            Its clock is well under their median, so it may hold the others back.
          runbook: docs/alerts.md#intelgpuclocklags
          runbook_url: docs/alerts.md#intelgpuclocklags
          dashboard_url: >-
            /d/sysman-node?var-node={{ urlquery $labels.k8s_node_name }}&var-gpu={{ $labels.pci_bdf }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # Of a GPU that is fully busy and has one holder, so that the past below is that holder's own.
      - record: holder:hw_power_watts:busy5m
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, hw_gpu_workload) (
            hw_gpu_allocation{hw_id=~".+:.+"} and hw_gpu_allocation{hw_id=~".+:.+"} offset 5m
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left () (
            max by (cluster, k8s_node_name, pci_bdf) (rate(hw_energy_joules_total{hw_id=~".+:.+"}[5m]))
            and on (cluster, k8s_node_name, pci_bdf) gpu:hw_gpu_busy_time_seconds:rate5m > 0.95
            and on (cluster, k8s_node_name, pci_bdf) count by (cluster, k8s_node_name, pci_bdf) (
              group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, hw_gpu_workload) (
                hw_gpu_allocation{hw_id=~".+:.+"}
              )
            ) == 1
          )
      - alert: IntelGPUJobMayBeStuck
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, hw_gpu_workload) (
            holder:hw_power_watts:busy5m
            < max_over_time(holder:hw_power_watts:busy5m[6h]) * 0.5 # threshold of IntelGPUJobMayBeStuck
          )
        for: 10m
        keep_firing_for: 3m
        labels:
          severity: info
          namespace: "{{ $labels.k8s_namespace_name }}"
        annotations:
          summary: >-
            GPU {{ $labels.pci_bdf }} on {{ $labels.k8s_node_name }} is fully busy at far less than its earlier power.
            Held by
            {{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
            (hw_gpu_allocation{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q} or
            hw_gpu_workload_utilization_ratio{cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q,hw_gpu_workload!~"|other"})`
            $labels.cluster $labels.k8s_node_name $labels.pci_bdf | query | sortByLabel "k8s_pod_name" }}
            {{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
            {{- else }} no known workload{{ end }}.
          description: >-
            A collective that waits for a lost peer looks like this. See whether the job still makes progress.
          runbook: docs/alerts.md#intelgpujobmaybestuck
          runbook_url: docs/alerts.md#intelgpujobmaybestuck
          dashboard_url: >-
            /d/sysman-workloads?{{ with $labels.hw_gpu_workload }}var-workload={{ urlquery . }}
            {{- else }}var-namespace={{ $labels.k8s_namespace_name }}{{ end }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

  # The rest is written by charts/chargeback.py.
  - name: sysman-exporter.chargeback
    interval: 1m
    rules:
      # Rates: GPUs, watts, and money a second, for graphs. Bills come from the ledger, in the next group.
      # A pod's owner and team, and a GPU's model, each kept until its rates have run out.
      - record: workload:hw_gpu_allocation:owner
        expr: |-
          topk by (cluster, k8s_namespace_name, k8s_pod_name) (1,
            group by (cluster, k8s_namespace_name, k8s_pod_name, owner) (
              label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(
                last_over_time(hw_gpu_allocation{hw_id=~".+:.+"}[10m]),
                "owner", "ReplicaSet/$1", "k8s_replicaset_name", "(.+)"),
                "owner", "Deployment/$1", "k8s_deployment_name", "(.+)"),
                "owner", "StatefulSet/$1", "k8s_statefulset_name", "(.+)"),
                "owner", "DaemonSet/$1", "k8s_daemonset_name", "(.+)"),
                "owner", "Job/$1", "k8s_job_name", "(.+)"),
                "owner", "$1", "k8s_owner", "(.+)")
              unless on (owner) vector(1)
            )
          )
      - record: workload:hw_gpu_allocation:team
        expr: |-
          topk by (cluster, k8s_namespace_name, k8s_pod_name) (1,
            group by (cluster, k8s_namespace_name, k8s_pod_name, team) (
              label_replace(last_over_time(hw_gpu_allocation{hw_id=~".+:.+", hw_gpu_team!=""}[10m]),
                "team", "$1", "hw_gpu_team", "(.+)")
              unless on (team) vector(1)
            )
          )
      - record: gpu:hw_gpu_info:model
        expr: |-
          topk by (cluster, k8s_node_name, pci_bdf) (1,
            group by (cluster, k8s_node_name, pci_bdf, model) (
              label_replace(last_over_time(hw_gpu_info{hw_id=~".+:.+", hw_model!=""}[10m]),
                "model", "$1", "hw_model", "(.+)")
              unless on (model) vector(1)
            )
          )
          or on (cluster, k8s_node_name, pci_bdf) topk by (cluster, k8s_node_name, pci_bdf) (1,
            group by (cluster, k8s_node_name, pci_bdf, model) (
              label_replace(last_over_time(hw_gpu_info{hw_id=~".+:.+", hw_model=""}[10m]),
                "model", "$1", "pci_device_id", "(.+)")
              unless on (model) vector(1)
            )
          )

      - record: namespace:hw_gpu_allocation_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_allocation_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_allocation_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_allocation_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_allocation_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_allocation_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_allocation_time_seconds:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_allocation_time_seconds:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_allocation_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_allocation_time_seconds:rate5m
          )
      - record: model:hw_gpu_allocation_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_allocation_time_seconds_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_allocation_time_seconds_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_busy_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_busy_time_seconds_total{hw_id=~".+:.+", hw_gpu_task="general"}[5m])
            )
          )
      - record: owner:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_busy_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_busy_time_seconds:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_busy_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_busy_time_seconds:rate5m
          )
      - record: model:hw_gpu_busy_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_busy_time_seconds_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_busy_time_seconds_total{hw_id=~".+:.+", hw_gpu_task="general", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_idle_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_idle_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_idle_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_idle_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_idle_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_idle_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_idle_time_seconds:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_idle_time_seconds:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_idle_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_idle_time_seconds:rate5m
          )
      - record: model:hw_gpu_idle_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_idle_time_seconds_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_idle_time_seconds_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_failed_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_failed_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_failed_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_failed_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_failed_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_failed_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_failed_time_seconds:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_failed_time_seconds:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_failed_time_seconds:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_failed_time_seconds:rate5m
          )
      - record: model:hw_gpu_failed_time_seconds:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_failed_time_seconds_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_failed_time_seconds_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_energy_joules:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_energy_joules_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_energy_joules:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_energy_joules_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_energy_joules:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_energy_joules:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_energy_joules:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_energy_joules:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_energy_joules:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_energy_joules:rate5m
          )
      - record: model:hw_gpu_energy_joules:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_energy_joules_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_energy_joules_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_cost_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_cost_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_cost:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_cost:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_cost:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_cost:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_cost:rate5m
          )
      - record: model:hw_gpu_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_cost_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_cost_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: namespace:hw_gpu_idle_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
              rate(hw_gpu_namespace_idle_cost_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: workload:hw_gpu_idle_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
            max by (cluster, k8s_node_name, pci_bdf, k8s_container_name,
                    k8s_namespace_name, k8s_pod_name, slurm_job_id, hw_gpu_workload) (
              rate(hw_gpu_workload_idle_cost_total{hw_id=~".+:.+"}[5m])
            )
          )
      - record: owner:hw_gpu_idle_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, owner) (
            workload:hw_gpu_idle_cost:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (owner) workload:hw_gpu_allocation:owner
            or on (cluster, k8s_namespace_name, k8s_pod_name)
              label_replace(workload:hw_gpu_idle_cost:rate5m, "owner", "Slurm/$1", "slurm_job_id", "(.+)")
          )
      - record: team:hw_gpu_idle_cost:rate5m
        expr: |-
          sum by (cluster, team) (
            workload:hw_gpu_idle_cost:rate5m
              * on (cluster, k8s_namespace_name, k8s_pod_name) group_left (team) workload:hw_gpu_allocation:team
            or on (cluster, k8s_namespace_name, k8s_pod_name) workload:hw_gpu_idle_cost:rate5m
          )
      - record: model:hw_gpu_idle_cost:rate5m
        expr: |-
          sum by (cluster, k8s_namespace_name, model) (
            (
              max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name) (
                rate(hw_gpu_namespace_idle_cost_total{hw_id=~".+:.+"}[5m])
              )
              or max by (cluster, k8s_node_name, pci_bdf, slurm_job_id, hw_gpu_workload) (
                rate(hw_gpu_workload_idle_cost_total{hw_id=~".+:.+", hw_gpu_workload!=""}[5m])
              )
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

      - record: model:hw_gpu_unallocated_time_seconds:rate5m
        expr: |-
          sum by (cluster, model) (
            max by (cluster, k8s_node_name, pci_bdf) (
              rate(hw_gpu_unallocated_time_seconds_total{hw_id=~".+:.+"}[5m])
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )
      - record: model:hw_gpu_unallocated_energy_joules:rate5m
        expr: |-
          sum by (cluster, model) (
            max by (cluster, k8s_node_name, pci_bdf) (
              rate(hw_gpu_unallocated_energy_joules_total{hw_id=~".+:.+"}[5m])
            )
            * on (cluster, k8s_node_name, pci_bdf) group_left (model) gpu:hw_gpu_info:model
          )

  - name: sysman-exporter.ledger
    interval: 5m
    rules:
      # Each of these reads its own last sample, so it outlasts Prometheus's retention. docs/bills.md says how.
      # Which part of each month each ledger covers, for 13 months.
      # If its cluster is given a name, or another, `topk` keeps the ledger under one name only.
      - record: ledger:hw_gpu_bill_end_timestamp_seconds:kept
        expr: |-
          topk by (k8s_node_name, period, ledger) (1,
            max by (cluster, k8s_node_name, period, ledger, time_zone) (
              last_over_time(hw_gpu_bill_end_timestamp_seconds[15m])
              or last_over_time(ledger:hw_gpu_bill_end_timestamp_seconds:kept[3d])
            )
          )
          > time() - 397 * 86400
      - record: ledger:hw_gpu_bill_start_timestamp_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger) (
            last_over_time(hw_gpu_bill_start_timestamp_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_start_timestamp_seconds:kept[3d])
          )
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: ledger:hw_gpu_bill_missed_time_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger) (
            last_over_time(hw_gpu_bill_missed_time_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_missed_time_seconds:kept[3d])
          )
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_start_timestamp_seconds:min
        expr: |-
          min by (cluster, period) (ledger:hw_gpu_bill_start_timestamp_seconds:kept)
      # Each ledger's totals are kept for two months, and their sums for 13.
      - record: ledger:hw_gpu_bill_allocation_time_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_allocation_time_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_allocation_time_seconds:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_allocation_time_seconds:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_allocation_time_seconds:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_allocation_time_seconds:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_busy_time_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_busy_time_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_busy_time_seconds:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_busy_time_seconds:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_busy_time_seconds:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_busy_time_seconds:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_idle_time_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_idle_time_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_idle_time_seconds:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_idle_time_seconds:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_idle_time_seconds:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_idle_time_seconds:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_failed_time_seconds:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_failed_time_seconds[15m])
            or last_over_time(ledger:hw_gpu_bill_failed_time_seconds:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_failed_time_seconds:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_failed_time_seconds:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_failed_time_seconds:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_energy_joules:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_energy_joules[15m])
            or last_over_time(ledger:hw_gpu_bill_energy_joules:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_energy_joules:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_energy_joules:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_energy_joules:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_cost:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_cost[15m])
            or last_over_time(ledger:hw_gpu_bill_cost:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_cost:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_cost:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_cost:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      - record: ledger:hw_gpu_bill_idle_cost:kept
        expr: |-
          max by (cluster, k8s_node_name, period, ledger, k8s_namespace_name, slurm_account, team, model) (
            last_over_time(hw_gpu_bill_idle_cost[15m])
            or last_over_time(ledger:hw_gpu_bill_idle_cost:kept[3d])
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          and on (cluster, ledger, period) ledger:hw_gpu_bill_end_timestamp_seconds:kept
      - record: period:hw_gpu_bill_idle_cost:sum
        expr: |-
          (
            sum by (cluster, period, k8s_namespace_name, slurm_account, team, model) (ledger:hw_gpu_bill_idle_cost:kept)
            or max by (cluster, period, k8s_namespace_name, slurm_account, team, model) (last_over_time(period:hw_gpu_bill_idle_cost:sum[3d]))
            unless on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min > time() - 63 * 86400
          )
          and on (cluster, period) period:hw_gpu_bill_start_timestamp_seconds:min
      # From when to when these rules have run, so that `bill` can tell what they may have missed.
      - record: fleet:hw_gpu_bill_rules:since
        expr: |-
          min(last_over_time(fleet:hw_gpu_bill_rules:since[3d])) or vector(time())
      - record: fleet:hw_gpu_bill_rules:until
        expr: |-
          vector(time())
