{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- with .Values.simulate.scenario }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sysman-exporter.metadata" (list $ dict) | nindent 2 }}
data:
  scenario.yaml: {{ toJson . }}
{{- end }}
{{- if $plan.webConfig }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sysman-exporter.fullname" . }}-web
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
data:
  web.yaml: {{ include "sysman-exporter.webConfig" . | b64enc }}
{{- end }}
