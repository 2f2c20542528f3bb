{{- /* What OpenShift and GKE demand before they start the pods. */}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- $name := include "sysman-exporter.fullname" . }}
{{- if and $plan.openshift (or $plan.privilegedLevel $plan.root) .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "sysman-exporter.serviceAccountName" . }}
    namespace: {{ include "sysman-exporter.namespace" . | quote }}
{{- end }}
{{- if $plan.priorityQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "sysman-exporter.metadata" (list . dict) | nindent 2 }}
spec:
  # It has only to exist. A low figure would also bind the namespace's other pods of this class.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
