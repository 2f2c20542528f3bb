{{- if .Values.service.enabled }}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- $name := include "sysman-exporter.fullname" . }}
{{- $locked := or .Values.tls.clientCASecretName .Values.basicAuth.users }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ .Release.Namespace | quote }}
  {{- /* Not the exporter's own labels, or its DaemonSet would adopt this pod. */}}
  {{- $labels := include "sysman-exporter.labels" (list . dict) | fromYaml }}
  labels: {{- set $labels "app.kubernetes.io/name" (printf "%s-test" (include "sysman-exporter.name" .)) | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: scrape
      image: {{ include "sysman-exporter.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python3
        - -c
        - | {{- .Files.Get "files/scrape.py" | trim | nindent 10 }}
      args: [{{ $plan.scheme }}, {{ $name }}.{{ .Release.Namespace }}.svc, "{{ .Values.service.port }}", {{ empty $locked | ternary "/metrics" "/readyz" }}]
      resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 128Mi}}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
