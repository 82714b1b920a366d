//! JSON Schemas of resource types: validation, defaults and write-only fields.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::arm::message::invalid;
use crate::arm::{ApiError, ErrorDetail};

const MAX_ERRORS: usize = 20;
/// A schema that refers to itself could add defaults for ever.
const MAX_DEFAULT_DEPTH: usize = 64;
const MAX_DEFAULT_BYTES: usize = 1 << 20;

pub struct Schema {
    root: Value,
    validator: jsonschema::Validator,
}

/// Calls `visit` on a schema and on every schema inside it, innermost first.
pub fn each_subschema(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| each_subschema(inner, visit));
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(several)) => {
                several.iter_mut().for_each(|inner| each_subschema(inner, visit));
            }
            ("items" | "additionalProperties" | "not" | "if" | "then" | "else", inner) => each_subschema(inner, visit),
            _ => {}
        }
    }
    visit(keywords);
}

/// Rewrites the OpenAPI 3.0 forms that Radius and Kubernetes use.
fn modernize(keywords: &mut Map<String, Value>) {
    if keywords.get("type").is_some_and(|name| name == "any") {
        keywords.remove("type");
    }
    if let (Some(Value::Bool(true)), Some(name @ Value::String(_))) = (keywords.get("nullable"), keywords.get("type")) {
        keywords.insert("type".into(), json!([name, "null"]));
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if keywords.get(flag).is_some_and(Value::is_boolean) && keywords.remove(flag) == Some(Value::Bool(true)) {
            let bound = keywords.remove(bound);
            keywords.extend(bound.map(|bound| (flag.to_owned(), bound)));
        }
    }
}

