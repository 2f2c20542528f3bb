{{- define "sysman-exporter.claim" -}}
devices:
  requests:
    - name: gpus
      exactly:
        deviceClassName: gpu.intel.com
        adminAccess: true
        allocationMode: All
        selectors:
          # Intel's driver rebinds every device of a claim, which would take a passed-through GPU from its VM.
          - cel:
              expression: device.attributes["gpu.intel.com"].?driver.orValue("") in ["i915", "xe"]
          # A claim holds at most 32 devices, and a virtual function is read through its GPU.
          - cel:
              expression: device.attributes["gpu.intel.com"].?type.orValue("") != "vf"
        # A sick GPU must not evict its observer.
        tolerations:
          - {operator: Exists, effect: NoSchedule}
          - {operator: Exists, effect: NoExecute}
{{- end -}}

{{/* A claim's template can't be changed, so another content gets another name. */}}
{{- define "sysman-exporter.claimName" -}}
{{ include "sysman-exporter.fullname" . }}-{{ include "sysman-exporter.claim" . | fromYaml | toJson | sha256sum | trunc 8 }}
{{- end -}}

{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if eq $plan.access "dra" }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "sysman-exporter.claimName" . }}
  namespace: {{ include "sysman-exporter.namespace" . | quote }}
  labels: {{- include "sysman-exporter.labels" (list . dict) | nindent 4 }}
spec:
  spec: {{- include "sysman-exporter.claim" . | nindent 4 }}
{{- end }}
