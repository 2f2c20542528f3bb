{{- define "sysman-exporter.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 58 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for the suffix of the test pod. */}}
{{- define "sysman-exporter.fullname" -}}
{{- $name := include "sysman-exporter.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 58 | trimSuffix "-" -}}
{{- end -}}

{{- define "sysman-exporter.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace -}}
{{- end -}}

{{/* For cluster-wide objects, which releases of one name in two namespaces must not share. */}}
{{- define "sysman-exporter.clusterName" -}}
{{- printf "%s.%s" (include "sysman-exporter.fullname" .) (include "sysman-exporter.namespace" .) -}}
{{- end -}}

{{- define "sysman-exporter.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "sysman-exporter.fullname" .) -}}
{{- end -}}

{{- define "sysman-exporter.image" -}}
{{- with .Values.image -}}
{{- $repository := required "image.repository is required: name your image, or install the chart that `make release` pushes (docs/releasing.md)" .repository -}}
{{- $tag := kindIs "string" .tag | ternary .tag (int64 .tag | toString) | default $.Chart.AppVersion -}}
{{- /* A released chart's tag ends in its image's digest. */ -}}
{{- $repository }}:{{ if .digest }}{{ splitList "@" $tag | first }}@{{ .digest }}{{ else }}{{ $tag }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "sysman-exporter.selectorLabels" -}}
app.kubernetes.io/name: {{ include "sysman-exporter.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes a list: the context, and a map of further labels. */}}
{{- define "sysman-exporter.labels" -}}
{{- $ := first . -}}
{{- $standard := dict
  "app.kubernetes.io/version" $.Chart.AppVersion
  "app.kubernetes.io/managed-by" $.Release.Service
  "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") -}}
{{- merge (include "sysman-exporter.selectorLabels" $ | fromYaml) (last .) $.Values.commonLabels $standard | toYaml -}}
{{- end -}}

{{/* The metadata of a namespaced object. Takes the same list. */}}
{{- define "sysman-exporter.metadata" -}}
name: {{ include "sysman-exporter.fullname" (first .) }}
namespace: {{ include "sysman-exporter.namespace" (first .) | quote }}
labels: {{- include "sysman-exporter.labels" . | nindent 2 }}
{{- end -}}
