name: shop
version: 1.0.0
description: A site and its database

valuesSchema:
  type: object
  additionalProperties: false
  properties:
    engine: {type: string, default: postgres}
    size: {type: integer, minimum: 1, default: 10}
    password: {type: string, default: change-me, writeOnly: true}

resources:
  db:
    type: Acme.Apps/databases
    name: orders
    properties: {engine: "${values.engine}", size: "${values.size}", password: "${values.password}"}
  web:
    type: Acme.Apps/sites
    name: shop
    properties: {database: "${resources.db.properties.host}"}

components:
  admin:
    description: A site for the staff
    resources:
      staff: {type: Acme.Apps/sites, dependsOn: [web]}

outputs:
  connect: "${values.engine}://${resources.db.properties.host}/${resources.db.name}"
