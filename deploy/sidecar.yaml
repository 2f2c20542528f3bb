# A workload with the exporter as a native sidecar, which publishes this pod's GPU busy time and memory.
# The sidecar needs no capability, GPU device or RBAC, and passes the restricted Pod Security level.
# Replace both images, and copy the marked parts into your own workload.
apiVersion: v1
kind: Pod
metadata:
  name: gpu-workload
  labels:
    app: gpu-workload
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9401"
spec:
  # Copy: the sidecar reads the workload's /proc, so both must run as the same user and group.
  # The workload is then no longer PID 1, and must hold no capability that the sidecar lacks.
  shareProcessNamespace: true
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  automountServiceAccountToken: false
  # Copy: the sidecar. It starts first, and does not keep a Job from completing.
  # It has no probe, because its readiness would become the whole pod's.
  initContainers:
    - name: sysman-exporter
      image: YOUR_REGISTRY/sysman-exporter:0.3.0
      restartPolicy: Always
      args: [serve, --sidecar, --sidecar.container=main]
      env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      ports:
        - {name: gpu-metrics, containerPort: 9401}
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
  containers:
    - name: main
      image: YOUR_WORKLOAD_IMAGE
      resources:
        limits: {gpu.intel.com/xe: 1}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
