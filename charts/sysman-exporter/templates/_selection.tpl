{{/*
Prometheus Operator ignores a monitor or a rule that no Prometheus selects. These templates find the labels for that.
*/}}

{{/* "true" if a label selector matches. Takes a list: the selector, and the labels. */}}
{{- define "sysman-exporter.selects" -}}
{{- $labels := last . -}}
{{- $selects := true -}}
{{- range $key, $value := (first .).matchLabels -}}
  {{- $selects = and $selects (hasKey $labels $key) (eq (get $labels $key) $value) -}}
{{- end -}}
{{- range (first .).matchExpressions -}}
  {{- $isIn := and (hasKey $labels .key) (or (empty .values) (has (get $labels .key) .values)) -}}
  {{- $selects = and $selects (eq $isIn (has .operator (list "In" "Exists"))) -}}
{{- end -}}
{{- $selects -}}
{{- end -}}

{{/* The labels that a selector asks for and that are not there yet. Takes the same list. */}}
{{- define "sysman-exporter.labelsFor" -}}
{{- $wanted := deepCopy ((first .).matchLabels | default dict) -}}
{{- range (first .).matchExpressions -}}
  {{- if has .operator (list "In" "Exists") -}}
    {{- $wanted = merge $wanted (dict .key (.values | default (list "true") | first)) -}}
  {{- end -}}
{{- end -}}
{{- range $key, $_ := last . }}{{ $wanted = omit $wanted $key }}{{ end -}}
{{- toJson $wanted -}}
{{- end -}}

{{/*
Where one of our objects goes. Takes a list: the context, the kind, and the object's values. The rules go beside the
monitor, since under enforcedNamespaceLabel they see only what the monitors of their own namespace scrape.
*/}}
{{- define "sysman-exporter.selectedNamespace" -}}
{{- $monitors := (include "sysman-exporter.plan" (first .) | fromYaml).monitorNamespace -}}
{{- eq (index . 1) "PrometheusRule" | ternary $monitors (last .).namespace | default (include "sysman-exporter.namespace" (first .)) -}}
{{- end -}}

{{/*
What one of our objects needs in order to be selected. Takes the same list.
`labels` are those to add, and `doubt` says why it may be ignored all the same.
*/}}
{{- define "sysman-exporter.selection" -}}
{{- $ := first . -}}
{{- $kind := index . 1 -}}
{{- $values := last . -}}
{{- $namespace := include "sysman-exporter.selectedNamespace" . -}}
{{- $found := dict "labels" dict "doubt" "" -}}
{{- if not $values.additionalLabels -}}
  {{- $_ := set $found "doubt" "the chart has not looked for a Prometheus (see prometheus.findLabels)" -}}
  {{- if (include "sysman-exporter.plan" $ | fromYaml).findLabels -}}
    {{- $found = include "sysman-exporter.askPrometheuses" (list $ $kind $namespace) | fromYaml -}}
  {{- end -}}
  {{- if and $found.doubt $.Release.IsUpgrade -}}
    {{- /* An upgrade that can't tell must not end the scrapes. */ -}}
    {{- $deployed := lookup "monitoring.coreos.com/v1" $kind $namespace (include "sysman-exporter.fullname" $) -}}
    {{- with dig "metadata" "annotations" "sysman-exporter/found-labels" "" $deployed -}}
      {{- $found = dict "labels" (fromJson .) "doubt" "" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toYaml $found -}}
{{- end -}}

{{/* The same, from the cluster's Prometheus objects. Takes a list: the context, the kind, and its namespace. */}}
{{- define "sysman-exporter.askPrometheuses" -}}
{{- $ := first . -}}
{{- $namespace := last . -}}
{{- $field := get (dict "ServiceMonitor" "serviceMonitor" "PodMonitor" "podMonitor" "PrometheusRule" "rule") (index . 1) -}}
{{- $ours := include "sysman-exporter.labels" (list $ dict) | fromYaml -}}
{{- $choices := dict -}}
{{- range (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items -}}
  {{- /* With no selector it takes nothing, and with no selector of namespaces it looks only in its own. */ -}}
  {{- $selector := get .spec (print $field "Selector") -}}
  {{- $namespaces := get .spec (print $field "NamespaceSelector") -}}
  {{- $looksHere := or (kindIs "map" $namespaces) (eq .metadata.namespace $namespace) -}}
  {{- if $namespaces -}}
    {{- $labels := dig "metadata" "labels" (dict "kubernetes.io/metadata.name" $namespace) (lookup "v1" "Namespace" "" $namespace) -}}
    {{- $looksHere = eq (include "sysman-exporter.selects" (list $namespaces $labels)) "true" -}}
  {{- end -}}
  {{- if and $looksHere (kindIs "map" $selector) -}}
    {{- $more := include "sysman-exporter.labelsFor" (list $selector $ours) -}}
    {{- if eq (include "sysman-exporter.selects" (list $selector (merge (fromJson $more) $ours))) "true" -}}
      {{- $_ := set $choices $more (printf "%s/%s selects %s" .metadata.namespace .metadata.name $more) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $choices "{}" -}}
labels: {}
{{- else if eq (len $choices) 1 -}}
labels: {{ keys $choices | first }}
{{- else if $choices -}}
doubt: {{ values $choices | sortAlpha | join ", and " | quote }}
{{- else -}}
doubt: {{ printf "no Prometheus takes one from the namespace %s (see prometheus.monitor.namespace)" $namespace | quote }}
{{- end -}}
{{- end -}}

{{/* The metadata of a monitor or of the rules. Takes the list of `selection`. */}}
{{- define "sysman-exporter.selectedMetadata" -}}
{{- $values := last . -}}
{{- $found := (include "sysman-exporter.selection" . | fromYaml).labels | default dict -}}
{{- $metadata := include "sysman-exporter.metadata" (list (first .) ($values.additionalLabels | default $found)) | fromYaml -}}
{{- $_ := set $metadata "namespace" (include "sysman-exporter.selectedNamespace" .) -}}
{{- with $found }}{{ $_ := set $metadata "annotations" (dict "sysman-exporter/found-labels" (toJson .)) }}{{ end -}}
{{- toYaml $metadata -}}
{{- end -}}
