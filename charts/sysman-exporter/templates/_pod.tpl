{{- define "sysman-exporter.podSecurityContext" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- $id := ternary 0 65532 $plan.root -}}
{{- $context := dict "runAsUser" $id "runAsGroup" $id "runAsNonRoot" (not $plan.root) "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- if and $plan.openshift (not $plan.privilegedLevel) (not $plan.root) -}}
{{- /* OpenShift then needs no grant, and picks the user itself. */ -}}
{{- $context = omit $context "runAsUser" "runAsGroup" -}}
{{- else if and $plan.openshift $plan.privilegedLevel -}}
{{- /* SELinux keeps an ordinary container from the node's folders and sockets. */ -}}
{{- $_ := set $context "seLinuxOptions" (dict "type" "spc_t") -}}
{{- end -}}
{{- if not (kindIs "invalid" .Values.renderGroup) -}}
{{- $_ := set $context "supplementalGroups" (list (int64 .Values.renderGroup)) -}}
{{- end -}}
{{- range $field, $value := .Values.securityContext }}{{ $_ := set $context $field $value }}{{ end -}}
{{- toYaml $context -}}
{{- end -}}

{{- define "sysman-exporter.containerSecurityContext" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- $context := dict "readOnlyRootFilesystem" true -}}
{{- if eq $plan.access "privileged" -}}
{{- $_ := set $context "privileged" true -}}
{{- else -}}
{{- $_ := set $context "allowPrivilegeEscalation" false -}}
{{- $_ := set $context "capabilities" (dict "drop" (list "ALL")) -}}
{{- with $plan.capabilities }}{{ $_ := set $context.capabilities "add" . }}{{ end -}}
{{- if $plan.podUsage -}}
{{- /* The runtime's default profile forbids reading unconfined processes, and logs each attempt. */ -}}
{{- $_ := set $context "appArmorProfile" (dict "type" "Unconfined") -}}
{{- end -}}
{{- end -}}
{{- range $field, $value := .Values.containerSecurityContext }}{{ $_ := set $context $field $value }}{{ end -}}
{{- toYaml $context -}}
{{- end -}}

{{- define "sysman-exporter.resources" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- if eq $plan.access "plugin" -}}
{{- $resources = merge $resources (dict "limits" (dict .Values.devicePlugin.resource 1)) -}}
{{- else if eq $plan.access "dra" -}}
{{- $_ := set $resources "claims" (list (dict "name" "gpus")) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}

{{/* The chart's own volumes by name, each with its source and the path where it is mounted, read-only unless it says so. */}}
{{- define "sysman-exporter.volumes" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- $name := include "sysman-exporter.fullname" . -}}
{{- with .Values -}}
{{- if eq $plan.access "privileged" }}
# A privileged container's own /dev is a copy, which would miss a GPU that appears later.
dri:
  path: /dev/dri
  source: {hostPath: {path: /dev/dri, type: DirectoryOrCreate}}
{{- end }}
{{- if $plan.kubelet }}
# The folder, because a restarted kubelet replaces its socket.
pod-resources:
  path: /var/lib/kubelet/pod-resources
  source: {hostPath: {path: {{ printf "%s/pod-resources" .kubelet.directory | clean | quote }}, type: Directory}}
{{- end }}
{{- with $plan.logLinks }}
# Only links are there. The logs that they lead to are not mounted.
log-links:
  path: /var/log/containers
  source: {hostPath: {path: {{ clean . | quote }}, type: DirectoryOrCreate}}
{{- end }}
{{- with .slurm.directory }}
slurm:
  path: /run/slurm-jobs
  source: {hostPath: {path: {{ clean . | quote }}, type: DirectoryOrCreate}}
{{- end }}
{{- if $plan.hasStore }}
state:
  path: /var/lib/sysman-exporter
  writable: true
  {{- with $plan.stateDirectory }}
  source: {hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
  {{- else }}
  source: {emptyDir: {}}
  {{- end }}
{{- end }}
{{- if $plan.socketDirectory }}
relay:
  path: {{ include "sysman-exporter.relayPath" $ | dir }}
  writable: true
  source: {emptyDir: {}}
{{- end }}
{{- if .simulate.scenario }}
scenario:
  path: /etc/sysman-exporter/scenario
  source: {configMap: {name: {{ $name }}}}
{{- end }}
{{- if $plan.webConfig }}
web:
  path: /etc/sysman-exporter/web
  source: {secret: {secretName: {{ $name }}-web}}
{{- end }}
{{- with $plan.tokenSecret }}
scrape-token:
  path: /etc/sysman-exporter/scrape-token
  source: {secret: {secretName: {{ quote . }}, items: [{key: token, path: token}]}}
{{- end }}
{{- with .tls.secretName }}
tls:
  path: /etc/sysman-exporter/tls
  source: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- range $volume, $secret := dict "client-ca" .tls.clientCASecretName "otlp-ca" .otlp.caSecretName }}
{{- if $secret }}
# Only the certificate: such a Secret may hold the authority's key too.
{{ $volume }}:
  path: /etc/sysman-exporter/{{ $volume }}
  source: {secret: {secretName: {{ quote $secret }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "sysman-exporter.podAnnotations" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- $files := print .Values.simulate.scenario (include "sysman-exporter.webConfig" .) -}}
{{- $annotations := dict "checksum/config" (sha256sum $files) -}}
{{- if $plan.socketDirectory -}}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "sysman-exporter" -}}
{{- end -}}
{{- if $plan.scrapeAnnotations -}}
{{- $_ := set $annotations "prometheus.io/scrape" "true" -}}
{{- $_ := set $annotations "prometheus.io/port" (toString .Values.service.port) -}}
{{- $_ := set $annotations "prometheus.io/scheme" $plan.scheme -}}
{{- end -}}
{{- mergeOverwrite $annotations .Values.podAnnotations | toYaml -}}
{{- end -}}

{{/* Of the pod of `helm test`. Not the exporter's own labels, or its DaemonSet would adopt this pod. */}}
{{- define "sysman-exporter.testPodLabels" -}}
app.kubernetes.io/name: {{ printf "%s-test" (include "sysman-exporter.name" .) | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sysman-exporter.hookPodSpec" -}}
restartPolicy: Never
enableServiceLinks: false
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  {{- if not (include "sysman-exporter.plan" . | fromYaml).openshift }}
  runAsUser: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "sysman-exporter.hookContainer" -}}
image: {{ include "sysman-exporter.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end -}}
