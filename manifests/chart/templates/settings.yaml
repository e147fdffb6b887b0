{{- $mesh := dict }}
{{- include "meshctl.overlay" (dict "base" $mesh "over" .Values.meshConfig) }}
{{- if and (ne .Release.Namespace "istio-system") (not $mesh.rootNamespace) }}
{{- if .Values.besideIstio }}{{ fail "beside Istio, set meshConfig.rootNamespace to Istio's root namespace" }}{{ end }}
{{- $_ := set $mesh "rootNamespace" .Release.Namespace }}
{{- end }}
{{- $data := dict }}
{{- range $key, $settings := dict "mesh" $mesh "haproxy" .Values.providers.haproxy.settings "ovn" .Values.providers.ovn.settings }}
{{- with $settings }}{{ $_ := set $data $key (printf "%s\n" (toYaml .)) }}{{ end }}
{{- end }}
{{- with .Values.jwksRoots }}{{ $_ := set $data "jwks-roots.pem" . }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: meshctl
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/part-of: meshctl}
  # If it were deleted first, the control plane's last act would be to send every proxy the default settings.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- with $data }}
data: {{ toJson . }}
{{- end }}
