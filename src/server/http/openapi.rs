//! The OpenAPI document: the table of routes, with what `openapi.yaml` says about each endpoint.

mod names;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::routes::{Endpoint, GROUP, PLANE, ROUTES, SUBSCRIPTION, SUBSCRIPTION_GROUP};
use crate::arm::ApiError;
use crate::schema::components::reference;
use crate::server::model::record::Kind;

const RESOURCE: &str = "/providers/{namespace}/{type}/{resource}";

/// A schema that adds to the one that it refers to, as one whole. Generators lose what stands beside a `$ref`.
fn flattened(schema: &Value, schemas: &Value) -> Value {
    let mut additions = schema.clone();
    let target = additions.as_object_mut().and_then(|keywords| keywords.remove("$ref")).unwrap_or_default();
    let Some(base) = target.as_str().and_then(|target| target.rsplit('/').next()) else { return additions };
    let mut whole = schemas[base].clone();
    let required = [&whole, &additions].map(|part| part["required"].as_array().cloned().unwrap_or_default()).concat();
    json_patch::merge(&mut whole, &additions);
    if !required.is_empty() {
        whole["required"] = required.into();
    }
    whole
}

/// Moves the bodies of an operation among the named `schemas`, so that a client has one class for all scopes.
fn name_bodies(description: &mut Value, schemas: &mut Value) {
    let action = description["name"].as_str().unwrap_or_default().to_owned();
    for (part, suffix) in [("request", "Request"), ("response", "Response"), ("error", "Error")] {
        let Some(Value::Object(keywords)) = description.get(part) else { continue };
        let is_named = keywords.len() == 1 && keywords.contains_key("$ref");
        if !is_named {
            let name = format!("{action}{suffix}");
            schemas[&name] = flattened(&description[part], schemas);
            description[part] = reference(&name);
        }
    }
}

fn describe(endpoint: Endpoint, method: &str, described: &Value, schemas: &mut Value) -> Value {
    let named = |kind: Kind| kind.resource_type().rsplit('/').next().unwrap_or_default();
    let extended = |base, properties| json!({"$ref": reference(base)["$ref"], "properties": properties});
    let page = |item| extended("Page", json!({"value": {"items": item}}));
    let mut record = |kind: Kind| {
        let record = extended("Record", json!({"properties": reference(&format!("{kind:?}"))}));
        schemas[names::record(kind)] = flattened(&record, schemas);
        reference(&names::record(kind))
    };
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
    description["name"] = names::action(endpoint, method, &description).into();
    description["tag"] = names::tag(endpoint).into();
    name_bodies(&mut description, schemas);
    description
}

fn operation(template: &str, method: &str, description: &Value, parameters: &Value) -> Value {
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
    let is_conditional = matches!(method, "put" | "patch" | "delete");
    let in_header = is_conditional.then(|| json!({"name": "If-Match", "in": "header", "schema": {"type": "string"}}));
    let mut operation = json!({
        "summary": description["summary"],
        "tags": [description["tag"]],
        "parameters": in_path.chain(in_query).chain(in_header).collect::<Vec<_>>(),
        "responses": {"2XX": {"description": "Success"}, "default": {"description": "An error", "content": content(&reference("ErrorResponse"))}},
    });
    // Other successes, such as 202 and 204, have no body, and a generated client must not try to read one.
    if let Some(schema) = description.get("response") {
        operation["responses"]["200"] = json!({"description": "Success", "content": content(schema)});
        if matches!(method, "put" | "post") {
            operation["responses"]["201"] = json!({"description": "Created", "content": content(schema)});
        }
    }
    if let Some(schema) = description.get("error") {
        operation["responses"]["default"]["content"] = content(schema);
    }
    if let Some(schema) = description.get("request") {
        operation["requestBody"] = json!({"required": matches!(method, "put" | "patch"), "content": content(schema)});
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
    let mut schemas = source["schemas"].clone();
    let mut uses = HashMap::<String, usize>::new();
    let mut add = |template: String, method: &str, description: &Value| {
        if paths.get(&template).is_some_and(|methods: &Value| methods.get(method).is_some()) {
            return;
        }
        let mut operation = operation(&template, method, description, &source["parameters"]);
        let id = names::operation_id(description["name"].as_str().unwrap_or_default(), &template);
        // One endpoint may have two paths in a scope.
        let count = uses.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1);
        operation["operationId"] = if *count == 1 { id } else { format!("{id}{count}") }.into();
        paths.entry(template).or_insert_with(|| json!({}))[method] = operation;
    };
    for route in ROUTES.iter() {
        let method = route.method.as_str().to_lowercase();
        let description = describe(route.endpoint, &method, endpoints, &mut schemas);
        let resources = [GROUP, SUBSCRIPTION_GROUP].map(|group| [group, RESOURCE].concat());
        for scope in [PLANE, GROUP, SUBSCRIPTION, SUBSCRIPTION_GROUP, &resources[0], &resources[1]] {
            if route.needs_subscription() && !scope.starts_with(SUBSCRIPTION) {
                continue;
            }
            add(route.template.replace("{scope}", scope), &method, &description);
        }
    }
    for group in [GROUP, SUBSCRIPTION_GROUP] {
        for proxied in source["proxied"].as_array().into_iter().flatten() {
            let [method, path] = ["method", "path"].map(|part| proxied[part].as_str().unwrap_or_default());
            add(format!("{group}/providers/{{namespace}}/{{type}}{path}"), method, proxied);
        }
    }
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "ucp", "version": env!("CARGO_PKG_VERSION"), "description": source["description"]},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }))
}
