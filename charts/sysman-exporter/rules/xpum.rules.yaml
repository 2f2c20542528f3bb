# This exporter's readings under the names of XPU Manager 1.x. docs/other-names.md describes them.
# Written by `python -m charts.other_names`.
groups:
  - name: sysman-exporter.xpum
    interval: 30s
    rules:
      # Each GPU's labels. XPU Manager does not pad the device id, and reverses the UUID's bytes.
      - record: gpu:hw_gpu_info:xpum
        expr: |-
          group by (cluster, k8s_node_name, pci_bdf, node, instance, uuid, dev_name, dev_file, pci_dev, vendor) (
            label_replace(label_replace(
              label_join(label_join(label_join(label_join(label_join(label_join(label_join(
                topk by (cluster, k8s_node_name, pci_bdf) (1,
                  group by (cluster, k8s_node_name, pci_bdf, hw_model, hw_name, hw_vendor, hw_gpu_uuid, pci_device_id) (
                    hw_gpu_info{hw_id=~".+:.+"}
                  )
                ),
                "node", "", "k8s_node_name"),
                "instance", "", "k8s_node_name"),
                "dev_name", "", "hw_model"),
                "dev_file", "", "hw_name"),
                "vendor", "", "hw_vendor"),
                "uuid", "", "hw_gpu_uuid"),
                "pci_dev", "", "pci_device_id"),
              "pci_dev", "0x$1", "pci_dev", "0x0+(.+)"),
              "uuid", "$16$15$14$13-$12$11-$10$9-$8$7-$6$5$4$3$2$1", "uuid", "(..)(..)(..)(..)-(..)(..)-(..)(..)-(..)(..)-(..)(..)(..)(..)(..)(..)")
          )

      - record: xpum_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="general"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_engine_ratio
        expr: |-
          avg without (sub_dev, src) (xpum_engine_ratio{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "avg"

      - record: xpum_engine_group_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="compute"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "compute"

      - record: xpum_engine_group_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="render"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "render"

      - record: xpum_engine_group_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="copy"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "copy"

      - record: xpum_engine_group_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_utilization_ratio{hw_id=~".+:.+", hw_gpu_task="media"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "media"

      - record: xpum_per_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev, engine_id) (
            label_replace(label_replace(
              hw_gpu_engine_utilization_ratio{hw_id=~".+:.+", hw_gpu_engine=~"compute[0-9]+"},
              "engine_id", "$1", "hw_gpu_engine", "compute(.+)"),
              "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "compute"

      - record: xpum_per_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev, engine_id) (
            label_replace(label_replace(
              hw_gpu_engine_utilization_ratio{hw_id=~".+:.+", hw_gpu_engine=~"render[0-9]+"},
              "engine_id", "$1", "hw_gpu_engine", "render(.+)"),
              "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "render"

      - record: xpum_per_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev, engine_id) (
            label_replace(label_replace(
              hw_gpu_engine_utilization_ratio{hw_id=~".+:.+", hw_gpu_engine=~"copy[0-9]+"},
              "engine_id", "$1", "hw_gpu_engine", "copy(.+)"),
              "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "copy"

      - record: xpum_per_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev, engine_id) (
            label_replace(label_replace(
              hw_gpu_engine_utilization_ratio{hw_id=~".+:.+", hw_gpu_engine=~"video[0-9]+"},
              "engine_id", "$1", "hw_gpu_engine", "video(.+)"),
              "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "decoder"

      - record: xpum_per_engine_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev, engine_id) (
            label_replace(label_replace(
              hw_gpu_engine_utilization_ratio{hw_id=~".+:.+", hw_gpu_engine=~"video_enhance[0-9]+"},
              "engine_id", "$1", "hw_gpu_engine", "video_enhance(.+)"),
              "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "media_enhancement"

      - record: xpum_eu_active_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_eu_utilization_ratio{hw_id=~".+:.+", hw_gpu_eu_state="active"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_eu_stall_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_eu_utilization_ratio{hw_id=~".+:.+", hw_gpu_eu_state="stalled"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_eu_idle_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_eu_utilization_ratio{hw_id=~".+:.+", hw_gpu_eu_state="idle"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_power_watts
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_power_watts{hw_id=~".+:.+"}
              or hw_gpu_domain_power_watts{hw_id=~".+:.+", hw_gpu_domain="tile"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_energy_joules_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_energy_joules_total{hw_id=~".+:.+"}
              or hw_gpu_domain_energy_joules_total{hw_id=~".+:.+", hw_gpu_domain="tile"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_temperature_celsius
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="gpu"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "gpu"

      - record: xpum_max_temperature_celsius
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              max_over_time(hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="gpu"}[1m]),
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "gpu"

      - record: xpum_temperature_celsius
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="memory"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "mem"

      - record: xpum_max_temperature_celsius
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              max_over_time(hw_temperature_celsius{hw_id=~".+:.+", hw_sensor_location="memory"}[1m]),
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "mem"

      - record: xpum_frequency_mhz
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_frequency_hertz{hw_id=~".+:.+", hw_frequency_domain="gpu"},
              "sub_dev", "", "hw_gpu_subdevice")
          ) / 1e6
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "gpu"
          type: "actual"

      - record: xpum_frequency_mhz
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_frequency_request_hertz{hw_id=~".+:.+", hw_frequency_domain="gpu"},
              "sub_dev", "", "hw_gpu_subdevice")
          ) / 1e6
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          location: "gpu"
          type: "request"

      - record: xpum_memory_used_bytes
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_memory_usage_bytes{hw_id=~".+:.+"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_memory_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_memory_utilization_ratio{hw_id=~".+:.+"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_memory_ratio
        expr: |-
          avg without (sub_dev, src) (xpum_memory_ratio{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "avg"

      - record: xpum_memory_bandwidth_ratio
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_memory_bandwidth_utilization_ratio{hw_id=~".+:.+"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_memory_bandwidth_ratio
        expr: |-
          avg without (sub_dev, src) (xpum_memory_bandwidth_ratio{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "avg"

      - record: xpum_memory_read_bytes_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_memory_io_bytes_total{hw_id=~".+:.+", hw_gpu_memory_direction="read"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_pcie_read_bytes_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_io_bytes_total{hw_id=~".+:.+", network_io_direction="receive"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_memory_write_bytes_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_memory_io_bytes_total{hw_id=~".+:.+", hw_gpu_memory_direction="write"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_pcie_write_bytes_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_gpu_io_bytes_total{hw_id=~".+:.+", network_io_direction="transmit"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="1", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="1", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "1"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="2", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="2", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "2"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="3", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="3", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "3"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="4", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="4", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "4"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="5", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="5", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "5"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="6", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="6", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "6"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port="7", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port="7", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          hw_gpu_fabric_port: "7"

      - record: xpum_fabric_tx_bytes_total
        expr: |-
          label_replace(label_replace(label_replace(
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) (
              hw_gpu_fabric_io_bytes_total{hw_id=~".+:.+", hw_gpu_fabric_port!~"[1-7]", network_io_direction="transmit"}
            )
            * on (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port) group_right ()
            max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, hw_gpu_fabric_port, hw_gpu_fabric_peer) (
              hw_gpu_fabric_port_info{hw_id=~".+:.+", hw_gpu_fabric_port!~"[1-7]", hw_gpu_fabric_peer!=""}
            ),
            "dst_pci_bdf", "$1", "hw_gpu_fabric_peer", "(.+)/.+"),
            "dst_sub_dev", "$1", "hw_gpu_fabric_peer", ".+/(.+)"),
            "sub_dev", "$1", "hw_gpu_subdevice", "(.+)")
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_resets_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_errors_total{hw_id=~".+:.+", error_category=~"reset", error_type="uncorrected"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_resets_total
        expr: |-
          sum without (sub_dev, src) (xpum_resets_total{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "sum"

      - record: xpum_programming_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_errors_total{hw_id=~".+:.+", error_category=~"programming", error_type="uncorrected"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_programming_errors_total
        expr: |-
          sum without (sub_dev, src) (xpum_programming_errors_total{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "sum"

      - record: xpum_driver_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_errors_total{hw_id=~".+:.+", error_category=~"driver", error_type="uncorrected"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"

      - record: xpum_driver_errors_total
        expr: |-
          sum without (sub_dev, src) (xpum_driver_errors_total{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "sum"

      - record: xpum_cache_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_errors_total{hw_id=~".+:.+", error_category=~"cache", error_type="corrected"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "correctable"

      - record: xpum_cache_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              hw_errors_total{hw_id=~".+:.+", error_category=~"cache", error_type="uncorrected"},
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "uncorrectable"

      - record: xpum_cache_errors_total
        expr: |-
          sum without (sub_dev, src) (xpum_cache_errors_total{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "sum"

      - record: xpum_non_compute_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              sum by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
                max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, error_category) (
                  hw_errors_total{hw_id=~".+:.+", error_category=~"non_compute|memory", error_type="corrected"}
                )
              ),
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "correctable"

      - record: xpum_non_compute_errors_total
        expr: |-
          max by (cluster, k8s_node_name, pci_bdf, sub_dev) (
            label_join(
              sum by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice) (
                max by (cluster, k8s_node_name, pci_bdf, hw_gpu_subdevice, error_category) (
                  hw_errors_total{hw_id=~".+:.+", error_category=~"non_compute|memory", error_type="uncorrected"}
                )
              ),
              "sub_dev", "", "hw_gpu_subdevice")
          )
          * on (cluster, k8s_node_name, pci_bdf) group_left (node, instance, uuid, dev_name, dev_file, pci_dev, vendor)
          gpu:hw_gpu_info:xpum
        labels:
          src: "direct"
          type: "uncorrectable"

      - record: xpum_non_compute_errors_total
        expr: |-
          sum without (sub_dev, src) (xpum_non_compute_errors_total{k8s_node_name!="", sub_dev!=""})
        labels:
          src: "sum"
