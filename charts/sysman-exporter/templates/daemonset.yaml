{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- $volumes := include "sysman-exporter.volumes" . | fromYaml }}
{{- $nodeSelector := deepCopy (.Values.nodeSelector | default dict) }}
{{- if and .Values.gpuNodeLabel (not $plan.simulated) }}
{{- $_ := set $nodeSelector .Values.gpuNodeLabel "true" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sysman-exporter.selectorLabels" . | nindent 6 }}
  {{- if eq .Values.updateStrategy.type "OnDelete" }}
  updateStrategy: {type: OnDelete}
  {{- else if $plan.surge }}
  {{- $rolling := .Values.updateStrategy.rollingUpdate | default dict }}
  {{- /* The socket's clients wait only two and a half minutes, which pulling an image may outlast. */}}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: {{ or $rolling.maxSurge $rolling.maxUnavailable 1 | toJson }}}
  {{- else }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  {{- end }}
  template:
    metadata:
      {{- /* With the chart's version here, each new one would restart the pods. Flux makes one of each commit. */}}
      labels: {{- omit (include "sysman-exporter.labels" (list . .Values.podLabels) | fromYaml) "helm.sh/chart" | toYaml | nindent 8 }}
      annotations: {{- include "sysman-exporter.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "sysman-exporter.serviceAccountName" . }}
      automountServiceAccountToken: {{ $plan.apiAccess }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- if $plan.hostPID }}
      hostPID: true
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: {{- include "sysman-exporter.podSecurityContext" . | nindent 8 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "runtimeClassName" "affinity" "tolerations" | merge (dict "nodeSelector" $nodeSelector) }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if eq $plan.access "dra" }}
      resourceClaims:
        - name: gpus
          resourceClaimTemplateName: {{ include "sysman-exporter.claimName" . }}
      {{- end }}
      containers:
        - name: sysman-exporter
          image: {{ include "sysman-exporter.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.extraArgs "serve" | toJson }}
          env: {{- include "sysman-exporter.env" . | trim | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ .Values.service.port }}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- $request := dict "httpGet" (dict "path" $path "port" "metrics" "scheme" (upper $plan.scheme)) }}
          {{ $probe }}: {{- mergeOverwrite $request (get $.Values $probe | default dict) | toYaml | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- include "sysman-exporter.resources" . | nindent 12 }}
          securityContext: {{- include "sysman-exporter.containerSecurityContext" . | nindent 12 }}
      {{- if or $volumes .Values.extraVolumes }}
          volumeMounts:
            {{- range $name, $volume := $volumes }}
            - {name: {{ $name }}, mountPath: {{ $volume.path }}, readOnly: {{ not $volume.writable }}}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if $plan.socketDirectory }}
        - {{ include "sysman-exporter.relayContainer" . | indent 10 | trim }}
        {{- end }}
      volumes:
        {{- with $plan.socketDirectory }}
        - name: health-socket
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- range $name, $volume := $volumes }}
        - name: {{ $name }}
          {{- toYaml $volume.source | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
