namespace: Acme.Apps
types:
  databases:
    stateful: true
    replacedIf: [properties.engine]
    apiVersions:
      "2025-01-01":
        schema:
          properties:
            engine: {type: string}
            size: {type: integer}
            host: {type: string, default: db.internal}
            password: {type: string, writeOnly: true}
  sites:
    stateful: false
    apiVersions:
      "2025-01-01":
        schema: {}
