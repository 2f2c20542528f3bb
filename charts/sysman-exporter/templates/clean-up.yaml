{{- /* What runs after an uninstall, when no exporter may write any more. All of it is deleted again. */}}
{{- define "sysman-exporter.cleanUpHook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- $clears := and .Values.reportHealth.enabled .Values.rbac.create }}
{{- $account := printf "%s-clean-up" (include "sysman-exporter.fullname" .) }}
{{- $name := printf "%s.clean-up" (include "sysman-exporter.clusterName" .) }}
{{- $common := printf "labels: %s\n%s" (include "sysman-exporter.labels" (list . dict) | fromYaml | toJson) (include "sysman-exporter.cleanUpHook" 0) }}
{{- if and $plan.cleanUp $clears }}
{{- if .Values.reportHealth.admissionPolicy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- $common | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: clean-up
      expression: request.userInfo.username == "system:serviceaccount:{{ include "sysman-exporter.namespace" . }}:{{ $account }}"
  variables:
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - message: the clean-up of sysman-exporter may only remove the condition {{ join " or " $plan.conditions }}
      reason: Forbidden
      expression: >-
        {{- include "sysman-exporter.changesOnlyOurConditions" . | nindent 8 }} &&
        variables.after.status.?conditions.orValue([]).all(c, c in variables.before.status.?conditions.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- $common | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  {{- $common | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- $common | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- $common | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ include "sysman-exporter.namespace" . | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "sysman-exporter.fullname" . }}-end
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
  {{- include "sysman-exporter.cleanUpHook" 1 | nindent 2 }}
spec:
  activeDeadlineSeconds: 200
  backoffLimit: 2
  template:
    spec:
      {{- include "sysman-exporter.hookPodSpec" . | nindent 6 }}
      serviceAccountName: {{ $account }}
      containers:
        - name: clean-up
          {{- include "sysman-exporter.hookContainer" . | nindent 10 }}
          args: [cleanup, {{ printf "--kubernetes.usable-condition=%s" $plan.usableCondition | quote }}]
{{- end }}
{{- if and $plan.cleanUp .Values.service.enabled }}
---
# Helm leaves the pod of `helm test` behind. This Job adopts that pod by its labels, so the two are deleted together.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "sysman-exporter.fullname" . }}-tidy
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
  {{- include "sysman-exporter.cleanUpHook" 2 | nindent 2 }}
spec:
  activeDeadlineSeconds: 60
  manualSelector: true
  selector:
    matchLabels: {{- include "sysman-exporter.testPodLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sysman-exporter.testPodLabels" . | fromYaml) .Values.commonLabels | toYaml | nindent 8 }}
    spec:
      {{- include "sysman-exporter.hookPodSpec" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nothing
          {{- include "sysman-exporter.hookContainer" . | nindent 10 }}
          command: ["true"]
{{- end }}
