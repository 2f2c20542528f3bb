{{/* The groups of rules/gpu.rules.yaml, as a YAML list, with the changes that the values ask for. */}}
{{- define "sysman-exporter.ruleGroups" -}}
{{- $values := .Values.prometheusRule }}
{{- $text := .Files.Get "rules/gpu.rules.yaml" }}
{{- $settings := $values.alerts | default dict }}
{{- range $value, $names := dict "disabled" $values.disabled "alerts" (keys $settings | sortAlpha) }}
  {{- range $names }}
    {{- if not (contains (printf "- alert: %s\n" .) $text) }}
      {{- fail (printf "prometheusRule.%s: no alert is named %s" $value .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $own := $settings }}
  {{- if hasKey $own "threshold" }}
    {{- $text = include "sysman-exporter.withThreshold" (list $text $name $own.threshold) }}
  {{- end }}
{{- end }}
{{- $groups := list }}
{{- range $group := (fromYaml $text).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- if not $rule.alert }}
      {{- $rules = append $rules $rule }}
    {{- else if not (has $rule.alert $values.disabled) }}
      {{- $own := get $settings $rule.alert | default dict }}
      {{- $labels := mergeOverwrite $rule.labels ($values.additionalRuleLabels | default dict) ($own.labels | default dict) (pick $own "severity") }}
      {{- $links := dict "dashboard_url" (print ($values.grafanaUrl | default "" | trimSuffix "/") $rule.annotations.dashboard_url) }}
      {{- with $values.runbookUrl }}
        {{- $_ := set $links "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
      {{- end }}
      {{- $rules = mergeOverwrite $rule (pick $own "for") (dict "labels" $labels "annotations" $links) | append $rules }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = set $group "rules" $rules | append $groups }}
  {{- end }}
{{- end }}
{{- toYaml $groups }}
{{- end -}}

{{/* Replaces each number that is marked as an alert's threshold. Takes a list: the rules' text, the alert, the number. */}}
{{- define "sysman-exporter.withThreshold" -}}
{{- $text := first . }}
{{- $name := index . 1 }}
{{- $threshold := last . }}
{{- $mark := printf " # threshold of %s\n" $name }}
{{- $shipped := regexFind (print "[0-9.]+" $mark) $text | trimSuffix $mark }}
{{- if not $shipped }}
  {{- fail (printf "prometheusRule.alerts.%s.threshold: this alert has no threshold" $name) }}
{{- else if and (hasPrefix "0." $shipped) (gt (float64 $threshold) 1.0) }}
  {{- fail (printf "prometheusRule.alerts.%s.threshold: %v is no share from 0 to 1, such as the default %s" $name $threshold $shipped) }}
{{- end }}
{{- regexReplaceAllLiteral (print "[0-9.]+" $mark) $text (print $threshold $mark) }}
{{- end -}}
