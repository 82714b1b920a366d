//! The OpenAPI document of one provider, from which a client with its types can be generated.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::arm::{ApiError, ResourceId};
use crate::schema::components::{Components, Form, reference};
use crate::sdk::registration::{ApiVersion, ResourceType};
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
use crate::server::model::routing::age_order;

const ERROR: &str = "UcpError";
const ERROR_RESPONSE: &str = "UcpErrorResponse";
const FIELDS: &str = "UcpFields";
const TAGS: &str = "UcpTags";

/// A provider, and each of its types with one API version.
pub struct Registration {
    provider: ResourceId,
    types: Vec<(Arc<Record>, Arc<Record>)>,
}

/// Where resources are listed, and what the IDs of the operations there end with.
struct Scope {
    path: String,
    suffix: &'static str,
    is_group: bool,
}

impl Registration {
    /// With a `version`, only the types that have it. With none, each type's default version, or its newest.
    pub fn of(catalog: &Catalog, id: &ResourceId, version: Option<&str>) -> Result<Self, ApiError> {
        let provider = catalog.record(Kind::Provider, id.key());
        let provider = provider.ok_or_else(|| ApiError::not_found(format!("The provider '{}'", id.name())))?;
        let with_version = |owner: &Arc<Record>| {
            let versions = || catalog.below(Kind::ApiVersion, owner.id.key(), "");
            let named = |name: &str| versions().find(|version| version.id.name().eq_ignore_ascii_case(name));
            let default = owner.properties::<ResourceType>()?.default_api_version.as_deref();
            let chosen = match version {
                Some(version) => named(version),
                None => {
                    default.and_then(named).or_else(|| versions().max_by_key(|version| age_order(version.id.name())))
                }
            };
            Some((owner.clone(), chosen?.clone()))
        };
        let types: Vec<_> = catalog.below(Kind::ResourceType, id.key(), "").filter_map(with_version).collect();
        if let Some(version) = version
            && types.is_empty()
        {
            return Err(ApiError::bad_request(format!("No type of {} has the API version '{version}'.", id.name())));
        }
        Ok(Self { provider: provider.id.clone(), types })
    }

    fn scopes(&self) -> Vec<Scope> {
        let plane = self.provider.plane();
        let scope = |path: &str, suffix, is_group| Scope { path: path.to_owned(), suffix, is_group };
        let mut scopes = vec![
            scope(plane.as_str(), "InPlane", false),
            scope(&format!("{plane}/resourcegroups/{{group}}"), "", true),
        ];
        if plane.name().eq_ignore_ascii_case("local") {
            let group = "/subscriptions/{subscription}/resourceGroups/{group}";
            scopes.push(scope("/subscriptions/{subscription}", "InSubscription", false));
            scopes.push(scope(group, "InSubscriptionGroup", true));
        }
        scopes
    }

    pub fn document(&self) -> Value {
        let mut components = Components::default();
        add_common_schemas(&mut components);
        let mut paths = Map::new();
        let mut tags = Vec::new();
        for (owner, version) in &self.types {
            let (Some(declared), Some(ApiVersion { schema, deprecated, .. })) =
                (owner.properties::<ResourceType>(), version.properties())
            else {
                continue;
            };
            let class = components.free_name(owner.id.name());
            add_type_schemas(&mut components, &class, &Value::Object(schema.clone()));
            tags.push(json!({"name": class, "description": declared.description.as_deref().unwrap_or_default()}));
            for scope in self.scopes() {
                let collection = format!("{}/providers/{}/{}", scope.path, self.provider.name(), owner.id.name());
                let operations =
                    Operations { class: &class, version: version.id.name(), is_deprecated: *deprecated, scope: &scope };
                paths.extend(operations.paths(&collection));
            }
        }
        let newest = self.types.iter().map(|(_, version)| version.id.name()).max();
        json!({
            "openapi": "3.1.0",
            "info": {"title": self.provider.name(), "version": newest.unwrap_or("none")},
            "security": [{"bearer": []}],
            "tags": tags,
            "paths": paths,
            "components": {
                "schemas": components.into_schemas(),
                "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            },
        })
    }
}

fn add_common_schemas(components: &mut Components) {
    let text = json!({"type": "string"});
    let details = json!({"type": "array", "items": reference(ERROR)});
    let fields = json!({"code": text, "message": text, "target": text, "details": details});
    components.insert(ERROR, json!({"type": "object", "properties": fields}));
    components.insert(ERROR_RESPONSE, json!({"type": "object", "properties": {"error": reference(ERROR)}}));
    components.insert(FIELDS, json!({"type": "object"}));
    components.insert(TAGS, json!({"type": "object", "additionalProperties": text}));
}

/// `Carts` is what is read and patched, `CartsInput` what a PUT takes, and `CartsPage` a list.
fn add_type_schemas(components: &mut Components, class: &str, schema: &Value) {
    let shown = components.add(&format!("{class}Properties"), schema, Form::Partial);
    let written = components.add(&format!("{class}InputProperties"), schema, Form::Whole);
    let text = json!({"type": "string"});
    let fixed = json!({"type": "string", "readOnly": true});
    let text_or_null = json!({"type": ["string", "null"]});
    let fields = json!({
        "id": fixed, "name": fixed, "type": fixed, "etag": fixed, "systemData": reference(FIELDS),
        "location": text_or_null, "tags": {"anyOf": [reference(TAGS), {"type": "null"}]}, "properties": shown,
    });
    components.insert(class, json!({"type": "object", "properties": fields}));
    let fields = json!({"location": text, "tags": reference(TAGS), "properties": written});
    components
        .insert(&format!("{class}Input"), json!({"type": "object", "required": ["properties"], "properties": fields}));
    let fields = json!({"value": {"type": "array", "items": reference(class)}, "nextLink": text_or_null});
    components.insert(&format!("{class}Page"), json!({"type": "object", "properties": fields}));
}

struct Operations<'a> {
    class: &'a str,
    version: &'a str,
    is_deprecated: bool,
    scope: &'a Scope,
}

