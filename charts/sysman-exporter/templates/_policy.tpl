{{/* In CEL: whether the nodes `variables.before` and `variables.after` differ in nothing but the exporter's conditions. */}}
{{- define "sysman-exporter.changesOnlyOurConditions" -}}
{{- $ours := (include "sysman-exporter.plan" . | fromYaml).conditions | toJson -}}
[variables.before, variables.after].all(node,
  node.metadata.all(field, field == "managedFields" ||
    variables.before.metadata[?field] == variables.after.metadata[?field]) &&
  node.status.all(field, field == "conditions" ||
    variables.before.status[?field] == variables.after.status[?field])) &&
variables.before.status.?conditions.orValue([]).filter(c, !(c.type in {{ $ours }})) ==
  variables.after.status.?conditions.orValue([]).filter(c, !(c.type in {{ $ours }}))
{{- end -}}
