description: >-
  Every route may also follow the path base /apis/api.ucp.dev/v1alpha3. Paths ignore letter case. Providers'
  resources may also stand directly in a plane, and have children and extensions.

# A body that has a `$ref` and more is merged with what it refers to. `name` replaces an operation's derived name.
endpoints:
  Alive: {summary: Whether the process runs, open: true}
  Ready: {summary: Whether to send it requests, open: true}
  Metrics: {summary: "Prometheus metrics, for a Reader of a whole plane"}
  OpenApi: {summary: This document}
  KubernetesOpenApi: {summary: "An empty document, v2 or v3, for Kubernetes API aggregation"}
  IssueTicket:
    summary: Get a ticket that signs a browser in as the caller, once
    response: {type: object, required: [ticket], properties: {ticket: {type: string}}}
  SignIn:
    summary: Trade a ticket for a token
    open: true
    request: {type: object, required: [ticket], properties: {ticket: {type: string}}}
    response: {type: object, required: [token, principal], properties: {token: {type: string}, principal: {type: string}}}
  SignOut: {summary: "End the caller's session, and the tickets and sessions that were made from it"}
  Login:
    summary: The OIDC issuer and client with which people sign in; 404 if there is none
    open: true
    response:
      type: object
      required: [issuer, audience, clientId, scopes, parameters]
      properties:
        issuer: {type: string}
        audience: {type: string}
        clientId: {type: string}
        scopes: {type: array, items: {type: string}}
        parameters: {type: array, items: {type: array, items: {type: string}}}
  WhoAmI:
    summary: The caller, with its groups and roles
    response:
      type: object
      required: [principal, groups, isAdmin, roles, moreRoles]
      properties:
        principal: {type: string}
        groups: {type: array, items: {type: string}}
        isAdmin: {type: boolean}
        expiresAt: {type: string, format: date-time}
        roles: {type: array, items: {type: object, properties: {role: {type: string}, scope: {type: string}, principal: {type: string}}}}
        moreRoles: {type: integer}
  Permissions:
    summary: Whether the caller's roles allow each action at a scope
    response:
      type: object
      required: [scope, allowed]
      properties: {scope: {type: string}, allowed: {type: object, additionalProperties: {type: boolean}}}
  DeleteGroup:
    summary: Delete an empty group; with cascade, all that it holds (202); with dryRun, only answer with a DeletionPreview
    request: {type: object, additionalProperties: false, properties: {allowRemoval: {type: array, items: {type: string}}, digest: {type: string}}}
  HoldLease:
    summary: Take or renew a lease, or give it up with 0 seconds; 409 while another holds it
    request: {type: object, required: [holder, seconds], properties: {holder: {type: string}, seconds: {type: integer, minimum: 0, maximum: 600}}}
  IssueToken:
    summary: Issue a token, which is shown only now
    request: {type: object, additionalProperties: false, properties: {expiresAt: {type: string, format: date-time}}}
    response: {type: object, required: [token, principal], properties: {token: {type: string}, principal: {type: string}}}
  Summaries:
    name: ListProviderSummaries
    summary: List providers with their types
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/Summary"}}}}
  Summary: {name: GetProviderSummary, summary: Read a provider with its types, response: {$ref: "#/components/schemas/Summary"}}
  ProviderOpenApi: {summary: "An OpenAPI document of a provider's types, made from their schemas", response: {$ref: "#/components/schemas/Fields"}}
  Icon: {summary: "A type's icon, as SVG"}
  Usage:
    name: ListApiVersionUsage
    summary: "A provider's API versions, and how much each is used"
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/VersionUsage"}}}}
  Misfits:
    name: ListMisfits
    summary: The built-in resources that this version would refuse if it had another schema
    request: {type: object, required: [schema], additionalProperties: false, properties: {schema: {$ref: "#/components/schemas/Fields"}}}
    response: {$ref: "#/components/schemas/Page", required: [unchecked], properties: {unchecked: {type: integer}, value: {items: {$ref: "#/components/schemas/Misfit"}}}}
  Sync: {name: SyncProvider, summary: Sweep a provider now (202)}
  ForgetProvider: {summary: Drop every row of a provider, response: {type: object, required: [forgotten], properties: {forgotten: {type: integer}}}}
  Resources:
    summary: List the inventory
    response: {$ref: "#/components/schemas/Page", required: [cursor], properties: {value: {items: {$ref: "#/components/schemas/Item"}}}}
  ResourceState:
    summary: "One resource's item, or null, and its operations"
    response:
      type: object
      required: [item, operations]
      properties:
        item: {anyOf: [{$ref: "#/components/schemas/Item"}, {type: "null"}]}
        operations: {type: array, items: {$ref: "#/components/schemas/OpenOperation"}}
  Refresh: {name: RefreshResource, summary: Requery one resource now, response: {type: object, required: [exists, item], properties: {exists: {type: boolean}, item: {anyOf: [{$ref: "#/components/schemas/Item"}, {type: "null"}]}}}}
  Forget: {name: ForgetResource, summary: Drop one row and those below it, response: {type: object, required: [forgotten], properties: {forgotten: {type: integer}}}}
  Counts:
    name: CountResources
    summary: Count the inventory
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/Count"}}}}
  Activity:
    name: ListActivity
    summary: "Changes of resources and records, newest first"
    response: {$ref: "#/components/schemas/Page", required: [cursor], properties: {value: {items: {$ref: "#/components/schemas/Activity"}}}}
  Changes:
    summary: "Read the change feed; a stream with Accept: text/event-stream"
    response: {$ref: "#/components/schemas/Page", required: [cursor], properties: {value: {items: {$ref: "#/components/schemas/Event"}}}}
  History:
    summary: "One resource's events, newest first"
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/Event"}}}}
  Violations:
    summary: List the existing resources that break a policy
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/Violation"}}}}
  References:
    summary: "What a resource uses, and what uses it; with no resourceId, all references of the scope"
    parameters: {resourceId: {required: false}}
    response: {anyOf: [{$ref: "#/components/schemas/Neighbours"}, {$ref: "#/components/schemas/Graph"}]}
  Operations:
    summary: List open and recently failed operations
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/OpenOperation"}}}}
  Revisions:
    summary: "A stack's revisions, newest first, without their content"
    response: {$ref: "#/components/schemas/Page", properties: {value: {items: {$ref: "#/components/schemas/Revision"}}}}
  Revision: {summary: Read one revision of a stack, response: {$ref: "#/components/schemas/Revision"}}
  AddRevision:
    summary: Add the next revision of a stack
    request: {$ref: "#/components/schemas/Revision"}
    response: {$ref: "#/components/schemas/Revision"}
  AzureCloud: {summary: "Where Azure's clients sign in", open: true}
  AzureDiscovery: {summary: Where the token endpoint is, open: true}
  AzureToken:
    summary: "Trade an API token for an access token, with a form of OAuth's client credentials"
    open: true
    response: {type: object, required: [access_token, token_type, expires_in]}
    error: {type: object, required: [error, error_description]}
  AzureProviders: {summary: "List providers in Azure's form", response: {$ref: "#/components/schemas/Page"}}
  AzureProvider: {summary: "Read a provider in Azure's form", response: {type: object, required: [namespace, resourceTypes]}}
  AzureRegister: {summary: Does nothing but read the provider, response: {type: object, required: [namespace, resourceTypes]}}
  AzureLocks: {summary: "List locks under Azure's name for them", response: {$ref: "#/components/schemas/Page"}}
  AzureLock: {summary: "Read a lock under Azure's name", response: {$ref: "#/components/schemas/Record"}}
  AzurePutLock:
    summary: "Create or replace a lock under Azure's name"
    request: {type: object, properties: {properties: {$ref: "#/components/schemas/Lock"}}}
    response: {$ref: "#/components/schemas/Record"}
  AzureDeleteLock: {summary: "Delete a lock under Azure's name"}
  AzureTags: {summary: Read the tags of a scope, response: {$ref: "#/components/schemas/ScopeTags"}}
  AzureDeleteTags: {summary: Delete all tags of a scope}
  AzureChangeTags:
    summary: Replace, merge or delete some tags of a scope
    request: {$ref: "#/components/schemas/ScopeTags"}
    response: {$ref: "#/components/schemas/ScopeTags"}
  Cancel: {name: CancelOperation, summary: Stop the deletion of a group}
  Status: {name: GetOperationStatus, summary: The status of a group deletion or sweep, response: {$ref: "#/components/schemas/OperationStatus"}}
  Result: {name: GetOperationResult, summary: "202 while it runs, then 204 or its error"}
  Relay: {summary: "Stands in for a provider's URL that would not route back to it"}