fn escape(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

fn dotted(prefix: &str, pointer: &str) -> String {
    let names = pointer.split('/').skip(1).map(|name| name.replace("~1", "/").replace("~0", "~"));
    names.fold(prefix.to_owned(), |path, name| if path.is_empty() { name } else { format!("{path}.{name}") })
}

impl Schema {
    /// `$ref` may point only into the schema itself; no file or URL is ever read.
    pub fn compile(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        let mut root = Value::Object(schema.clone());
        each_subschema(&mut root, &mut modernize);
        let options = jsonschema::options().offline().should_validate_formats(true);
        let validator =
            options.with_pattern_options(jsonschema::PatternOptions::regex()).build(&root).map_err(|error| {
                invalid(format!(
                    "{} is not a usable JSON Schema: {error}.",
                    dotted("schema", error.instance_path().as_str())
                ))
            })?;
        Ok(Self { root, validator })
    }

    /// Each error names its field below `prefix`, and never repeats a value, which may be secret.
    pub fn errors(&self, value: &Value, prefix: &str, counts: impl Fn(&str) -> bool) -> Vec<ErrorDetail> {
        let describe = |error: jsonschema::ValidationError| {
            let mut field = dotted(prefix, error.instance_path().as_str());
            if let jsonschema::error::ValidationErrorKind::Required { property } = error.kind() {
                field = dotted(&field, &format!("/{}", property.as_str().unwrap_or_default()));
            }
            ErrorDetail::new("InvalidProperties", format!("{field}: {}", error.masked())).about(field)
        };
        self.validator
            .iter_errors(value)
            .map(describe)
            .filter(|error| error.target.as_deref().is_some_and(&counts))
            .take(MAX_ERRORS)
            .collect()
    }

    /// Gives each missing field its default.
    pub fn apply_defaults(&self, value: &mut Value) -> Result<(), ApiError> {
        self.fill(vec![&self.root], value, 0, &mut { MAX_DEFAULT_BYTES })
            .ok_or_else(|| invalid("The schema's defaults add over 1 MiB, or nest without end."))
    }

    fn fill(&self, schemas: Vec<&Value>, value: &mut Value, depth: usize, room: &mut usize) -> Option<()> {
        let schemas = self.expand(schemas, &["allOf"]);
        if let Some(fields) = value.as_object_mut() {
            for (name, inner) in schemas.iter().filter_map(|schema| schema["properties"].as_object()).flatten() {
                let default = self.expand(vec![inner], &["allOf"]).into_iter().find_map(|inner| inner.get("default"));
                if let Some(default) = default.filter(|_| !fields.contains_key(name)) {
                    *room = room
                        .checked_sub(name.len() + default.to_string().len())
                        .filter(|_| depth < MAX_DEFAULT_DEPTH)?;
                    fields.insert(name.clone(), default.clone());
                }
            }
        }
        for (key, inner) in children(value) {
            let applying = schemas_of(&schemas, key.as_deref());
            if !applying.is_empty() {
                self.fill(applying, inner, depth + 1, room)?;
            }
        }
        Some(())
    }

    /// The JSON pointers of the write-only fields that `value` has.
    pub fn secrets(&self, value: &Value) -> Vec<String> {
        let mut found = Vec::new();
        self.find_secrets(vec![&self.root], value, String::new(), &mut found);
        found
    }

    fn find_secrets(&self, schemas: Vec<&Value>, value: &Value, pointer: String, found: &mut Vec<String>) {
        // A field that is secret in any branch is taken to be secret.
        let schemas = self.expand(schemas, &["allOf", "anyOf", "oneOf", "then", "else"]);
        if !pointer.is_empty()
            && schemas.iter().any(|schema| schema["writeOnly"] == true || schema["x-radius-sensitive"] == true)
        {
            return found.push(pointer);
        }
        let fields =
            value.as_object().into_iter().flatten().map(|(name, inner)| (escape(name), Some(name.as_str()), inner));
        let items =
            value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), None, inner));
        for (step, key, inner) in fields.chain(items) {
            let applying = schemas_of(&schemas, key);
            if !applying.is_empty() {
                self.find_secrets(applying, inner, format!("{pointer}/{step}"), found);
            }
        }
    }

    /// The JSON pointers of the fields of `value` that the schema names. Lists are not looked into.
    pub fn declared(&self, value: &Value) -> BTreeSet<String> {
        let (mut found, mut open) = (BTreeSet::new(), vec![(vec![&self.root], value, String::new())]);
        while let Some((schemas, value, pointer)) = open.pop() {
            let schemas = self.expand(schemas, &["allOf", "anyOf", "oneOf", "then", "else"]);
            for (name, inner) in value.as_object().into_iter().flatten() {
                if schemas.iter().any(|schema| schema["properties"].get(name).is_some()) {
                    let pointer = format!("{pointer}/{}", escape(name));
                    found.insert(pointer.clone());
                    open.push((schemas_of(&schemas, Some(name)), inner, pointer));
                }
            }
        }
        found
    }

    /// The schemas, with those that they refer to or combine.
    fn expand<'a>(&'a self, mut schemas: Vec<&'a Value>, combinators: &[&str]) -> Vec<&'a Value> {
        let mut next = 0;
        while let Some(schema) = schemas.get(next).copied() {
            let referred = schema["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?));
            let combined = combinators.iter().filter_map(|name| schema.get(name));
            for inner in combined
                .flat_map(|inner| inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice))
                .chain(referred)
            {
                if !schemas.iter().any(|known| std::ptr::eq(*known, inner)) {
                    schemas.push(inner);
                }
            }
            next += 1;
        }
        schemas
    }
}

/// A value's fields by name, or its items with none.
fn children(value: &mut Value) -> Vec<(Option<String>, &mut Value)> {
    match value {
        Value::Object(fields) => fields.iter_mut().map(|(name, inner)| (Some(name.clone()), inner)).collect(),
        Value::Array(items) => items.iter_mut().map(|inner| (None, inner)).collect(),
        _ => Vec::new(),
    }
}

fn schemas_of<'a>(schemas: &[&'a Value], field: Option<&str>) -> Vec<&'a Value> {
    let of = |schema: &&'a Value| match field {
        Some(name) => schema["properties"].get(name).or(schema.get("additionalProperties")),
        None => schema.get("items"),
    };
    // Which pattern or position applies is not worked out: where that matters, a field is hidden too often.
    let patterned = schemas
        .iter()
        .filter(|schema| field.is_some_and(|name| schema["properties"].get(name).is_none()))
        .filter_map(|schema| schema["patternProperties"].as_object());
    let placed = schemas.iter().filter(|_| field.is_none()).filter_map(|schema| schema["prefixItems"].as_array());
    schemas.iter().filter_map(of).chain(patterned.flat_map(Map::values)).chain(placed.flatten()).collect()
}
