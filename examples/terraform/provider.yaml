namespace: Acme.Infra
listen: 127.0.0.1:0
binary: tofu
dataDir: state
principals:
  table: {admins: "role:1", readers: "role:2"}
types:
  buckets:
    module: bucket
    apiVersion: "2025-01-01"
    stateful: true
    owners: $.properties.owners
    variables:
      name: $.name
      region: $.properties.region
      rules: $.properties.rules
