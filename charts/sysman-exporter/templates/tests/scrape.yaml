{{- if .Values.service.enabled }}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- $name := include "sysman-exporter.fullname" . }}
{{- $locked := or .Values.tls.clientCASecretName (and .Values.basicAuth.users (not $plan.tokenSecret)) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | fromYaml | merge (include "sysman-exporter.testPodLabels" . | fromYaml) | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "sysman-exporter.hookPodSpec" . | nindent 2 }}
  automountServiceAccountToken: false
  containers:
    - name: scrape
      {{- include "sysman-exporter.hookContainer" . | nindent 6 }}
      command:
        - python3
        - -c
        - | {{- .Files.Get "files/scrape.py" | trim | nindent 10 }}
      args: [{{ $plan.scheme }}, {{ $name }}.{{ include "sysman-exporter.namespace" . }}.svc, "{{ .Values.service.port }}", {{ empty $locked | ternary "/metrics" "/readyz" }}]
      {{- with $plan.tokenSecret }}
      env:
        - name: TOKEN
          valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}
      {{- end }}
{{- end }}
