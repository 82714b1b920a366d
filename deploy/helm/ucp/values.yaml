# Build it with deploy/Dockerfile, and push it where your cluster can pull.
image:
  repository: ucp
  tag: ""  # the chart's appVersion
# Such as [{name: registry}].
imagePullSecrets: []

replicas: 2

# A Secret with the keys `database` (a postgres:// URL) and `admin-token`.
existingSecret: ""
# Or have the chart make that Secret.
database: ""
adminToken: ""

# A kubernetes.io/tls Secret, whose certificate names the Service. Replacing it needs no restart.
tlsSecret: ""
# Serve plain HTTP instead, behind a mesh or an ingress that has TLS.
allowPlainHttp: false

# Serve /apis/api.ucp.dev/v1alpha3 through the cluster's API server, as Radius does. Needs tlsSecret.
apiService:
  enabled: false
  # PEM of the authority that signed tlsSecret.
  caBundle: ""
  # requestheader-client-ca-file and requestheader-allowed-names, from the ConfigMap
  # kube-system/extension-apiserver-authentication.
  frontProxyCa: ""
  # [] allows any name, as it does there.
  frontProxyNames: [front-proxy-client]

# A second port, in the Service NAME-providers, where callers with no token are the principal listener:providers.
providerListener:
  enabled: false
  port: 9001
  # Who may reach it, as the peers of a NetworkPolicy. By default, the pods of this namespace.
  from: [{podSelector: {}}]

# For more files, such as the authorities of the database, of providers or of an OIDC issuer. /etc/ucp is taken.
extraVolumes: []
extraVolumeMounts: []

# More settings, such as UCP_OIDC_ISSUER or OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 768Mi}
