# This exporter's readings under the names of dcgm-exporter. docs/other-names.md describes them.
# Written by `python -m charts.other_names`.
groups:
  - name: sysman-exporter.dcgm
    interval: 30s
    rules:
      # Each GPU's labels. The driver's own UUID repeats from node to node.
      - record: gpu:hw_gpu_info:dcgm
        expr: |-
          group without (hw_name, hw_model) (
            label_replace(label_replace(label_replace(
              label_join(label_join(label_join(label_join(label_join(label_join(
                topk by (cluster, k8s_node_name, pci_bdf) (1,
                  group by (cluster, k8s_node_name, pci_bdf, hw_name, hw_model) (
                    hw_gpu_info{hw_id=~".+:.+"}
                  )
                ),
                "device", "", "hw_name"),
                "modelName", "", "hw_model"),
                "Hostname", "", "k8s_node_name"),
                "hostname", "", "k8s_node_name"),
                "instance", "", "k8s_node_name"),
              "UUID", "-", "k8s_node_name", "pci_bdf"),
              "UUID", "GPU-$1", "UUID", "(.+)"),
              "gpu", "$1", "device", "card(.+)"),
              "pci_bus_id", "0000$1", "pci_bdf", "(.+)")
          )
        labels:
          vendor: "intel"

      # Those of each container that holds a GPU.
      - record: holder:hw_gpu_allocation:dcgm
        expr: |-
          group without (k8s_pod_uid) (
            label_join(label_join(label_join(label_join(label_join(label_join(label_join(
              topk by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name) (1,
                group by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name, k8s_pod_uid) (
                  hw_gpu_allocation{hw_id=~".+:.+", k8s_pod_name!=""}
                )
              ),
              "namespace", "", "k8s_namespace_name"),
              "pod", "", "k8s_pod_name"),
              "container", "", "k8s_container_name"),
              "exported_namespace", "", "k8s_namespace_name"),
              "exported_pod", "", "k8s_pod_name"),
              "exported_container", "", "k8s_container_name"),
              "pod_uid", "", "k8s_pod_uid")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (gpu, UUID, pci_bus_id, device, modelName, Hostname, hostname, instance, vendor)
          gpu:hw_gpu_info:dcgm

      # One series for each GPU: with its only container, else with its only pod, else with no holder.
      - record: gpu:hw_gpu_allocation:dcgm
        expr: |-
          holder:hw_gpu_allocation:dcgm
            and on (cluster, k8s_node_name, pci_bdf) count by (cluster, k8s_node_name, pci_bdf) (
              holder:hw_gpu_allocation:dcgm
            ) == 1
          or on (cluster, k8s_node_name, pci_bdf) group without (k8s_container_name, container, exported_container) (holder:hw_gpu_allocation:dcgm)
            and on (cluster, k8s_node_name, pci_bdf) count by (cluster, k8s_node_name, pci_bdf) (
              group without (k8s_container_name, container, exported_container) (holder:hw_gpu_allocation:dcgm)
            ) == 1
          or on (cluster, k8s_node_name, pci_bdf) gpu:hw_gpu_info:dcgm

      - record: sharer:hw_gpu_allocation:dcgm
        expr: |-
          holder:hw_gpu_allocation:dcgm
          and on (cluster, k8s_node_name, pci_bdf) count by (cluster, k8s_node_name, pci_bdf) (holder:hw_gpu_allocation:dcgm) > 1

      # On a shared GPU, these are each sharer's own where that is measured.
      - record: DCGM_FI_DEV_GPU_UTIL
        expr: |-
          sharer:hw_gpu_allocation:dcgm * 100
          * on (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name)
          group_left () max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name) (
            hw_gpu_workload_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="general"}
          )
          or on (cluster, k8s_node_name, pci_bdf)
          gpu:hw_gpu_allocation:dcgm * 100
          * on (cluster, k8s_node_name, pci_bdf) group_left () avg by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="general"}
            )
          )

      - record: DCGM_FI_PROF_GR_ENGINE_ACTIVE
        expr: |-
          DCGM_FI_DEV_GPU_UTIL{vendor="intel", pci_bdf!=""} / 100

      - record: DCGM_FI_DEV_DEC_UTIL
        expr: |-
          sharer:hw_gpu_allocation:dcgm * 100
          * on (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name)
          group_left () max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name) (
            hw_gpu_workload_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="media"}
          )
          or on (cluster, k8s_node_name, pci_bdf)
          gpu:hw_gpu_allocation:dcgm * 100
          * on (cluster, k8s_node_name, pci_bdf) group_left () avg by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="media"}
            )
          )

      - record: DCGM_FI_DEV_ENC_UTIL
        expr: |-
          DCGM_FI_DEV_DEC_UTIL{vendor="intel", pci_bdf!=""}

      - record: DCGM_FI_DEV_FB_USED
        expr: |-
          sharer:hw_gpu_allocation:dcgm / 2^20
          * on (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name)
          group_left () max by (cluster, k8s_node_name, pci_bdf, k8s_namespace_name, k8s_pod_name, k8s_container_name) (
            hw_gpu_workload_memory_usage_bytes{hw_id=~".+:.+"}
          )
          or on (cluster, k8s_node_name, pci_bdf)
          gpu:hw_gpu_allocation:dcgm / 2^20
          * on (cluster, k8s_node_name, pci_bdf) group_left () sum by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_memory_usage_bytes{hw_id=~".+:.+"}
            )
          )

      # These are always the whole GPU's.
      - record: DCGM_FI_DEV_FB_FREE
        expr: |-
          gpu:hw_gpu_allocation:dcgm / 2^20
          * on (cluster, k8s_node_name, pci_bdf) group_left () sum by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_memory_limit_bytes{hw_id=~".+:.+"}
            )
            - max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_memory_usage_bytes{hw_id=~".+:.+"}
            )
          )

      - record: DCGM_FI_DEV_MEM_COPY_UTIL
        expr: |-
          gpu:hw_gpu_allocation:dcgm * 100
          * on (cluster, k8s_node_name, pci_bdf) group_left () avg by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_gpu_memory_bandwidth_utilization_ratio{hw_id=~".+:.+"}
            )
          )

      - record: DCGM_FI_DEV_GPU_TEMP
        expr: |-
          gpu:hw_gpu_allocation:dcgm
          * on (cluster, k8s_node_name, pci_bdf) group_left () max by (cluster, k8s_node_name, pci_bdf) (
            hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="gpu"}
          )

      - record: DCGM_FI_DEV_MEMORY_TEMP
        expr: |-
          gpu:hw_gpu_allocation:dcgm
          * on (cluster, k8s_node_name, pci_bdf) group_left () max by (cluster, k8s_node_name, pci_bdf) (
            hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="memory"}
          )

      - record: DCGM_FI_DEV_SM_CLOCK
        expr: |-
          gpu:hw_gpu_allocation:dcgm
          * on (cluster, k8s_node_name, pci_bdf) group_left () avg by (cluster, k8s_node_name, pci_bdf) (
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
              hw_frequency_hertz{hw_id=~".+:.+", hw_frequency_domain="gpu"}
            )
          ) / 1e6

      - record: DCGM_FI_DEV_POWER_USAGE
        expr: |-
          gpu:hw_gpu_allocation:dcgm
          * on (cluster, k8s_node_name, pci_bdf) group_left () max by (cluster, k8s_node_name, pci_bdf) (
            hw_power_watts{hw_id=~".+:.+"}
          )

      # A counter that came and went with a holder would make `increase` count twice.
      - record: DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION
        expr: |-
          gpu:hw_gpu_info:dcgm * 1000
          * on (cluster, k8s_node_name, pci_bdf) group_left () max by (cluster, k8s_node_name, pci_bdf) (
            hw_energy_joules_total{hw_id=~".+:.+"}
          )
