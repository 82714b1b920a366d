//! The `replacedIf` paths that the guard cannot compare, and that would therefore protect nothing.

use regex::Regex;
use serde_json::{Map, Value};

use crate::schema::fields::FieldRules;
use crate::schema::marks::is_secret;
use crate::sdk::registration::ResourceType;

/// Why one of a type's `replacedIf` paths cannot be compared, if one cannot. `schemas` are those of all its
/// API versions. A field need be in only one of them, but none may hide it.
pub fn uncomparable_path<'a>(
    declared: &ResourceType,
    schemas: impl IntoIterator<Item = &'a Map<String, Value>>,
) -> Option<String> {
    let schemas: Vec<Value> = schemas.into_iter().map(|schema| schema.clone().into()).collect();
    for path in declared.replaced_if.iter().flatten() {
        if let Some(reason) = why_uncomparable(path, &schemas) {
            return Some(format!("{path} cannot be compared: {reason}"));
        }
    }
    None
}

enum Fault {
    /// A request and a GET never both show it.
    OneSided(&'static str),
    Absent(String),
}

fn why_uncomparable(path: &str, schemas: &[Value]) -> Option<String> {
    let names: Vec<_> = path.split('.').collect();
    let inner = match &names[..] {
        ["properties", inner @ ..] => inner,
        ["location" | "kind", _, ..] | ["tags" | "zones", _, _, ..] => return Some("text has no fields".into()),
        ["zones", name] if name.parse::<usize>().is_err() => return Some("zones is a list".into()),
        _ => return None,
    };
    let mut absences = Vec::new();
    for schema in schemas {
        match follow(schema, inner) {
            Ok(()) => {}
            Err(Fault::OneSided(reason)) => return Some(reason.into()),
            Err(Fault::Absent(reason)) => absences.push(reason),
        }
    }
    let is_absent_from_all = absences.len() == schemas.len();
    if is_absent_from_all { absences.pop() } else { None }
}

fn follow(root: &Value, names: &[&str]) -> Result<(), Fault> {
    let mut here = reach(root, vec![root], branches);
    for name in names {
        let inner: Vec<_> = here.iter().flat_map(|schema| inside(schema, name)).collect();
        if inner.is_empty() {
            return match why_absent(&here, name) {
                Some(reason) => Err(Fault::Absent(reason)),
                None => Ok(()),
            };
        }
        here = reach(root, inner, branches);
        if here.iter().any(|schema| is_secret(schema)) {
            return Err(Fault::OneSided("it is write-only, so no GET shows it"));
        }
        if here.iter().any(|schema| schema["readOnly"] == true) {
            return Err(Fault::OneSided("it is read-only, so no request sets it"));
        }
    }
    if reach(root, here, parts).into_iter().any(is_secret) {
        return Err(Fault::OneSided("it holds a write-only field, which no GET shows"));
    }
    Ok(())
}

/// Why there can be no `name` where no schema describes one; nothing if any field may be there.
fn why_absent(schemas: &[&Value], name: &str) -> Option<String> {
    let types: Vec<_> = schemas.iter().flat_map(|schema| one_or_many(schema.get("type"))).collect();
    let has_type = |wanted: &str| types.iter().any(|found| *found == wanted);
    let has_items = schemas.iter().any(|schema| schema.get("items").is_some());
    let is_list = (has_type("array") || has_items) && !has_type("object");
    if is_list {
        let is_index = name.parse::<usize>().is_ok();
        if is_index {
            return None;
        }
        return Some(format!("a list comes before '{name}'; name the whole list, or give an index"));
    }
    let any_sets = |keyword: &str, value: bool| schemas.iter().any(|schema| schema[keyword] == value);
    let is_scalar = !types.is_empty() && !has_type("object");
    let is_closed = any_sets("additionalProperties", false);
    let is_open = any_sets("additionalProperties", true) || any_sets("x-kubernetes-preserve-unknown-fields", true);
    let names_its_fields = schemas.iter().any(|schema| values(schema.get("properties")).next().is_some());
    if is_scalar || is_closed || (names_its_fields && !is_open) {
        return Some(format!("no schema has a field '{name}' there"));
    }
    None
}

/// The schemas of the field or item `name`. Like the guard, this reads names without case.
fn inside<'a>(schema: &'a Value, name: &str) -> Vec<&'a Value> {
    let mut found: Vec<_> = crate::sdk::stateful::fields(&schema["properties"], name).collect();
    for (pattern, inner) in schema["patternProperties"].as_object().into_iter().flatten() {
        if Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name)) {
            found.push(inner);
        }
    }
    let additional = &schema["additionalProperties"];
    if found.is_empty() && additional.is_object() {
        found.push(additional);
    }
    if let Ok(index) = name.parse::<usize>() {
        found.extend(schema["prefixItems"].get(index).or(schema.get("items")));
    }
    found
}

