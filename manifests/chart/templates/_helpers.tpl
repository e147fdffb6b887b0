{{/*
`meshctl install` renders this chart too, with meshctl/install/go_template.py, which has the functions that are used here.
Every value goes through toJson or toYaml, so that its text stays text and a large number keeps its digits.
*/}}

{{/*
Changes the map .base by the map .over, as Helm lays one values file over another. A component's values go through it, since
Helm keeps a null that removes no default, and Kubernetes would take that for an empty label or a limit of 0.
*/}}
{{- define "meshctl.overlay" }}
{{- $base := .base }}
{{- range $key, $value := .over }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $base $key }}
{{- else if kindIs "map" $value }}
{{- if not (kindIs "map" (get $base $key)) }}{{ $_ := set $base $key dict }}{{ end }}
{{- include "meshctl.overlay" (dict "base" (get $base $key) "over" $value) }}
{{- else }}
{{- $_ := set $base $key $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* A pod's metadata. The component's .values may change .labels and .annotations, but not .selector. */}}
{{- define "meshctl.podMetadata" -}}
{{- /* The webhook is never asked about these pods, so they can start while it is down. */}}
{{- $fixed := dict "app.kubernetes.io/part-of" "meshctl" "sidecar.istio.io/inject" "false" }}
{{- include "meshctl.overlay" (dict "base" $fixed "over" .selector) }}
{{- range $key, $_ := .values.podLabels }}
{{- if hasKey $fixed $key }}{{ fail (printf "podLabels cannot change the label %s" $key) }}{{ end }}
{{- end }}
{{- $metadata := dict "labels" $fixed }}
{{- include "meshctl.overlay" (dict "base" $fixed "over" .labels) }}
{{- include "meshctl.overlay" (dict "base" $fixed "over" .values.podLabels) }}
{{- range list .annotations .values.podAnnotations }}
{{- with . }}{{ include "meshctl.overlay" (dict "base" $metadata "over" (dict "annotations" .)) }}{{ end }}
{{- end }}
{{- toYaml $metadata }}
{{- end }}

{{/* What every pod's spec has: where the component's .values let it run, and how it pulls images. */}}
{{- define "meshctl.podSpec" -}}
{{- $values := .values }}
{{- $spec := dict "enableServiceLinks" false }}
{{- with .root.Values.imagePullSecrets }}{{ $_ := set $spec "imagePullSecrets" . }}{{ end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- with get $values $key }}{{ $_ := set $spec $key . }}{{ end }}
{{- end }}
{{- toYaml $spec }}
{{- end }}

{{/* The part of a pod's security context that the userId of a component's values decides. */}}
{{- define "meshctl.user" -}}
{{- with .userId -}}
runAsUser: {{ toJson . }}
runAsGroup: {{ toJson . }}
{{ end -}}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "meshctl.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The variables that every proxy has in Istio, which span tags may read. */}}
{{- define "meshctl.podFields" -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: INSTANCE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
- {name: SERVICE_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
{{- end }}

{{/* The field `replicas`, which is left out where an autoscaler sets it, or the two would undo each other's work. */}}
{{- define "meshctl.replicas" }}
{{- if not (or .autoscaling.enabled (kindIs "invalid" .replicas)) }}
  replicas: {{ toJson .replicas }}
{{- end }}
{{- end }}

{{/* The disruption budget and the autoscaler of the Deployment .name in .namespace, whose pods are named .app. */}}
{{- define "meshctl.scaling" }}
{{- $budget := .values.podDisruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ toJson .name }}
  namespace: {{ toJson .namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
spec:
  {{- $limits := omit $budget "enabled" }}
  {{- if and (hasKey $limits "minAvailable") (hasKey $limits "maxUnavailable") }}
  {{- fail (printf "the podDisruptionBudget of %s has both minAvailable and maxUnavailable" .name) }}
  {{- end }}
  {{- toYaml (default (dict "maxUnavailable" 1) $limits) | nindent 2 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ toJson .app }}}
{{- end }}
{{- $scaling := .values.autoscaling }}
{{- if $scaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ toJson .name }}
  namespace: {{ toJson .namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ toJson .name }}}
  minReplicas: {{ toJson $scaling.minReplicas }}
  maxReplicas: {{ toJson $scaling.maxReplicas }}
  {{- $targets := dict "cpu" $scaling.targetCPUUtilizationPercentage "memory" $scaling.targetMemoryUtilizationPercentage }}
  metrics:
    {{- range $resource, $percent := $targets }}
    {{- if $percent }}
    - type: Resource
      resource: {name: {{ $resource }}, target: {type: Utilization, averageUtilization: {{ toJson $percent }}}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{/* GKE admits pods of a system priority class outside kube-system only where a quota names that class. */}}
{{- define "meshctl.priorityQuota" }}
{{- if hasPrefix "system-" (default "" .values.priorityClassName) }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ .name }}
  namespace: {{ toJson .namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ toJson .values.priorityClassName }}]}
{{- end }}
{{- end }}
