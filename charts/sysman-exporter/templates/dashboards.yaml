{{- if .Values.dashboards.enabled }}
{{- range $path, $content := .Files.Glob "dashboards/*.json" }}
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
  sysman-exporter-{{ base $path }}: | {{- toString $content | trim | nindent 4 }}
{{- end }}
{{- end }}
