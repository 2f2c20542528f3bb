{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sysman-exporter.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: {{ .Values.service.port }}, protocol: TCP}
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels: {{- include "sysman-exporter.testPodLabels" $ | nindent 14 }}
      {{- end }}
{{- end }}
