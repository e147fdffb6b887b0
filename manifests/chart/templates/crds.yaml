{{- if .Values.crds }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
