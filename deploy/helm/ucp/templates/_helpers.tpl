{{- define "ucp.labels" -}}
app.kubernetes.io/name: ucp
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
