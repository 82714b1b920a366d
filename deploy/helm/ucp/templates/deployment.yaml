{{- if not (or .Values.tlsSecret .Values.allowPlainHttp) }}
{{- fail "set tlsSecret, or allowPlainHttp=true" }}
{{- end }}
{{- $secret := .Values.existingSecret | default .Release.Name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ucp.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "ucp.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ucp.labels" . | nindent 8 }}
      annotations:
        checksum/secret: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      # A Service named ucp would otherwise add UCP_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "ucp.labels" . | nindent 14 }}
      containers:
        - name: ucp
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [serve]
          ports:
            - {name: api, containerPort: 9000}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.providerListener.enabled }}
            - {name: providers, containerPort: {{ .Values.providerListener.port }}}
            {{- end }}
          env:
            - {name: UCP_LISTEN, value: "0.0.0.0:9000"}
            {{- if .Values.providerListener.enabled }}
            - {name: UCP_PROVIDER_LISTEN, value: "0.0.0.0:{{ .Values.providerListener.port }}"}
            {{- end }}
            - {name: UCP_METRICS_LISTEN, value: "0.0.0.0:9090"}
            - {name: UCP_SHUTDOWN_DELAY, value: 5s}
            - name: UCP_DATABASE
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: database}}
            - name: UCP_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: admin-token}}
            {{- if .Values.tlsSecret }}
            - {name: UCP_TLS_CERT, value: /etc/ucp/tls.crt}
            - {name: UCP_TLS_KEY, value: /etc/ucp/tls.key}
            {{- else }}
            - {name: UCP_ALLOW_PLAIN_HTTP, value: "true"}
            {{- end }}
            {{- if .Values.apiService.enabled }}
            - {name: UCP_FRONT_PROXY_CA, value: /etc/ucp/front-proxy-ca.crt}
            - {name: UCP_FRONT_PROXY_NAMES, value: {{ join "," .Values.apiService.frontProxyNames | quote }}}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name | quote }}, value: {{ kindIs "float64" $value | ternary (toJson $value) (toString $value) | quote }}}
            {{- end }}
          # Longer than the two minutes for which the server waits for its database.
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 1, failureThreshold: 180}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/ucp, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.tlsSecret }}
        - name: tls
          projected:
            sources:
              - secret: {name: {{ .Values.tlsSecret | quote }}}
              {{- if .Values.apiService.enabled }}
              - configMap: {name: {{ .Release.Name }}-front-proxy}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
