{{- if (include "sysman-exporter.plan" . | fromYaml).prometheusRule }}
{{- $values := .Values.prometheusRule }}
{{- $unknown := $values.disabled }}
{{- $groups := list }}
{{- range $group := (.Files.Get "rules/gpu.rules.yaml" | fromYaml).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- if not $rule.alert }}
      {{- $rules = append $rules $rule }}
    {{- else if has $rule.alert $values.disabled }}
      {{- $unknown = without $unknown $rule.alert }}
    {{- else }}
      {{- $rules = mergeOverwrite $rule (dict "labels" $values.additionalRuleLabels) | append $rules }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = set $group "rules" $rules | append $groups }}
  {{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.disabled: no alert is named %s" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sysman-exporter.metadata" (list . $values.additionalLabels) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