fn content(schema: &str) -> Value {
    json!({"application/json": {"schema": reference(schema)}})
}

fn parameter(name: &str, place: &str, type_name: &str) -> Value {
    json!({"name": name, "in": place, "required": place == "path", "schema": {"type": type_name}})
}

impl Operations<'_> {
    fn paths(&self, collection: &str) -> Vec<(String, Value)> {
        let class = self.class;
        let paging = vec![parameter("$top", "query", "integer"), parameter("$skipToken", "query", "string")];
        let list = self.operation(collection, "list", paging, &[("200", &format!("{class}Page"))]);
        let mut paths = vec![(collection.to_owned(), json!({"get": list}))];
        if !self.scope.is_group {
            return paths;
        }
        let path = format!("{collection}/{{name}}");
        let resource = json!({
            "get": self.operation(&path, "get", Vec::new(), &[("200", class)]),
            "put": self.write(&path, "put", Some(&format!("{class}Input")), &[("200", class), ("201", class)]),
            "patch": self.write(&path, "patch", Some(class), &[("200", class)]),
            "delete": self.write(&path, "delete", None, &[]),
        });
        let action_path = format!("{path}/{{action}}");
        let action = json!({"post": self.write(&action_path, "invoke", Some(FIELDS), &[])});
        paths.extend([(path, resource), (action_path, action)]);
        paths
    }

    fn write(&self, path: &str, verb: &str, body: Option<&str>, replies: &[(&str, &str)]) -> Value {
        let mut confirmed = parameter("allowRemoval", "query", "array");
        confirmed["schema"]["items"] = json!({"type": "string"});
        let parameters =
            vec![parameter("dryRun", "query", "boolean"), confirmed, parameter("If-Match", "header", "string")];
        let mut operation = self.operation(path, verb, parameters, replies);
        if let Some(body) = body {
            operation["requestBody"] = json!({"required": body != FIELDS, "content": content(body)});
        }
        operation
    }

    /// `replies` are the statuses that have a body, with its schema.
    fn operation(&self, path: &str, verb: &str, more: Vec<Value>, replies: &[(&str, &str)]) -> Value {
        let variables = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = variables.map(|name| parameter(name, "path", "string")).collect();
        let version = json!({"type": "string", "default": self.version});
        parameters.push(json!({"name": "api-version", "in": "query", "required": true, "schema": version}));
        parameters.extend(more);
        let mut responses = json!({
            "2XX": {"description": "Success. While the work goes on, poll the Azure-AsyncOperation or Location header"},
            "default": {"description": "An error", "content": content(ERROR_RESPONSE)},
        });
        for (status, schema) in replies {
            responses[*status] = json!({"description": "Success", "content": content(schema)});
        }
        json!({
            "operationId": format!("{verb}{}{}", self.class, self.scope.suffix),
            "tags": [self.class],
            "deprecated": self.is_deprecated,
            "parameters": parameters,
            "responses": responses,
        })
    }
}
