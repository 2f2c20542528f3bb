{{- if .Values.service.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # Each pod knows only its own node, so there is nothing to balance.
  clusterIP: None
  selector: {{- include "sysman-exporter.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.service.port }}
      targetPort: metrics
{{- end }}
