# What most clusters want beyond the defaults. Each adds rights in the cluster, which is why it is not a default.

# Name each pod's Deployment, Job or other owner. The exporter may then list and watch pods.
watchPods:
  enabled: true

# Tell a pod of a hang or a fault with an Event, and give each node the conditions IntelGPUHealthy and IntelGPUUsable.
# The exporter may then create Events, and change those two conditions on its own node.
reportHealth:
  enabled: true
