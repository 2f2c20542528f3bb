# The source of values.schema.json and docs/values.md. After a change, run `python -m charts.values`.
# `##` starts a section. The comment above a value describes it, and its `@schema` line adds JSON Schema keywords.

## Image

image:
  # Where the image is. A released chart has it filled in, and the chart of a checkout requires it.
  repository: ""
  # Empty means the chart's `appVersion`. A released chart has its version here, followed by the image's digest.
  # @schema {type: [string, integer]}
  tag: ""
  # Pins the image's content, as `sha256:...`.
  # @schema {pattern: "^(sha256:[0-9a-f]{64})?$"}
  digest: ""
  # When the kubelet pulls the image.
  # @schema {enum: [Always, IfNotPresent, Never]}
  pullPolicy: IfNotPresent
# Secrets for a private registry, each as `{name: ...}`.
# @schema {items: {type: object, required: [name]}}
imagePullSecrets: []

## GPU access and privileges

# How the pod gets the GPUs' device files. Only `privileged` works on a stock cluster or beside XPU Manager.
# @schema {enum: [privileged, plugin, dra, none]}
gpuAccess: privileged
devicePlugin:
  # The monitoring resource that `gpuAccess: plugin` requests. Before 0.36, the plugin has one for each kernel driver.
  # @schema {enum: [gpu.intel.com/monitoring, gpu.intel.com/i915_monitoring, gpu.intel.com/xe_monitoring]}
  resource: gpu.intel.com/monitoring
# The privilege tier, unless `gpuAccess` is `privileged`. docs/chart.md lists what each tier loses.
# @schema {enum: [sysadmin, fdinfo, root, nonroot]}
privileges: sysadmin
# The id of the group that owns `/dev/dri/renderD*` on the nodes, for `privileges: nonroot`.
# @schema {type: [integer, "null"], minimum: 0}
renderGroup: null
# Read through Intel's driver too, and not the kernel alone. `auto` does so unless the pod can have no device:
# `gpuAccess: none` with `privileges: nonroot` and no `renderGroup`.
# @schema auto
levelZero: auto
# When to open perf events, which give each engine's use. `auto` does so only where an unbind can't harm the host.
# @schema {enum: [auto, always]}
perfEvents: auto

## Sampling

# Time between samples, such as `500ms`, `5s` or `1m`.
# @schema duration
interval: 5s
# How often a sleeping card is woken to be read. `0s` never lets a card rest.
# @schema duration
idleInterval: 1m
# Sample only when scraped or exporting. With `reportHealth` or `healthSocket`, sampling goes on all the same.
onDemand: false
families:
  # Opt-in families to add, such as `each_engine`.
  # @schema {items: {type: string}}
  enable: []
  # Families to leave out.
  # @schema {items: {type: string}}
  disable: []
# GPUs to read: PCI addresses, or indexes in address order, with ranges. Empty means all.
# @schema {items: {type: [string, integer]}}
gpus: []
log:
  # The least severe message that is logged.
  # @schema {enum: [debug, info, warning, error]}
  level: info
  # The form of a log line.
  # @schema {enum: [logfmt, json]}
  format: logfmt
# More flags for `sysman-exporter serve`.
# @schema {items: {type: string}}
extraArgs: []
# More environment variables, as a map of names to values, or to `{valueFrom: ...}`.
# @schema {additionalProperties: {type: [string, number, boolean, object], required: [valueFrom], maxProperties: 1}}
env: {}

## Faults and their history

