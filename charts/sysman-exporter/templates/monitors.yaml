{{- /* What a ServiceMonitor's endpoint and a PodMonitor's share. Takes a list: the context, and the monitor's values. */}}
{{- define "sysman-exporter.endpoint" -}}
{{- $ := first . }}
{{- $monitor := last . }}
{{- $plan := include "sysman-exporter.plan" $ | fromYaml -}}
port: metrics
scheme: {{ $plan.scheme }}
{{- /* An endpoint can have only one of the two, and a password that the pods demand does as well as the token. */}}
{{- $sendsToken := and $plan.tokenSecret (not (and $monitor.basicAuth $.Values.basicAuth.users)) }}
{{- if $sendsToken }}
authorization: {type: Bearer, credentials: {name: {{ quote $plan.tokenSecret }}, key: token}}
{{- $monitor = omit $monitor "basicAuth" }}
{{- end }}
{{- range $field, $value := pick $monitor "interval" "scrapeTimeout" "honorLabels" "tlsConfig" "basicAuth" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
relabelings:
  - {action: replace, targetLabel: job, replacement: sysman-exporter}
  - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
  {{- if $.Values.prometheus.workloadLabels }}
  {{- /* The label pod is about to be the holder's, and only it tells two exporters of one node apart. */}}
  - {action: replace, targetLabel: exporter_pod, sourceLabels: [__meta_kubernetes_pod_name]}
  {{- end }}
  {{- with $monitor.relabelings }}{{ toYaml . | nindent 2 }}{{ end }}
{{- if or $.Values.prometheus.workloadLabels $monitor.metricRelabelings }}
metricRelabelings:
  {{- if $.Values.prometheus.workloadLabels }}
  {{- /* An empty source removes the target label, so a free GPU does not seem to be the exporter's. */}}
  {{- range list "namespace" "pod" "container" }}
  - {action: replace, targetLabel: {{ . }}, sourceLabels: [k8s_{{ . }}_name]}
  {{- end }}
  {{- end }}
  {{- with $monitor.metricRelabelings }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
{{- end }}

{{- /* The rest that they share. Takes a list: the context, the kind, and the monitor's values. */}}
{{- define "sysman-exporter.monitor" -}}
{{- $ := first . }}
{{- $monitor := last . -}}
metadata: {{- include "sysman-exporter.selectedMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sysman-exporter.selectorLabels" $ | nindent 6 }}
  {{- if $monitor.namespace }}
  namespaceSelector: {matchNames: [{{ include "sysman-exporter.namespace" $ | quote }}]}
  {{- end }}
  {{- with $monitor.sampleLimit }}
  sampleLimit: {{ int64 . }}
  {{- end }}
{{- end }}

{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if $plan.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "sysman-exporter.monitor" (list . "ServiceMonitor" .Values.prometheus.monitor) }}
  endpoints:
    - {{ include "sysman-exporter.endpoint" (list . .Values.prometheus.monitor) | indent 6 | trim }}
{{- end }}
{{- if .Values.prometheus.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "sysman-exporter.monitor" (list . "PodMonitor" .Values.prometheus.podMonitor) }}
  podMetricsEndpoints:
    - {{ include "sysman-exporter.endpoint" (list . .Values.prometheus.podMonitor) | indent 6 | trim }}
{{- end }}