# Providers' resources, below a group and a type. Each provider's own document has their fields.
proxied:
  - {method: get, path: "", name: ListResourcesOfType, tag: Resources, summary: Forwarded to the provider, query: [api-version, $top, $skipToken], response: {$ref: "#/components/schemas/ResourcePage"}}
  - {method: get, path: "/{resource}", name: GetResource, tag: Resources, summary: Forwarded to the provider, query: [api-version], response: &resource {$ref: "#/components/schemas/Resource"}}
  - {method: put, path: "/{resource}", name: PutResource, tag: Resources, summary: &tracked "Recorded, forwarded to the provider, and settled in the inventory", query: &writing [api-version, allowRemoval, dryRun], request: *resource, response: *resource}
  - {method: patch, path: "/{resource}", name: PatchResource, tag: Resources, summary: *tracked, query: *writing, request: *resource, response: *resource}
  - {method: delete, path: "/{resource}", name: DeleteResource, tag: Resources, summary: *tracked, query: *writing}
  - {method: post, path: "/{resource}/{action}", name: InvokeAction, tag: Resources, summary: *tracked, query: *writing, request: {$ref: "#/components/schemas/Fields"}}

parameters:
  api-version: {required: true, schema: {type: string}}
  $top: {description: "Page size: 100 by default, at most 1000", schema: {type: integer, minimum: 1}}
  groups: {description: From nextLink, schema: {type: boolean}}
  $skipToken: {description: From nextLink, schema: {type: string}}
  $filter: {schema: {type: string}, example: "tagName eq 'env' and tagValue eq 'prod'"}
  $expand: {description: "For Azure's clients; it names fields that the reply has anyway", schema: {type: string}}
  $orderby: {schema: {enum: [changedTime desc, changedTime asc]}}
  by: {description: "type (the default), state, location, group or tag:NAME", schema: {type: string}}
  since: {schema: {type: string, format: date-time}}
  until: {schema: {type: string, format: date-time}}
  principal: {schema: {type: string}, example: "token:ci"}
  type: {schema: {type: string}, example: Acme.Shop/carts}
  change: {schema: {enum: [created, updated, deleted]}}
  id: {description: One resource or record, schema: {type: string}}
  after: {description: "A page's cursor, or an event's id; without it, the feed starts now", schema: {type: string}}
  resourceId: {required: true, schema: {type: string}}
  allowRemoval: {description: The ID of a stateful resource or type that may be destroyed or weakened, schema: {type: array, items: {type: string}}}
  scope: {required: true, schema: {type: string}}
  action: {required: true, description: "read, write, delete or NAME/action, alone or after a type", schema: {type: array, items: {type: string}}}
  dangling: {description: Only the references from elsewhere to the resource and those below it, schema: {type: boolean}}
  cascade: {schema: {type: boolean}}
  dryRun: {schema: {type: boolean}}
  force: {description: Remove rows however many the provider no longer has, schema: {type: boolean}}
  createGroups: {description: Create the groups of resources that have none, schema: {type: boolean}}
  version: {description: "An API version; by default, each type's default or newest", schema: {type: string}}
  includeIcons: {schema: {type: boolean}}

