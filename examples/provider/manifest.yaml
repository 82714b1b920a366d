namespace: Acme.Shop
location:
  global: http://127.0.0.1:9100
types:
  carts:
    description: Made at once
    stateful: false
    apiVersions:
      "2025-01-01":
        schema: {type: object}
  orders:
    description: Made by an operation that takes a while
    stateful: false
    apiVersions:
      "2025-01-01":
        schema: {type: object}