# How long a new uncorrected hardware error keeps a GPU degraded, or `until-acknowledged`.
# @schema {type: [string, number], pattern: "^([0-9]+([.][0-9]+)?(ms|s|m|h|d)?|until-acknowledged)$", minimum: 0}
errorHold: 30m
# A node with fewer GPUs than this has a fault. 0 expects none.
# @schema {minimum: 0, maximum: 999}
expectedGpus: 0
# The versions to expect, such as `{kernel: "6.17"}`. Put each in quotes, or YAML makes 6.1 of 6.10.
# @schema {propertyNames: {enum: [kernel, kernel_driver, guc, huc, firmware, level_zero_driver]}, additionalProperties: {type: [string, array], items: {type: string}}}
expectedVersions: {}
# Read hangs and resets from the kernel's log. Only `gpuAccess: privileged` may.
kernelLog: true
state:
  # Keep faults, events and jobs in a folder of the node, so that they outlast the pod. `auto` does so if the pod runs as
  # root and needs the privileged Pod Security level anyway. Any other simulated pod keeps them in an `emptyDir`.
  # @schema auto
  enabled: auto
  # That folder. Empty means `/var/lib/sysman-exporter/NAMESPACE.NAME`, after the release's namespace and DaemonSet.
  # @schema {pattern: "^(/.+)?$"}
  directory: ""

## Pods on the GPUs

kubelet:
  # Ask the kubelet which pod holds each GPU. This needs root, so `privileges: nonroot` turns it off.
  enabled: true
  # The kubelet's root directory on the nodes. Only its `pod-resources` folder is mounted.
  # @schema {pattern: "^/"}
  directory: /var/lib/kubelet
  # The nodes' folder of links to the containers' logs, from which `podUsage` takes the containers' names. It is mounted
  # read-only, without the logs themselves. Empty leaves the names to `watchPods`.
  # @schema {pattern: "^(/.+)?$"}
  logLinks: /var/log/containers
slurm:
  # Where Slurm runs on the same nodes: the folder in which its [prolog](slurm.md) says which job has which GPU, such as
  # `/run/sysman-exporter/slurm`. It is mounted read-only.
  # @schema {pattern: "^(/.+)?$"}
  directory: ""
