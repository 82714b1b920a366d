{{- if .Values.providerListener.enabled }}
{{- if not .Values.providerListener.from }}
{{- fail "set providerListener.from: an empty list would let everyone in" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-providers
  labels: {{- include "ucp.labels" . | nindent 4 }}
spec:
  selector: {{- include "ucp.labels" . | nindent 4 }}
  ports:
    - {name: providers, port: {{ .Values.providerListener.port }}, targetPort: providers}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ucp.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ucp.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}, {port: metrics}]
    - ports: [{port: providers}]
      from: {{- toYaml .Values.providerListener.from | nindent 8 }}
{{- end }}
