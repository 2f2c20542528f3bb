{{- if and .Values.reportHealth.enabled .Values.reportHealth.admissionPolicy }}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
# RBAC cannot name "the pod's own node", but a pod's token does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "sysman-exporter.clusterName" . }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: exporter
      expression: request.userInfo.username == "system:serviceaccount:{{ include "sysman-exporter.namespace" . }}:{{ include "sysman-exporter.serviceAccountName" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([""])[0]
    - name: isEvent
      expression: request.resource.resource == "events"
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - message: sysman-exporter may write only with the token of a pod on a node
      reason: Forbidden
      expression: variables.node != ""
    - message: sysman-exporter may change only its own node
      reason: Forbidden
      expression: variables.isEvent || variables.after.metadata.name == variables.node
    - message: sysman-exporter may change only the condition {{ join " or " $plan.conditions }}
      reason: Forbidden
      expression: >-
        variables.isEvent || ({{ include "sysman-exporter.changesOnlyOurConditions" . | nindent 10 }})
    - message: sysman-exporter may report only GPU health, as its own node, about that node or a pod
      reason: Forbidden
      expression: >-
        !variables.isEvent || (
          variables.after.?source.?host.orValue("") == variables.node &&
          variables.after.?reportingInstance.orValue("") == variables.node &&
          variables.after.?reportingComponent.orValue("") == "sysman-exporter" &&
          variables.after.?reason.orValue("") in ["GPUHealthy", "GPUUnhealthy", "GPUHang", "GPUPageFault", "GPUReset",
            "GPUResetFailed", "GPUFirmwareFailure", "GPUHardwareError", "GPUAcknowledged", "GPUReplaced",
            "GPUJobReport"] &&
          (variables.after.involvedObject.kind == "Pod" ||
            variables.after.involvedObject.kind == "Node" && variables.after.involvedObject.name == variables.node))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "sysman-exporter.clusterName" . }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
spec:
  policyName: {{ include "sysman-exporter.clusterName" . }}
  validationActions: [Deny]
{{- end }}
