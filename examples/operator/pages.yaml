namespace: Acme.Web
types:
  pages:
    description: A page of text, published as a file
    stateful: false
    completedByOperator: true
    apiVersions:
      "2025-01-01":
        schema:
          type: object
          required: [text]
          additionalProperties: false
          properties:
            text: {type: string, maxLength: 10000}
            copies: {type: integer, minimum: 1, maximum: 100, default: 1}
            status:
              type: object
              properties:
                path: {type: string}
                bytes: {type: integer}
