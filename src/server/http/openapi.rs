//! The OpenAPI document: the table of routes, with what `openapi.yaml` says about each endpoint.

use serde_json::{Map, Value, json};

use super::routes::{Endpoint, GROUP, PLANE, ROUTES, SUBSCRIPTION, SUBSCRIPTION_GROUP};
use crate::arm::ApiError;
use crate::server::model::record::Kind;

const RESOURCE: &str = "/providers/{namespace}/{type}/{resource}";

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// The schema of a record of this kind, in a request or a response.
fn record(kind: Kind) -> Value {
    json!({"allOf": [reference("Record"), {"properties": {"properties": reference(&format!("{kind:?}"))}}]})
}

fn describe(endpoint: Endpoint, method: &str, described: &Value) -> Value {
    let named = |kind: Kind| kind.resource_type().rsplit('/').next().unwrap_or_default();
    let page = |item| json!({"allOf": [reference("Page"), {"properties": {"value": {"items": item}}}]});
    let mut description = match endpoint {
        Endpoint::List(kind) => {
            json!({"summary": format!("List {}", named(kind)), "response": page(record(kind))})
        }
        Endpoint::Get(kind) => json!({"summary": format!("Read one of {}", named(kind)), "response": record(kind)}),
        Endpoint::Delete(kind) => json!({"summary": format!("Delete one of {}; 204 if it was absent", named(kind))}),
        Endpoint::Put(kind) if method == "patch" => {
            json!({"summary": "Replace the tags", "request": reference("Record"), "response": record(kind)})
        }
        Endpoint::Put(kind) => {
            json!({"summary": format!("Create or replace one of {}", named(kind)), "request": record(kind), "response": record(kind)})
        }
        other => described[format!("{other:?}")].clone(),
    };
    description["query"] = json!(endpoint.parameters());
    description
}

fn operation(template: &str, description: &Value, parameters: &Value) -> Value {
    let content = |schema: &Value| json!({"application/json": {"schema": schema}});
    let in_path = template.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}}),
    );
    let in_query = description["query"].as_array().into_iter().flatten().filter_map(Value::as_str).map(|name| {
        let mut parameter = json!({"name": name, "in": "query"});
        json_patch::merge(&mut parameter, &parameters[name]);
        if let Some(own) = description["parameters"].get(name) {
            json_patch::merge(&mut parameter, own);
        }
        parameter
    });
    let mut operation = json!({
        "summary": description["summary"],
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": {"2XX": {"description": "Success"}, "default": {"description": "An error", "content": content(&reference("ErrorResponse"))}},
    });
    if let Some(schema) = description.get("response") {
        operation["responses"]["2XX"]["content"] = content(schema);
    }
    if let Some(schema) = description.get("error") {
        operation["responses"]["default"]["content"] = content(schema);
    }
    if let Some(schema) = description.get("request") {
        operation["requestBody"] = json!({"content": content(schema)});
    }
    if description["open"] == true {
        operation["security"] = json!([]);
    }
    operation
}

pub fn document() -> Result<Value, ApiError> {
    let source: Value = crate::sdk::files::parse_all(include_str!("openapi.yaml"))
        .map_err(ApiError::internal)?
        .pop()
        .unwrap_or_default();
    let (endpoints, mut paths) = (&source["endpoints"], Map::new());
    let mut add = |template: String, method: &str, description: &Value| {
        let operation = operation(&template, description, &source["parameters"]);
        paths.entry(template).or_insert_with(|| json!({}))[method] = operation;
    };
    for route in ROUTES.iter() {
        let method = route.method.as_str().to_lowercase();
        let resources = [GROUP, SUBSCRIPTION_GROUP].map(|group| [group, RESOURCE].concat());
        for scope in [PLANE, GROUP, SUBSCRIPTION, SUBSCRIPTION_GROUP, &resources[0], &resources[1]] {
            if route.needs_subscription() && !scope.starts_with(SUBSCRIPTION) {
                continue;
            }
            add(route.template.replace("{scope}", scope), &method, &describe(route.endpoint, &method, endpoints));
        }
    }
    for group in [GROUP, SUBSCRIPTION_GROUP] {
        add(format!("{group}/providers/{{namespace}}/{{type}}"), "get", &endpoints["ProxiedRead"]);
        add(format!("{group}{RESOURCE}"), "get", &endpoints["ProxiedRead"]);
        for method in ["put", "patch", "delete"] {
            add(format!("{group}{RESOURCE}"), method, &endpoints["ProxiedWrite"]);
        }
        add(format!("{group}{RESOURCE}/{{action}}"), "post", &endpoints["ProxiedWrite"]);
    }
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "ucp", "version": env!("CARGO_PKG_VERSION"), "description": source["description"]},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": source["schemas"], "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }))
}
