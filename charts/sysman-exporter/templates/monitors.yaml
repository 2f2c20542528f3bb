{{- /* What a ServiceMonitor's endpoint and a PodMonitor's share. Takes a list: the context, and the monitor's values. */}}
{{- define "sysman-exporter.endpoint" -}}
{{- $ := first . }}
{{- $monitor := last . -}}
port: metrics
scheme: {{ (include "sysman-exporter.plan" $ | fromYaml).scheme }}
{{- range $field, $value := pick $monitor "interval" "scrapeTimeout" "tlsConfig" "basicAuth" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
relabelings:
  - {action: replace, targetLabel: job, replacement: sysman-exporter}
  - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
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

{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if $plan.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "sysman-exporter.metadata" (list . .Values.prometheus.monitor.additionalLabels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sysman-exporter.selectorLabels" . | nindent 6 }}
  endpoints:
    - {{ include "sysman-exporter.endpoint" (list . .Values.prometheus.monitor) | indent 6 | trim }}
{{- end }}
{{- if .Values.prometheus.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "sysman-exporter.metadata" (list . .Values.prometheus.podMonitor.additionalLabels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sysman-exporter.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - {{ include "sysman-exporter.endpoint" (list . .Values.prometheus.podMonitor) | indent 6 | trim }}
{{- end }}