schemas:
  Text: &text {type: string}
  Texts: &texts {type: array, items: *text}
  Time: &time {type: string, format: date-time}
  Tags: &tags {type: object, additionalProperties: *text}
  Error:
    type: object
    required: [code, message]
    properties: {code: *text, message: *text, target: *text, details: {type: array, items: {$ref: "#/components/schemas/Error"}}}
  ErrorResponse: {type: object, required: [error], properties: {error: {$ref: "#/components/schemas/Error"}}}
  Page: {type: object, required: [value], properties: {value: {type: array, items: {}}, nextLink: *text, cursor: *text}}
  Fields: {type: object}
  Resource:
    type: object
    properties:
      {id: *text, name: *text, type: *text, location: {type: [string, "null"]}, tags: {type: [object, "null"], additionalProperties: *text}, etag: *text, properties: {$ref: "#/components/schemas/Fields"}}
  ResourcePage:
    type: object
    properties: {value: {type: array, items: {$ref: "#/components/schemas/Resource"}}, nextLink: {type: [string, "null"]}}
  Item:
    type: object
    required: [id, name, type, location, tags, provisioningState, createdTime, changedTime]
    additionalProperties: false
    properties:
      {id: *text, name: *text, type: *text, location: {type: [string, "null"]}, tags: *tags, provisioningState: *text, createdTime: *time, changedTime: *time, truncated: {type: boolean}, staple: *text}
  Event:
    type: object
    required: [specversion, id, source, type, subject, time, principal, correlationid, data]
    properties:
      specversion: *text
      id: *text
      source: *text
      subject: *text
      principal: *text
      correlationid: *text
      type: &change {enum: [ucp.resource.created, ucp.resource.updated, ucp.resource.deleted]}
      time: *time
      data: {$ref: "#/components/schemas/Item"}
  Count: {type: object, required: [key, count], properties: {key: {type: [string, "null"]}, count: {type: integer}}}
  Activity:
    type: object
    required: [time, principal, change, id, type, correlationId, before, after]
    properties:
      {time: *time, principal: *text, change: {enum: [created, updated, deleted]}, id: *text, type: *text, correlationId: *text, before: {type: [object, "null"]}, after: {type: [object, "null"]}}
  OpenOperation:
    type: object
    required: [name, resourceId, kind, status, principal, startTime, ageSeconds, attempts, nextAttemptTime, lastError]
    properties:
      name: *text
      resourceId: *text
      principal: *text
      startTime: *time
      ageSeconds: {type: integer}
      attempts: {type: integer}
      nextAttemptTime: {type: [string, "null"], format: date-time}
      lastError: {anyOf: [{$ref: "#/components/schemas/Error"}, {type: "null"}]}
      kind: {enum: [Put, Patch, Delete, Action, Refresh, GroupDeletion, Sweep]}
      status: {enum: [Forwarding, Running, Confirming, Unknown, Failed]}
      isOutdated: {type: boolean}
  OperationStatus:
    type: object
    required: [name, status]
    properties:
      {name: *text, status: {enum: [InProgress, Succeeded, Failed, Canceled]}, startTime: *time, endTime: *time, percentComplete: {type: number}, error: {$ref: "#/components/schemas/Error"}}
  DeletionPreview:
    type: object
    required: [count, resources, undeclaredTypes, blockers]
    properties: {count: {type: integer}, resources: *texts, records: *texts, unnamedRecords: {type: integer}, dangling: {$ref: "#/components/schemas/Graph"}, digest: *text, undeclaredTypes: *texts, blockers: {type: array, items: {$ref: "#/components/schemas/Error"}}}
  Summary:
    type: object
    required: [name, locations, resourceTypes, health, lastSweep]
    properties:
      resourceTypes: {type: object, additionalProperties: {$ref: "#/components/schemas/ResourceType"}}
      locations:
        type: object
        additionalProperties:
          type: object
          properties: {servedBy: *text, address: *text, addresses: *texts, instances: {type: array, items: {$ref: "#/components/schemas/Instance"}}}
  VersionUsage:
    type: object
    required: [resourceType, name, resources]
    properties:
      resourceType: *text
      name: *text
      deprecatedSince: *time
      sunset: *time
      resources: {type: integer}
      requests: {type: object, properties: {count: {type: integer}, lastTime: *time, principals: {type: object, additionalProperties: *time}}}
  Misfit: {type: object, required: [id, apiVersion, error], properties: {id: *text, apiVersion: *text, error: {$ref: "#/components/schemas/Error"}}}
  Instance:
    type: object
    required: [status, callsInFlight]
    properties: {address: *text, status: {enum: [Unknown, Healthy, Failing]}, callsInFlight: {type: integer}, failingSince: *time, error: {$ref: "#/components/schemas/Error"}}
  Record:
    type: object
    properties:
      id: {type: string, readOnly: true}
      name: {type: string, readOnly: true}
      type: {type: string, readOnly: true}
      systemData: {type: object, readOnly: true}
      location: *text
      tags: *tags
  Plane: {type: object, properties: {resourceProviders: *tags, url: *text, token: {type: string, writeOnly: true}}}
  ScopeTags:
    type: object
    required: [properties]
    properties: {operation: {enum: [Merge, Replace, Delete]}, properties: {type: object, properties: {tags: *tags}}}
  Subscription: {type: object}
  Group: {type: object, properties: {provisioningState: {enum: [Succeeded, Deleting], readOnly: true}}}
  Provider: {type: object}
  ResourceType:
    type: object
    properties:
      capabilities: {type: array, items: {const: ManualResourceProvisioning}}
      defaultApiVersion: *text
      description: *text
      icon: *text
      iconHash: {type: string, readOnly: true}
      tracked: {type: boolean}
      stateful: {type: boolean}
      replacedIf: *texts
      childTypes: *texts
      completedByOperator: {type: boolean}
      dryRun: {type: boolean}
      protectWhileUsed: {type: boolean}
      validate: {type: boolean}
  ApiVersion:
    type: object
    properties:
      schema: {type: object}
      deprecated: {type: boolean}
      deprecationWarning: {type: string, maxLength: 256}
      sunset: {type: string, description: A date or a time}
      deprecatedSince: {type: string, format: date-time, readOnly: true}
  Location:
    type: object
    properties:
      address: *text
      addresses: {type: array, items: *text, minItems: 1, maxItems: 32}
      token: {type: string, writeOnly: true}
      servedBy: {enum: [Address, DefaultProvider, BuiltIn], readOnly: true}
      resourceTypes: {type: object, additionalProperties: {type: object, properties: {apiVersions: {type: object, additionalProperties: {type: object}}}}}
  Staple: {type: object, required: [resourceId, apiVersion], properties: {resourceId: *text, apiVersion: *text, deleteWithGroup: {type: boolean}, binds: {type: boolean, readOnly: true}}}
  Lock: {type: object, required: [level], properties: {level: {enum: [CanNotDelete, ReadOnly]}, notes: *text}}
  Neighbours:
    type: object
    required: [uses, usedBy, hidden]
    properties: {uses: *texts, usedBy: *texts, missing: *texts, hidden: {type: integer}, truncated: {type: boolean}, nextLink: *text}
  Graph:
    type: object
    required: [value, hidden]
    properties:
      value: {type: array, items: {type: object, required: [user, used], properties: {user: *text, used: *text, missing: {type: boolean}}}}
      hidden: {type: integer}
      truncated: {type: boolean}
      nextLink: *text
  Policy:
    type: object
    required: [rule]
    properties: {rule: *text, message: *text, effect: {enum: [Deny, Audit]}, resourceTypes: *texts}
  Violation:
    description: An item of the inventory, with these fields added
    type: object
    required: [id, name, type, checked, reason]
    properties: {id: *text, name: *text, type: *text, checked: {type: boolean}, reason: *text}
  Quota:
    type: object
    required: [limit]
    properties: {limit: {type: integer, minimum: 0}, resourceTypes: *texts, used: {type: integer, readOnly: true}}
  Role: {type: object, required: [actions], properties: {actions: *texts, notActions: *texts, description: *text}}
  Assignment: {type: object, required: [principal, role], properties: {principal: *text, role: *text}}
  Token: {type: object, properties: {expiresAt: *time}}
  Webhook:
    type: object
    required: [url]
    properties:
      url: *text
      secret: {type: string, writeOnly: true}
      scope: *text
      resourceTypes: *texts
      eventTypes: {type: array, items: *change}
      privateNetworks: {type: boolean, readOnly: true}
      status: {type: object, readOnly: true}
  Stack:
    type: object
    properties:
      members: {type: array, items: {type: object, required: [key, id, apiVersion]}}
      source: *text
      digest: *text
      generation: {type: integer, minimum: 0}
      status: {enum: [New, Running, Succeeded, Failed]}
      packedFields: *text
  Revision:
    type: object
    properties:
      number: {type: integer, readOnly: true}
      status: {enum: [New, Running, Succeeded, Failed]}
      source: *text
      digest: *text
      description: *text
      createdAt: {type: string, format: date-time, readOnly: true}
      createdBy: {type: string, readOnly: true}
      isByOwner: {type: boolean, readOnly: true}
      isByCaller: {type: boolean, readOnly: true}
      content: {description: "What was deployed: an object, or its JSON as zstd in base64 if it is large"}