# Put the sole holder's namespace, pod and container on a GPU's gauges.
holderLabels: true
# `namespace/name` globs of pods that hold GPUs but are no tenants.
# @schema {items: {type: string}}
ignorePods: [intel-xpumd/*]
podUsage:
  # Measure each sharer's own utilization and memory, and find the pod behind a hang. Adds the host's PID namespace,
  # `SYS_PTRACE` and `DAC_READ_SEARCH`. `auto` does so with `gpuAccess: privileged`, where the pod has that power anyway.
  # @schema auto
  enabled: auto
watchPods:
  # Watch the node's pods, for their owners and labels. Adds list and watch on all pods. `auto` does so with
  # `watchPods.labels` or `billing.teamLabel`.
  # @schema auto
  enabled: auto
  # Pod labels to copy to `hw_gpu_allocation`.
  # @schema {items: {type: string}}
  labels: []
reportHealth:
  # Write Events, and the node conditions `IntelGPUHealthy` and `IntelGPUUsable`. Adds the RBAC for both.
  enabled: false
  # The name of the second condition, which is `False` only for a lasting failure. `none` leaves it out.
  # @schema {pattern: "^([a-z0-9.-]{1,253}/)?[A-Za-z]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$", not: {enum: [Ready, MemoryPressure, DiskPressure, PIDPressure, NetworkUnavailable, IntelGPUHealthy]}}
  usableCondition: IntelGPUUsable
  # Confine those writes to the pod's own node with a ValidatingAdmissionPolicy.
  admissionPolicy: true

## Bills

billing:
  # The price of a GPU-hour, by words of the model's name, by device id, or as `default` or `VF`: `{B60: 0.4}`.
  # @schema {additionalProperties: {type: number, minimum: 0}, propertyNames: {pattern: "^[^,;=:]*[A-Za-z0-9][^,;=:]*$"}}
  gpuHour: {}
  # The price of a kWh, in the same currency. With no price set, no money is shown.
  # @schema {type: [number, "null"], minimum: 0}
  kWh: null
  # The pod label that names a pod's team, for bills by team. It turns `watchPods` on.
  teamLabel: ""
  # Where a month of the ledger begins, such as `Europe/Berlin`.
  # @schema {pattern: "^[A-Za-z][A-Za-z0-9/_+-]*$"}
  timeZone: UTC

## Keeping work off a bad GPU

healthSocket:
  # Serve xpumd's health socket, by which Intel's device plugin and DRA driver withdraw a GPU. Needs root and the store.
  enabled: false
  # The nodes' folder for `intelxpuinfo.sock`. Intel's clients mount this one.
  # @schema {pattern: "^/.+"}
  directory: /run/xpumd
  # The faults that are sent as CRITICAL or worse. Under DRA with device taints, they evict running pods.
  # @schema {items: {enum: [gone, wedged, survivability, unresponsive, uncorrected_error, memory, overheated, fabric, repeated_faults]}}
  withdraw: [gone, wedged, survivability, unresponsive]
  # In a rolling update, start a node's new pod before its old one stops. `auto` does so unless `gpuAccess: plugin` or
  # `hostNetwork` leaves room for only one.
  # @schema auto
  surge: auto
  # The requests and limits of the container `xpumd-socket`, which serves it so that it outlives a kill of the exporter.
  resources: {requests: {cpu: 2m, memory: 48Mi}, limits: {memory: 128Mi}}

## Trial without GPUs

simulate:
  # Serve a made-up node, such as `b60x4`, on every node. The pod then gets no GPU access.
  node: ""
  # The text of a scenario file, in place of `simulate.node`.
  scenario: ""
  # Take the holders from the real kubelet, in place of made-up pods.
  realPods: false

## Prometheus and Grafana

service:
  # Create a headless Service. The ServiceMonitor and `helm test` need it.
  enabled: true
  # The port that the exporter listens on.
  # @schema {minimum: 1, maximum: 65535}
  port: 9401
  # Annotations of the Service.
  # @schema strings
  annotations: {}
# Put `prometheus.io/*` annotations on the pods. `auto` does so unless the chart makes a monitor.
# @schema auto
prometheusScrape: auto
prometheus:
  # Have the monitor copy the holder's labels to `namespace`, `pod` and `container`, in place of the exporter's own.
  # Its pod is then `exporter_pod`.
  workloadLabels: false
  # Give a monitor or the rules, where they have no `additionalLabels`, the labels that the cluster's Prometheus selects.
  # That takes the right to list Prometheus objects in all namespaces, so `auto` does so only if the pods need the
  # privileged Pod Security level, and `checkNodes` is not `false`. `helm template` and Argo CD can't look.
  # @schema auto
  findLabels: auto
  monitor:
    # Create a ServiceMonitor. `auto` does so where the CRD exists, unless the PodMonitor is on.
    # @schema auto
    enabled: auto
    # Labels by which your Prometheus selects monitors. Empty leaves them to `prometheus.findLabels`.
    # @schema strings
    additionalLabels: {}
    # Where to create it, and the PrometheusRule with it. Empty means beside the pods.
    namespace: ""
    # Let the exporter's labels win over the target's.
    honorLabels: false
    # Fail a scrape that has more samples than this. 0 is no limit.
    # @schema {minimum: 0}
    sampleLimit: 0
    # Scrape interval. Empty means Prometheus's own.
    interval: ""
    # Scrape time-out. Empty means Prometheus's own.
    scrapeTimeout: ""
    # More target relabellings.
    # @schema {items: {type: object}}
    relabelings: []
    # More metric relabellings.
    # @schema {items: {type: object}}
    metricRelabelings: []
    # The endpoint's `tlsConfig`, for `tls.secretName`.
    tlsConfig: {}
    # The endpoint's `basicAuth`, for `basicAuth.users`.
    basicAuth: {}
  podMonitor:
    # Create a PodMonitor.
    enabled: false
    # Labels by which your Prometheus selects monitors. Empty leaves them to `prometheus.findLabels`.
    # @schema strings
    additionalLabels: {}
    # Where to create it, and the PrometheusRule with it. Empty means beside the pods.
    namespace: ""
    # Let the exporter's labels win over the target's.
    honorLabels: false
    # Fail a scrape that has more samples than this. 0 is no limit.
    # @schema {minimum: 0}
    sampleLimit: 0
    # Scrape interval. Empty means Prometheus's own.
    interval: ""
    # Scrape time-out. Empty means Prometheus's own.
    scrapeTimeout: ""
    # More target relabellings.
    # @schema {items: {type: object}}
    relabelings: []
    # More metric relabellings.
    # @schema {items: {type: object}}
    metricRelabelings: []
    # The endpoint's `tlsConfig`, for `tls.secretName`.
    tlsConfig: {}
    # The endpoint's `basicAuth`, for `basicAuth.users`.
    basicAuth: {}
prometheusRule:
  # Create a PrometheusRule of the alerts and recording rules. `auto` does so where the CRD exists.
  # @schema auto
  enabled: auto
  # Labels by which your Prometheus selects rules. Empty leaves them to `prometheus.findLabels`.
  # @schema strings
  additionalLabels: {}
  # Labels to add to every alert.
  # @schema strings
  additionalRuleLabels: {}
  # Names of alerts to leave out.
  # @schema {items: {type: string}}
  disabled: []
  # Changes to single alerts, by name. Each takes `threshold`, `for`, `severity` and `labels`:
  # `{IntelGPUHeldButIdle: {for: 4h}}`.
  # @schema alerts
  alerts: {}
  # Where people read your copy of `docs/alerts.md`. Each alert's `runbook_url` is this, `#` and its name in lower case.
  # @schema {pattern: "^(https?://[^\\s{}#]+)?$"}
  runbookUrl: ""
  # Where people reach Grafana, such as `https://grafana.example.com`. Each alert's `dashboard_url` starts with it.
  # @schema {pattern: "^(https?://[^\\s{}#?]+)?$"}
  grafanaUrl: ""
  dcgm:
    # Also record dcgm-exporter's names, for OpenCost, NVIDIA's dashboard, KEDA and prometheus-adapter.
    enabled: false
    # How often they are recorded.
    # @schema ruleInterval
    interval: 30s
  xpum:
    # Also record XPU Manager 1.x's names, for its dashboard.
    enabled: false
    # How often they are recorded. Keep it no shorter than the scrape interval, or rates of them come in bursts.
    # @schema ruleInterval
    interval: 30s
dashboards:
  # Create a ConfigMap of each dashboard, for Grafana's sidecar.
  enabled: true
  # The namespace that the sidecar watches. Empty means the release's.
  namespace: ""
  # Labels by which the sidecar finds them.
  # @schema strings
  labels: {grafana_dashboard: "1"}
  # Annotations of the ConfigMaps, such as the sidecar's folder annotation.
  # @schema strings
  annotations: {}

## OTLP

otlp:
  # Push to this URL as well. `$(HOST_IP)` stands for the node's address.
  # @schema {pattern: "^(https?://.+)?$"}
  endpoint: ""
  # The transport.
  # @schema {enum: [http/protobuf, grpc]}
  protocol: http/protobuf
  # Seconds between pushes.
  # @schema {minimum: 1}
  intervalSeconds: 30
  # Also send the GPUs' events and the ended jobs, as logs.
  events: false
  headersSecret:
    # A Secret that holds request headers, as `name=value,name=value`.
    name: ""
    # The key in that Secret.
    key: headers
  # A Secret whose `ca.crt` signs the endpoint's certificate. Empty means the public authorities.
  caSecretName: ""
  # More resource attributes, such as `k8s.cluster.name`, which also becomes the label `cluster` of each metric.
  # @schema strings
  resourceAttributes: {}

## Protecting the listener

listener:
  # Serve HTTP from a process of its own, which has no capability and can open no file or socket.
  separate: true
  # That process's user and group. It keeps the pod's where the pod may not change user.
  # @schema {minimum: 1, maximum: 999999999}
  user: 65533
  # Add `SETUID`, `SETGID` and `KILL` to a root tier, so that it may. A privileged pod has them anyway.
  addCapabilities: false
scrapeToken:
  # Demand a bearer token of every other pod, and have the monitor and `helm test` send it. `auto` does so with
  # `scrapeToken.secretName`, or if the chart's monitors are all beside the pods, the pods have no `prometheus.io/*`
  # annotations, and no password or client certificate is demanded.
  # @schema auto
  enabled: auto
  # A Secret of your own with the key `token`, in the pods' namespace and in the monitor's. Empty has Kubernetes make one.
  secretName: ""
tls:
  # Serve HTTPS with `tls.crt` and `tls.key` of this Secret. A renewed certificate needs no restart.
  secretName: ""
  # Demand a client certificate signed by `ca.crt` of this Secret.
  clientCASecretName: ""
basicAuth:
  # Demand a password: a map of user names to bcrypt hashes.
  # @schema {additionalProperties: {type: string, pattern: "^[$]2[aby][$][0-9]{2}[$].{53}$"}}
  users: {}
networkPolicy:
  # Create a NetworkPolicy that admits only the metrics port.
  enabled: false
  # The peers that may scrape, as in a NetworkPolicy's `from`. Empty means any.
  # @schema {items: {type: object}}
  from: []

## Scheduling

# Run only on nodes where this label is `true`. Empty means every node.
gpuNodeLabel: intel.feature.node.kubernetes.io/gpu
# Have the notes say when no node has that label. That takes the right to list nodes, so `auto` does so only in a first
# install that needs the privileged Pod Security level.
# @schema auto
checkNodes: auto
# Further node labels to match. The image is for x86-64 only.
# @schema strings
nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
# The pods' affinity.
affinity: {}
# By default every taint, so that a reserved or sick node is still watched.
# @schema {items: {type: object}}
tolerations: [{operator: Exists}]
# The pods' priority class.
priorityClassName: system-node-critical
# Create the ResourceQuota without which GKE starts no pod of a system priority class. `auto` does so on GKE.
# @schema auto
priorityQuota: auto
# The pods' runtime class.
runtimeClassName: ""
# The container's requests and limits, from docs/performance.md.
resources: {requests: {cpu: 15m, memory: 128Mi}, limits: {memory: 256Mi}}
# The DaemonSet's update strategy. Do not surge with `gpuAccess: plugin`: a node has one monitoring unit.
updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
# Timing of the probe of `/healthz`.
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
# Timing of the probe of `/readyz`.
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

## The objects

# Replaces the chart's name in object names and labels.
nameOverride: ""
# Replaces the objects' whole name.
fullnameOverride: ""
# Puts the objects in another namespace than the release's.
namespaceOverride: ""
# More objects for the release, each as YAML or as text. They may use Helm's templates.
# @schema {items: {type: [object, string]}}
extraObjects: []
# Fit the pods to OpenShift, and grant them its `privileged` SecurityContextConstraints if they need more than the
# restricted level. `auto` does so where that API exists.
# @schema auto
openshift: auto
# Labels of every object.
# @schema strings
commonLabels: {}
# More labels of the pods.
# @schema strings
podLabels: {}
# More annotations of the pods.
# @schema strings
podAnnotations: {}
# Use the node's network namespace. XPU Manager needs it for Xe Link throughput, so this exporter may too.
hostNetwork: false
# Fields that replace those of the pod's security context, such as `seLinuxOptions`.
securityContext: {}
# Fields that replace those of the container's security context.
containerSecurityContext: {}
# More volumes.
# @schema {items: {type: object}}
extraVolumes: []
# More mounts in the container.
# @schema {items: {type: object}}
extraVolumeMounts: []
serviceAccount:
  # Create the pods' ServiceAccount.
  create: true
  # Its name. Empty means the objects' name.
  name: ""
  # Its annotations.
  # @schema strings
  annotations: {}
rbac:
  # Create the ClusterRole that `watchPods` or `reportHealth` needs, and OpenShift's grant. Without them there is none.
  create: true
cleanUp:
  # After `helm uninstall`, run hooks that remove the nodes' conditions and the pod of `helm test`.
  enabled: true
