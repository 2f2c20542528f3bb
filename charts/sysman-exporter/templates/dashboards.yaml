{{- if .Values.dashboards.enabled }}
{{- range $path, $content := .Files.Glob "dashboards/*.json" }}
{{- $text := toString $content | trim }}
{{- with $.Values.prometheusRule.runbookUrl }}
  {{- /* The value of the hidden constant `runbook`. */}}
  {{- $text = replace `"query":"d/sysman-fleet?viewPanel=1000"` (print `"query":` (toJson .)) $text }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sysman-exporter.fullname" $ }}-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default (include "sysman-exporter.namespace" $) | quote }}
  labels: {{- include "sysman-exporter.labels" (list $ $.Values.dashboards.labels) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes every key into one folder, so the key must be ours alone. */}}
  sysman-exporter-{{ base $path }}: | {{- $text | nindent 4 }}
{{- end }}
{{- end }}
