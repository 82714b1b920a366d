//! From the schema of a custom resource to that of a resource's `properties`.

use serde_json::{Map, Value, json};

use super::keywords::{INT_OR_STRING, PRESERVE, open_object};
use crate::schema::{OBJECT, VALIDATIONS, WRITABLE_STATUS, each_subschema};

const OBJECT_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];
/// JSON Schema's formats that mean nothing to Kubernetes.
const IGNORED_FORMATS: [&str; 10] = [
    "idn-email",
    "idn-hostname",
    "iri",
    "iri-reference",
    "json-pointer",
    "regex",
    "relative-json-pointer",
    "time",
    "uri-reference",
    "uri-template",
];

pub fn from_kubernetes(root: &Value, api_version: &str, kind: &str) -> Value {
    let mut schema = match root["properties"]["spec"].as_object() {
        Some(spec) => spec.clone(),
        None => without_object_fields(root),
    };
    let has_own_status = root["properties"]["spec"]["properties"].get("status").is_some();
    let status = root["properties"].get("status").filter(|status| **status != open_object());
    if has_own_status {
        schema.insert(WRITABLE_STATUS.into(), true.into());
    } else if let Some(status) = status
        && let Value::Object(fields) = schema.entry("properties").or_insert(json!({}))
    {
        fields.insert("status".into(), status.clone());
    }
    let mut schema = Value::Object(schema);
    close(&mut schema);
    each_subschema(&mut schema, &mut translate);
    let mut rules = root[VALIDATIONS].as_array().cloned().unwrap_or_default();
    rules.extend(name_rules(&root["properties"]["metadata"]["properties"]["name"]));
    if !rules.is_empty() {
        schema[OBJECT] = json!({"apiVersion": api_version, "kind": kind, VALIDATIONS: rules});
    }
    schema
}

/// For a custom resource that has its fields at the top, and no `spec`.
fn without_object_fields(root: &Value) -> Map<String, Value> {
    let mut schema = root.as_object().cloned().unwrap_or_default();
    schema.remove(VALIDATIONS);
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.retain(|name, _| !OBJECT_FIELDS.contains(&name.as_str()));
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !OBJECT_FIELDS.iter().any(|field| name == field));
    }
    schema
}

/// Kubernetes knows only the fields that are declared, where JSON Schema allows any others.
fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(close),
            ("items" | "additionalProperties", inner) => close(inner),
            _ => {}
        }
    }
    if keywords.get("x-kubernetes-embedded-resource") == Some(&Value::Bool(true)) {
        declare_object_fields(keywords);
    }
    let is_open = keywords.remove(PRESERVE) == Some(Value::Bool(true));
    if !is_open && keywords.get("type").is_some_and(|name| name == "object") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
}

/// An embedded resource has these, declared or not.
fn declare_object_fields(keywords: &mut Map<String, Value>) {
    if let Value::Object(fields) = keywords.entry("properties").or_insert(json!({})) {
        fields.entry("apiVersion").or_insert(json!({"type": "string"}));
        fields.entry("kind").or_insert(json!({"type": "string"}));
        if let Value::Object(metadata) = fields.entry("metadata").or_insert(json!({"type": "object"})) {
            metadata.remove("additionalProperties");
        }
    }
    if let Value::Array(required) = keywords.entry("required").or_insert(json!([])) {
        required.retain(|name| name != "apiVersion" && name != "kind");
        required.extend([json!("apiVersion"), json!("kind")]);
    }
}

fn translate(keywords: &mut Map<String, Value>) {
    if keywords.remove(INT_OR_STRING) == Some(Value::Bool(true)) {
        keywords.insert("type".into(), json!(["integer", "string"]));
        if keywords.get("anyOf") == Some(&json!([{"type": "integer"}, {"type": "string"}])) {
            keywords.remove("anyOf");
        }
    }
    match keywords.get("format").and_then(Value::as_str) {
        Some("uri") => keywords.insert("format".into(), "request-uri".into()),
        Some(format) if IGNORED_FORMATS.contains(&format) => keywords.remove("format"),
        _ => None,
    };
    // Generators repeat these, which Kubernetes takes and JSON Schema does not.
    for keyword in ["required", "enum"] {
        if let Some(Value::Array(items)) = keywords.get_mut(keyword) {
            let mut seen = std::collections::HashSet::new();
            items.retain(|item| seen.insert(item.to_string()));
        }
    }
}

/// What the schema of `metadata.name` asks for, as rules.
fn name_rules(name: &Value) -> Vec<Value> {
    let rule = |keyword: &str, test: fn(&Value) -> String, demand: &str| {
        let limit = name.get(keyword)?;
        Some(json!({"rule": test(limit), "message": format!("the resource's name must {demand} {limit}")}))
    };
    let rules = [
        rule("minLength", |limit| format!("self.metadata.name.size() >= {limit}"), "have a length of at least"),
        rule("maxLength", |limit| format!("self.metadata.name.size() <= {limit}"), "have a length of at most"),
        rule("pattern", |pattern| format!("self.metadata.name.matches({pattern})"), "match"),
        rule("enum", |names| format!("self.metadata.name in {names}"), "be one of"),
    ];
    rules.into_iter().flatten().collect()
}
