{{/*
The exporter's settings, by flag name. They reach it as variables, so that `kubectl exec ... doctor` sees them too.
*/}}
{{- define "sysman-exporter.settings" -}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml -}}
{{- with .Values -}}
web.listen-address: ":{{ .service.port }}"
interval: {{ .interval | quote }}
idle.interval: {{ .idleInterval | quote }}
health.error-hold: {{ .errorHold | quote }}
holder-labels: {{ .holderLabels }}
kubernetes.ignore-pods: {{ join "," .ignorePods | quote }}
kubernetes.watch-pods: {{ $plan.watchPods }}
kubernetes.report-health: {{ .reportHealth.enabled }}
log.level: {{ .log.level }}
log.format: {{ .log.format }}
{{- range $name, $list := dict "families.enable" .families.enable "families.disable" .families.disable "gpus" .gpus "kubernetes.pod-labels" .watchPods.labels }}
{{- if $list }}
{{ $name }}: {{ join "," $list | quote }}
{{- end }}
{{- end }}
{{- if not $plan.levelZero }}
ze-loader: none
{{- end }}
{{- with .perfEvents }}
perf-events: {{ . }}
{{- end }}
{{- if $plan.hasStore }}
state.directory: /var/lib/sysman-exporter
{{- end }}
{{- if eq (toString .kernelLog) "false" }}
path.kmsg: ""
{{- end }}
{{- with .expectedGpus }}
health.expected-gpus: {{ . }}
{{- end }}
{{- $versions := list }}
{{- range $component, $given := .expectedVersions }}
{{- range toStrings $given }}{{ $versions = printf "%s=%s" $component . | append $versions }}{{ end }}
{{- end }}
{{- with $versions }}
health.expected-versions: {{ join "," . | quote }}
{{- end }}
{{- if .reportHealth.enabled }}
kubernetes.usable-condition: {{ quote $plan.usableCondition }}
{{- end }}
{{- if $plan.socketDirectory }}
health.relay: {{ include "sysman-exporter.relayPath" $ }}
health.withdraw: {{ $plan.withdraw }}
{{- end }}
{{- $billing := .billing }}
{{- $prices := list }}
{{- range $model, $price := $billing.gpuHour }}
{{- $prices = printf "%s=%s" $model (toJson $price) | append $prices }}
{{- end }}
{{- with $prices }}
billing.gpu-hour: {{ join "," . | quote }}
{{- end }}
{{- if not (kindIs "invalid" $billing.kWh) }}
billing.kwh: {{ toJson $billing.kWh | quote }}
{{- end }}
{{- with $billing.teamLabel }}
billing.team-label: {{ quote . }}
{{- end }}
billing.time-zone: {{ quote $billing.timeZone }}
{{- if and (or $plan.simulated $plan.hostPID) (not $plan.showsUsage) }}
all-processes: false
{{- end }}
{{- if .onDemand }}
on-demand: true
{{- end }}
{{- with $plan.webUser }}
web.user: "{{ . }}:{{ . }}"
{{- end }}
{{- if $plan.webConfig }}
web.config.file: /etc/sysman-exporter/web/web.yaml
{{- end }}
{{- if $plan.tokenSecret }}
web.token-file: /etc/sysman-exporter/scrape-token/token
{{- end }}
{{- if $plan.kubelet }}
kubelet.socket: /var/lib/kubelet/pod-resources/kubelet.sock
{{- end }}
{{- if not .kubelet.logLinks }}
kubelet.log-links: ""
{{- end }}
{{- if .slurm.directory }}
slurm.directory: /run/slurm-jobs
{{- end }}
{{- if $plan.simulated }}
simulate: {{ .simulate.node | default "/etc/sysman-exporter/scenario/scenario.yaml" | quote }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "sysman-exporter.otlpVariables" -}}
{{- if .endpoint -}}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ .endpoint | quote }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ .protocol }}
OTEL_METRIC_EXPORT_INTERVAL: "{{ mul .intervalSeconds 1000 }}"
{{- if .events }}
OTEL_LOGS_EXPORTER: otlp
{{- end }}
{{- if .caSecretName }}
OTEL_EXPORTER_OTLP_CERTIFICATE: /etc/sysman-exporter/otlp-ca/ca.crt
{{- end }}
{{- $pairs := list }}
{{- range $key, $value := .resourceAttributes }}
{{- $pairs = printf "%s=%s" $key (urlquery $value | replace "+" "%20") | append $pairs }}
{{- end }}
{{- with $pairs }}
OTEL_RESOURCE_ATTRIBUTES: {{ join "," . | quote }}
{{- end }}
{{- end -}}
{{- end -}}

{{/* Those with a source come first, so that the others can refer to them as $(NAME). */}}
{{- define "sysman-exporter.env" -}}
{{- $variables := include "sysman-exporter.otlpVariables" .Values.otlp | fromYaml }}
{{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" "HOST_IP" "status.hostIP" }}
{{- $_ := set $variables $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) }}
{{- end }}
{{- if and .Values.otlp.endpoint .Values.otlp.headersSecret.name }}
{{- $_ := set $variables "OTEL_EXPORTER_OTLP_HEADERS" (dict "valueFrom" (dict "secretKeyRef" .Values.otlp.headersSecret)) }}
{{- end }}
{{- range $flag, $value := include "sysman-exporter.settings" . | fromYaml }}
{{- $_ := set $variables (printf "SYSMAN_EXPORTER_%s" $flag | upper | replace "." "_" | replace "-" "_") $value }}
{{- end }}
{{- range $name, $value := .Values.env }}
{{- $_ := set $variables $name $value }}
{{- end }}
{{- range $name, $value := $variables }}
{{- if kindIs "map" $value }}
- name: {{ quote $name }}
  valueFrom: {{ toJson $value.valueFrom }}
{{- end }}
{{- end }}
{{- range $name, $value := $variables }}
{{- if not (kindIs "map" $value) }}
- name: {{ quote $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* In exporter-toolkit's format. */}}
{{- define "sysman-exporter.webConfig" -}}
{{- if .Values.tls.secretName }}
tls_server_config:
  cert_file: /etc/sysman-exporter/tls/tls.crt
  key_file: /etc/sysman-exporter/tls/tls.key
  {{- if .Values.tls.clientCASecretName }}
  client_ca_file: /etc/sysman-exporter/client-ca/ca.crt
  client_auth_type: RequireAndVerifyClientCert
  {{- end }}
{{- end }}
{{- with .Values.basicAuth.users }}
basic_auth_users: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}
