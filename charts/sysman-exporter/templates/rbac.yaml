{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sysman-exporter.serviceAccountName" . }}
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if and .Values.rbac.create $plan.apiAccess }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sysman-exporter.clusterName" . }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
rules:
  {{- if $plan.watchPods }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- else }}
  # An Event shows on a pod only if it names the pod's UID.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  {{- if .Values.reportHealth.enabled }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "sysman-exporter.clusterName" . }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "sysman-exporter.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "sysman-exporter.serviceAccountName" . }}
    namespace: {{ include "sysman-exporter.namespace" . | quote }}
{{- end }}
