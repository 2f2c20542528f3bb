{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if eq $plan.access "dra" }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.intel.com
            adminAccess: true
            allocationMode: All
            # Intel's driver rebinds every device of a claim, which would take a passed-through GPU from its VM.
            selectors:
              - cel:
                  expression: device.attributes["gpu.intel.com"].?driver.orValue("") in ["i915", "xe"]
            # A sick GPU must not evict its observer.
            tolerations:
              - {operator: Exists, effect: NoSchedule}
              - {operator: Exists, effect: NoExecute}
{{- end }}
