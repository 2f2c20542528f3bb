# Alertmanager's routes and inhibitions for sysman-exporter's alerts, so that one GPU has one incident.
#
# Put the route ahead of your own, add the inhibitions to yours, and define the receivers `gpu-page` and `gpu-ticket`.
# docs/notifications.md explains it.
route:
  routes:
    - matchers: ['alertname =~ "IntelGPU.+|SysmanExporter.+"']
      receiver: gpu-ticket
      # A group is an incident. A GPU's first alert opens it, and a later one updates it.
      # Under Prometheus Operator's enforcedNamespaceLabel, only k8s_namespace_name is the workload's namespace.
      group_by: [cluster, k8s_node_name, pci_bdf, namespace, k8s_namespace_name]
      group_wait: 30s
      group_interval: 1m
      repeat_interval: 12h
      routes:
        - matchers: ['severity = "critical"']
          receiver: gpu-page
          group_wait: 5s
          group_interval: 15s
          repeat_interval: 4h
        # Both ends of a link report it.
        - matchers: ['alertname = "IntelGPUFabricLinkFailed"']
          group_by: [alertname, cluster, k8s_node_name]
        # One pod may hang all its GPUs. The wait lets the page arrive if the hang ends in a wedge.
        - matchers: ['alertname = "IntelGPUWorkloadHangs"']
          group_by: [alertname, cluster, namespace, k8s_namespace_name, k8s_pod_name, hw_gpu_workload]
          group_wait: 3m
        # These come by the hundred: a collector is away, a driver is rolled out, a team goes home.
        - matchers: ['alertname =~ "SysmanExporter.+"']
          group_by: [alertname, cluster]
        - matchers: ['severity = "info"']
          group_by: [alertname, cluster, namespace, k8s_namespace_name]
          group_wait: 5m
          group_interval: 5m

# Whatever severities you set, an `info` mutes no other alert, and only a page mutes a page.
inhibit_rules:
  # A GPU that is down needs no other alert. The summary has all its faults.
  - source_matchers: ['alertname = "IntelGPUDown"', 'severity = "critical"']
    target_matchers: ['alertname =~ "IntelGPU.+|SysmanExporter.+"', 'alertname != "IntelGPUDown"']
    equal: [cluster, k8s_node_name, pci_bdf]
  - source_matchers: ['alertname = "IntelGPUDown"', 'severity != "info"']
    target_matchers:
      - alertname =~ "IntelGPU.+|SysmanExporter.+"
      - alertname != "IntelGPUDown"
      - severity != "critical"
    equal: [cluster, k8s_node_name, pci_bdf]
  # Its node then lacks a GPU, its peers lose their links to it, and it may block the driver.
  - source_matchers: ['alertname = "IntelGPUDown"', 'severity != "info"']
    target_matchers:
      - alertname =~ "IntelGPUFewerThanExpected|IntelGPUFabricLinkFailed|SysmanExporterWorkerRestarting"
      - severity != "critical"
    equal: [cluster, k8s_node_name]
  - source_matchers: ['alertname = "IntelGPUDown"', 'severity != "info"']
    target_matchers: ['alertname = "SysmanExporterSourceDown"', 'source = "driver"', 'severity != "critical"']
    equal: [cluster, k8s_node_name]

  # What comes with an uncorrected error.
  - source_matchers: ['alertname = "IntelGPUUncorrectedError"', 'severity != "info"']
    target_matchers:
      - alertname =~ "IntelGPU(PCIe.*|CorrectedErrorBurst|ResetOrProgrammingError|WorkloadHangs)"
      - severity != "critical"
    equal: [cluster, k8s_node_name, pci_bdf]
  - source_matchers: ['alertname = "IntelGPUUncorrectedError"', 'severity != "info"']
    target_matchers: ['alertname = "IntelGPUDegraded"', 'hw_gpu_fault_reason = "memory"', 'severity != "critical"']
    equal: [cluster, k8s_node_name, pci_bdf]

  # A hang ends in a reset.
  - source_matchers: ['alertname = "IntelGPUWorkloadHangs"', 'severity != "info"']
    target_matchers: ['alertname = "IntelGPUResetOrProgrammingError"', 'severity != "critical"']
    equal: [cluster, k8s_node_name, pci_bdf]

  # Heat. A GPU is near its limit first and last, so that alert speaks for its throttling. Passing the limit is news.
  - source_matchers: ['alertname = "IntelGPUNearTemperatureLimit"', 'severity != "info"']
    target_matchers: ['alertname =~ "IntelGPUThermalThrottling|IntelGPUClockLags"', 'severity != "critical"']
    equal: [cluster, k8s_node_name, pci_bdf]
  - source_matchers: ['alertname = "IntelGPUNearTemperatureLimit"', 'hw_sensor_location = "gpu"']
    target_matchers: ['alertname = "IntelGPUNearTemperatureLimit"', 'hw_sensor_location != "gpu"']
    equal: [cluster, k8s_node_name, pci_bdf, severity]
  - source_matchers: ['alertname = "IntelGPUThermalThrottling"', 'severity != "info"']
    target_matchers: ['alertname = "IntelGPUClockLags"', 'severity != "critical"']
    equal: [cluster, k8s_node_name, pci_bdf]

  # A GPU or a driver that gives nothing has lost each family.
  - source_matchers: ['alertname = "IntelGPUUnreadable"', 'severity != "info"']
    target_matchers: ['alertname = "SysmanExporterBlind"', 'severity != "critical"']
    equal: [cluster, k8s_node_name, pci_bdf]
  - source_matchers: ['alertname = "SysmanExporterSourceDown"', 'source =~ "driver|sysfs"', 'severity != "info"']
    target_matchers: ['alertname = "SysmanExporterBlind"', 'severity != "critical"']
    equal: [cluster, k8s_node_name]
  # Without a store, a card that does not come back from a reboot fires both, and the count comes first.
  - source_matchers: ['alertname = "IntelGPUFewerThanExpected"', 'severity != "info"']
    target_matchers: ['alertname = "IntelGPUMissing"', 'severity != "critical"']
    equal: [cluster, k8s_node_name]
