{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ucp.labels" . | nindent 4 }}
stringData:
  database: {{ required "set existingSecret, or database and adminToken" .Values.database | quote }}
  admin-token: {{ required "set existingSecret, or database and adminToken" .Values.adminToken | quote }}
{{- end }}
