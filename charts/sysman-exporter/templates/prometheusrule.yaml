{{- $values := .Values.prometheusRule }}
{{- $isMade := (include "sysman-exporter.plan" . | fromYaml).prometheusRule }}
{{- $groups := include "sysman-exporter.ruleGroups" . | fromYamlArray }}
{{- range $exporter := list "dcgm" "xpum" }}
  {{- $names := get $values $exporter }}
  {{- $file := printf "rules/%s.rules.yaml" $exporter }}
  {{- if and $names.enabled (not $isMade) }}
    {{- fail (printf "prometheusRule.%s.enabled needs a PrometheusRule: set prometheusRule.enabled=true, or give Prometheus the chart's %s yourself" $exporter $file) }}
  {{- else if $names.enabled }}
    {{- range ($.Files.Get $file | fromYaml).groups }}
      {{- $groups = set . "interval" $names.interval | append $groups }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if $isMade }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sysman-exporter.selectedMetadata" (list . "PrometheusRule" $values) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
