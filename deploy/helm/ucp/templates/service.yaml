apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ucp.labels" . | nindent 4 }}
spec:
  selector: {{- include "ucp.labels" . | nindent 4 }}
  ports:
    - {name: api, port: {{ if .Values.tlsSecret }}443{{ else }}80{{ end }}, targetPort: api}
