{{- /*
A random value in a template would differ with each `helm template`. So Kubernetes makes the token: it fills in the
Secret of a service account, which is bound to no role and which no pod runs as.
*/}}
{{- $plan := include "sysman-exporter.plan" . | fromYaml }}
{{- if and $plan.tokenSecret (not .Values.scrapeToken.secretName) }}
{{- $metadata := include "sysman-exporter.metadata" (list . dict) | fromYaml }}
{{- $_ := set $metadata "name" $plan.tokenSecret }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {{- toYaml $metadata | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $plan.tokenSecret }}
{{- end }}
