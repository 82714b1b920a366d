//! Types' schemas as components of an OpenAPI document, in the plain forms that generators of clients can use.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::budget::spend;
use super::fields::FieldRules;
use super::subschemas::each_subschema;
use super::validator::modernize;
use crate::arm::STATE;

/// These say nothing of a value's shape, and generators stumble over them. The server still enforces them.
const DROPPED: [&str; 12] = [
    "$anchor",
    "$id",
    "$schema",
    "dependencies",
    "dependentSchemas",
    "else",
    "id",
    "if",
    "not",
    "nullable",
    "then",
    "title",
];
/// A document takes far more memory than its text.
const STEPS_PER_BYTE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// What a PUT must have.
    Whole,
    /// What a GET shows or a PATCH has. Nothing is required, and a client is to fill in no default.
    Partial,
}

#[derive(Default)]
pub struct Components(Map<String, Value>);

pub fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// `line-item` becomes `LineItem`.
fn class_name(text: &str) -> String {
    let capitalized = |word: &str| {
        let (initial, rest) = word.split_at_checked(1).unwrap_or_default();
        initial.to_uppercase() + rest
    };
    text.split(|c: char| !c.is_ascii_alphanumeric()).map(capitalized).collect()
}

impl Components {
    pub fn insert(&mut self, name: &str, schema: Value) {
        self.0.insert(name.to_owned(), schema);
    }

    pub fn into_schemas(self) -> Map<String, Value> {
        self.0
    }

    /// Reserves a name that is made from `text`.
    pub fn free_name(&mut self, text: &str) -> String {
        let wanted = class_name(text);
        let name = if self.0.contains_key(&wanted) { format!("{wanted}{}", self.0.len()) } else { wanted };
        self.insert(&name, Value::Null);
        name
    }

    /// Adds the schema of a resource's `properties` and all that it refers to, and returns a reference to it.
    pub fn add(&mut self, name: &str, root: &Value, form: Form) -> Value {
        let name = self.free_name(name);
        let mut names = HashMap::from([("#".to_owned(), name.clone())]);
        let mut open = vec![(name.clone(), root)];
        while let Some((own_name, source)) = open.pop() {
            let mut schema = source.as_object().cloned().unwrap_or_default();
            schema.retain(|keyword, _| keyword != "$defs" && keyword != "definitions");
            if own_name == name && !schema.contains_key("$ref") {
                complete_root(&mut schema, form);
            }
            let mut schema = Value::Object(schema);
            spend(schema.to_string().len() * STEPS_PER_BYTE);
            each_subschema(&mut schema, &mut |keywords| {
                simplify(keywords, form);
                let Some(Value::String(target)) = keywords.remove("$ref") else { return };
                let Some(referred) = FieldRules(root).referred(&target) else { return };
                let last = target.rsplit('/').next().unwrap_or_default().to_owned();
                let referred_name = names.entry(target).or_insert_with(|| {
                    let referred_name = self.free_name(&format!("{name} {last}"));
                    open.push((referred_name.clone(), referred));
                    referred_name
                });
                keywords.insert("$ref".into(), reference(referred_name)["$ref"].take());
            });
            self.insert(&own_name, schema);
        }
        reference(&name)
    }
}

fn complete_root(keywords: &mut Map<String, Value>, form: Form) {
    keywords.insert("type".into(), "object".into());
    if form == Form::Partial
        && let Value::Object(fields) = keywords.entry("properties").or_insert(json!({}))
    {
        fields.insert(STATE.into(), json!({"type": "string", "readOnly": true}));
    }
}

fn simplify(keywords: &mut Map<String, Value>, form: Form) {
    modernize(keywords);
    keywords.retain(|keyword, _| !DROPPED.contains(&keyword.as_str()) && !keyword.starts_with("x-"));
    if keywords.contains_key("properties") {
        keywords.entry("type").or_insert("object".into());
    }
    if keywords.get("type").is_some_and(|name| name == "array") && !keywords.get("items").is_some_and(Value::is_object)
    {
        keywords.insert("items".into(), json!({}));
    }
    // Beside a type, a combination that brings in no fields only narrows it.
    if keywords.contains_key("type") {
        let brings_fields = |branch: &Value| branch.get("$ref").is_some() || branch.get("properties").is_some();
        keywords.retain(|keyword, inner| match keyword.as_str() {
            "allOf" => inner.as_array().is_some_and(|branches| branches.iter().all(brings_fields)),
            keyword => keyword != "anyOf" && keyword != "oneOf",
        });
    }
    if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
        fields.retain(|_, field| *field != false);
        fields.values_mut().filter(|field| field.is_boolean()).for_each(|field| *field = json!({}));
    }
    let is_plain = |default: &Value| !default.is_object() && !default.is_array() && !default.is_null();
    if form == Form::Partial {
        keywords.retain(|keyword, inner| match keyword.as_str() {
            "additionalProperties" => *inner != false,
            keyword => keyword != "required" && keyword != "default",
        });
    } else if let Some(Value::Array(mut required)) = keywords.remove("required") {
        let field = |name: &Value| keywords.get("properties")?.get(name.as_str()?);
        required
            .retain(|name| field(name).is_none_or(|field| field["readOnly"] != true && field.get("default").is_none()));
        keywords.insert("required".into(), required.into());
    }
    // Generators cannot write an object or a list as a default. The server applies it anyway.
    for field in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
        if let Some(field) = field.as_object_mut() {
            field.retain(|keyword, inner| keyword != "default" || is_plain(inner));
        }
    }
}
