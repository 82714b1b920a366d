{{- if .Values.apiService.enabled }}
{{- $_ := required "apiService needs tlsSecret" .Values.tlsSecret }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-front-proxy
  labels: {{- include "ucp.labels" . | nindent 4 }}
data:
  front-proxy-ca.crt: {{ required "set apiService.frontProxyCa" .Values.apiService.frontProxyCa | quote }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha3.api.ucp.dev
  labels: {{- include "ucp.labels" . | nindent 4 }}
spec:
  group: api.ucp.dev
  version: v1alpha3
  groupPriorityMinimum: 1000
  versionPriority: 10
  caBundle: {{ required "set apiService.caBundle" .Values.apiService.caBundle | b64enc }}
  service: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}, port: 443}
{{- end }}
