{{/*
What the values add up to, decided once. Use it as: $plan := include "sysman-exporter.plan" . | fromYaml
*/}}
{{- define "sysman-exporter.plan" -}}
{{- include "sysman-exporter.refuseConflicts" . -}}
{{- $v := .Values -}}
{{- $simulated := not (empty (or $v.simulate.node $v.simulate.scenario)) -}}
{{- $access := ternary "none" $v.gpuAccess $simulated -}}
{{- $kubelet := and $v.kubelet.enabled (ne $v.privileges "nonroot") (or (not $simulated) $v.simulate.realPods) -}}
{{- $wantsUsage := toString $v.podUsage.enabled -}}
{{- $podUsage := or (eq $wantsUsage "true") (eq $v.privileges "fdinfo") (and (eq $wantsUsage "auto") (eq $access "privileged")) -}}
{{- /* A trial shows what the same values would show on real GPUs, and needs no privilege for that. */ -}}
{{- $simulatesUsage := and $simulated (eq $wantsUsage "auto") (eq $v.gpuAccess "privileged") (not $kubelet) -}}
{{- $wantsWatch := toString $v.watchPods.enabled -}}
{{- $watchPods := or (eq $wantsWatch "true") (and (eq $wantsWatch "auto") (not (empty (or $v.watchPods.labels $v.billing.teamLabel)))) -}}
{{- $capabilities := ternary (list "SYS_PTRACE" "DAC_READ_SEARCH") list $podUsage -}}
{{- if and (eq $v.privileges "sysadmin") (ne $access "none") -}}
{{- $capabilities = concat (list "SYS_ADMIN" "NET_ADMIN") $capabilities -}}
{{- end -}}
{{- $monitor := toString $v.prometheus.monitor.enabled -}}
{{- $podMonitor := $v.prometheus.podMonitor.enabled -}}
{{- $monitorFits := and $v.service.enabled (not $podMonitor) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") -}}
{{- $serviceMonitor := or (eq $monitor "true") (and (eq $monitor "auto") $monitorFits) -}}
{{- $rule := toString $v.prometheusRule.enabled -}}
{{- $scrape := toString $v.prometheusScrape -}}
{{- $levelZero := toString $v.levelZero -}}
{{- $deviceless := and (eq $v.gpuAccess "none") (eq $v.privileges "nonroot") (kindIs "invalid" $v.renderGroup) (not $simulated) -}}
{{- $state := $v.state -}}
{{- $socket := $v.healthSocket -}}
{{- $surge := toString $socket.surge -}}
{{- $usable := $v.reportHealth.usableCondition -}}
{{- $root := and (ne $v.privileges "nonroot") (or (not $simulated) $kubelet $podUsage (not (empty $socket.enabled))) -}}
{{- $keepsState := toString $state.enabled -}}
{{- $mayMount := and $root (or (eq $access "privileged") $kubelet (not (empty (or $capabilities $socket.enabled)))) -}}
{{- $directory := $state.directory | default (printf "/var/lib/sysman-exporter/%s.%s" (include "sysman-exporter.namespace" .) (include "sysman-exporter.fullname" .)) -}}
{{- $hasStore := or (eq $keepsState "true") (and (eq $keepsState "auto") $mayMount) -}}
{{- /* A trial that may mount no folder of the node keeps its store for as long as its pod lasts. */ -}}
{{- $hasPodStore := and $simulated (eq $keepsState "auto") (not $hasStore) -}}
{{- $privilegedLevel := not (empty (or (eq $access "privileged") $kubelet $capabilities $socket.enabled $hasStore $v.hostNetwork $v.slurm.directory)) -}}
{{- $listener := $v.listener -}}
{{- $separate := $listener.separate -}}
{{- if and $separate $root $listener.addCapabilities -}}
{{- $capabilities = concat $capabilities (list "SETUID" "SETGID" "KILL") -}}
{{- end -}}
{{- $openshift := toString $v.openshift -}}
{{- $quota := toString $v.priorityQuota -}}
{{- /* Argo CD cuts "-gke" from the version, but hands on the cluster's APIs. */ -}}
{{- $onGke := or (.Capabilities.APIVersions.Has "nodemanagement.gke.io/v1alpha1") (.Capabilities.APIVersions.Has "networking.gke.io/v1") (contains "-gke" .Capabilities.KubeVersion.Version) -}}
{{- $needsQuota := and $onGke (hasPrefix "system-" ($v.priorityClassName | default "")) -}}
{{- $checkNodes := toString $v.checkNodes -}}
{{- $findLabels := toString $v.prometheus.findLabels -}}
{{- /* Helm fails on a look-up that it may not make, and a template can't ask first. */ -}}
{{- $mayLook := and $privilegedLevel (ne $checkNodes "false") -}}
{{- $annotated := or (eq $scrape "true") (and (eq $scrape "auto") (not $serviceMonitor) (not $podMonitor)) -}}
{{- $monitors := concat (ternary (list $v.prometheus.monitor) list $serviceMonitor) (ternary (list $v.prometheus.podMonitor) list $podMonitor) -}}
{{- /* Prometheus Operator looks for a Secret only in the monitor's own namespace. */ -}}
{{- $monitorElsewhere := false -}}
{{- range $monitors -}}
{{- if and .namespace (ne .namespace (include "sysman-exporter.namespace" $)) }}{{ $monitorElsewhere = true }}{{ end -}}
{{- end -}}
{{- $guarded := not (empty (or $v.basicAuth.users $v.tls.clientCASecretName)) -}}
{{- $token := $v.scrapeToken -}}
{{- $wantsToken := toString $token.enabled -}}
{{- $canHandToken := and $monitors (not $monitorElsewhere) (not $annotated) (not $guarded) -}}
{{- $hasToken := or (eq $wantsToken "true") (and (eq $wantsToken "auto") (not (empty (or $token.secretName $canHandToken)))) -}}
{{- if and $hasToken $monitorElsewhere (not $token.secretName) -}}
{{- fail "a monitor in another namespace can't read the chart's token: put a Secret in both, and set scrapeToken.secretName" -}}
{{- end -}}
tokenSecret: {{ ternary ($token.secretName | default (printf "%s-scrape" (include "sysman-exporter.fullname" .))) "" $hasToken | quote }}
metricsArePublic: {{ not (or $hasToken $guarded) }}
stateDirectory: {{ ternary (clean $directory) "" $hasStore | quote }}
hasStore: {{ or $hasStore $hasPodStore }}
privilegedLevel: {{ $privilegedLevel }}
{{- if $separate }}
webUser: "{{ $listener.user | int64 }}"
{{- end }}
openshift: {{ or (eq $openshift "true") (and (eq $openshift "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
priorityQuota: {{ and (not (empty $v.priorityClassName)) (or (eq $quota "true") (and (eq $quota "auto") $needsQuota)) }}
checkNodes: {{ or (eq $checkNodes "true") (and (eq $checkNodes "auto") $privilegedLevel .Release.IsInstall) }}
findLabels: {{ and (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") (or (eq $findLabels "true") (and (eq $findLabels "auto") $mayLook)) }}
{{- if $socket.enabled }}
socketDirectory: {{ $socket.directory | clean | quote }}
withdraw: {{ $socket.withdraw | join "," | default "none" }}
surge: {{ or (eq $surge "true") (and (eq $surge "auto") (ne $access "plugin") (not $v.hostNetwork)) }}
{{- end }}
usableCondition: {{ quote $usable }}
conditions: {{ eq (lower $usable) "none" | ternary (list "IntelGPUHealthy") (list "IntelGPUHealthy" $usable) | toJson }}
cleanUp: {{ $v.cleanUp.enabled }}
simulated: {{ $simulated }}
levelZero: {{ or (eq $levelZero "true") (and (ne $levelZero "false") (not $deviceless)) }}
access: {{ $access }}
kubelet: {{ $kubelet }}
podUsage: {{ $podUsage }}
showsUsage: {{ or $podUsage $simulatesUsage }}
logLinks: {{ and $podUsage $kubelet | ternary $v.kubelet.logLinks "" | quote }}
watchPods: {{ $watchPods }}
{{- /* The socket's clients are named by their processes, which a privileged pod could reach anyway. */}}
hostPID: {{ or $podUsage (and $socket.enabled (eq $access "privileged")) }}
root: {{ $root }}
capabilities: {{ toJson $capabilities }}
apiAccess: {{ or $watchPods $v.reportHealth.enabled }}
webConfig: {{ not (empty (or $v.tls.secretName $v.basicAuth.users)) }}
scheme: {{ empty $v.tls.secretName | ternary "http" "https" }}
serviceMonitor: {{ $serviceMonitor }}
monitorNamespace: {{ (first $monitors | default dict).namespace | default "" | quote }}
prometheusRule: {{ or (eq $rule "true") (and (eq $rule "auto") (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule")) }}
scrapeAnnotations: {{ $annotated }}
{{- end -}}

{{/* Values that would otherwise be ignored in silence. */}}
{{- define "sysman-exporter.refuseConflicts" -}}
{{- with .Values -}}
{{- $simulated := or .simulate.node .simulate.scenario -}}
{{- $socket := .healthSocket -}}
{{- if and .simulate.node .simulate.scenario -}}
{{- fail "set simulate.node or simulate.scenario, not both" -}}
{{- else if and (eq .gpuAccess "privileged") (ne .privileges "sysadmin") (not $simulated) -}}
{{- fail (printf "privileges=%s needs gpuAccess=plugin, dra or none: a privileged pod has every capability" .privileges) -}}
{{- else if and (eq .privileges "nonroot") (eq (toString .podUsage.enabled) "true") -}}
{{- fail "podUsage.enabled needs root: choose another tier than privileges=nonroot" -}}
{{- else if and .simulate.realPods (or (eq .privileges "nonroot") (not .kubelet.enabled)) -}}
{{- fail "simulate.realPods needs kubelet.enabled, and another tier than privileges=nonroot" -}}
{{- else if and $socket.enabled (eq .privileges "nonroot") -}}
{{- fail "healthSocket.enabled needs root: choose another tier than privileges=nonroot" -}}
{{- else if and $socket.enabled (eq (toString .state.enabled) "false") -}}
{{- fail "healthSocket.enabled needs state.enabled, or a restart would put a withdrawn GPU back in service" -}}
{{- else if and $socket.enabled (eq (toString $socket.surge) "true") (or .hostNetwork (and (eq .gpuAccess "plugin") (not $simulated))) -}}
{{- fail "healthSocket.surge needs room for two pods on a node, which gpuAccess=plugin and hostNetwork do not leave" -}}
{{- else if and .otlp.events (not .otlp.endpoint) -}}
{{- fail "otlp.events needs otlp.endpoint" -}}
{{- else if and .watchPods.labels (eq (toString .watchPods.enabled) "false") -}}
{{- fail "watchPods.labels needs watchPods.enabled, which is set to false" -}}
{{- else if and .billing.teamLabel (eq (toString .watchPods.enabled) "false") -}}
{{- fail "billing.teamLabel needs watchPods.enabled, which is set to false" -}}
{{- else if and .tls.clientCASecretName (not .tls.secretName) -}}
{{- fail "tls.clientCASecretName needs tls.secretName" -}}
{{- else if and (eq (toString .prometheus.monitor.enabled) "true") (not .service.enabled) -}}
{{- fail "prometheus.monitor.enabled needs service.enabled; prometheus.podMonitor.enabled does not" -}}
{{- else if and (not .serviceAccount.create) (not .serviceAccount.name) -}}
{{- fail "serviceAccount.create=false needs serviceAccount.name" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/*
Whether it is known that no node has the GPU label. Helm fails if it may not list the nodes, so an upgrade asks the
DaemonSet instead. Without a cluster, as in `helm template`, nothing is found.
*/}}
{{- define "sysman-exporter.lacksNodes" -}}
{{- $label := .Values.gpuNodeLabel -}}
{{- if (include "sysman-exporter.plan" . | fromYaml).checkNodes -}}
{{- $nodes := (lookup "v1" "Node" "" "").items -}}
{{- $lacks := not (empty $nodes) -}}
{{- range $nodes }}{{ if eq (dig "metadata" "labels" $label "" .) "true" }}{{ $lacks = false }}{{ end }}{{ end -}}
{{- $lacks -}}
{{- else if .Release.IsUpgrade -}}
{{- $daemons := lookup "apps/v1" "DaemonSet" (include "sysman-exporter.namespace" .) (include "sysman-exporter.fullname" .) -}}
{{- $selector := dig "spec" "template" "spec" "nodeSelector" dict $daemons -}}
{{- and (hasKey $selector $label) (empty (dig "status" "desiredNumberScheduled" 1 $daemons)) -}}
{{- end -}}
{{- end -}}