fn one_or_many(value: Option<&Value>) -> &[Value] {
    match value {
        None => &[],
        Some(Value::Array(many)) => many,
        Some(one) => std::slice::from_ref(one),
    }
}

fn values(object: Option<&Value>) -> impl Iterator<Item = &Value> {
    object.and_then(Value::as_object).into_iter().flat_map(Map::values)
}

/// The schemas that may apply to the same value.
fn branches(schema: &Value) -> Vec<&Value> {
    ["allOf", "anyOf", "oneOf", "then", "else"].iter().flat_map(|keyword| one_or_many(schema.get(keyword))).collect()
}

/// The schemas that may apply to the same value, or to a part of it.
fn parts(schema: &Value) -> Vec<&Value> {
    let mut found = branches(schema);
    for keyword in ["properties", "patternProperties"] {
        found.extend(values(schema.get(keyword)));
    }
    for keyword in ["additionalProperties", "items", "prefixItems"] {
        found.extend(one_or_many(schema.get(keyword)));
    }
    found
}

/// The schemas, with all that `$ref` and `step` lead to.
fn reach<'a>(root: &'a Value, mut unvisited: Vec<&'a Value>, step: fn(&Value) -> Vec<&Value>) -> Vec<&'a Value> {
    let mut seen = std::collections::HashSet::new();
    let mut found = Vec::new();
    while let Some(schema) = unvisited.pop() {
        if seen.insert(std::ptr::from_ref(schema)) {
            found.push(schema);
            unvisited.extend(step(schema));
            if let Some(target) = schema["$ref"].as_str() {
                unvisited.extend(FieldRules(root).referred(target));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(path: &str, schemas: &[Value]) -> Option<String> {
        let declared = ResourceType { replaced_if: Some(vec![path.into()]), ..ResourceType::default() };
        uncomparable_path(&declared, schemas.iter().filter_map(Value::as_object))
    }

    #[test]
    fn a_path_must_lead_to_something_that_requests_and_replies_both_show() {
        let schemas = [json!({
            "$defs": {"login": {"properties": {"user": {}, "key": {"writeOnly": true}, "next": {"$ref": "#/$defs/login"}}}},
            "allOf": [{"properties": {"engine": {"type": "string"}}}],
            "properties": {
                "login": {"$ref": "#/$defs/login"},
                "vault": {"x-radius-sensitive": true},
                "host": {"readOnly": true},
                "disks": {"type": "array", "items": {"properties": {"size": {}}}},
                "labels": {"additionalProperties": {"type": "string"}},
                "free": {"type": "object"},
                "closed": {"additionalProperties": false},
            },
        })];
        for path in ["engine", "ENGINE", "login.next.user", "disks", "disks.0.size", "labels.any", "free.a.b"] {
            assert_eq!(judge(&format!("properties.{path}"), &schemas), None);
        }
        for (path, reason) in [
            ("properties.login.key", "write-only"),
            ("properties.login", "holds a write-only"),
            ("properties", "holds a write-only"),
            ("properties.vault.inner", "write-only"),
            ("properties.host", "read-only"),
            ("properties.engin", "'engin'"),
            ("properties.engine.name", "'name'"),
            ("properties.closed.any", "'any'"),
            ("properties.disks.size", "list"),
            ("location.name", "text"),
            ("tags.example.com", "text"),
            ("zones.first", "list"),
        ] {
            let found = judge(path, &schemas).unwrap_or_default();
            assert!(found.starts_with(path) && found.contains(reason), "{path}: {found}");
        }
    }

    #[test]
    fn one_version_may_lack_a_field_but_none_may_hide_it() {
        let with = |field: Value| json!({"properties": {"engine": field}});
        assert_eq!(judge("properties.engine", &[]), None);
        assert_eq!(judge("properties.engine", &[json!({})]), None);
        assert_eq!(judge("properties.engine", &[json!({"properties": {"size": {}}}), with(json!({}))]), None);
        assert!(judge("properties.engine", &[with(json!({})), with(json!({"writeOnly": true}))]).is_some());
    }
}
