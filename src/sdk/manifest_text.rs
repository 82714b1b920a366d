//! Taking the values that a manifest's schemas name for strings as they were typed: YAML reads `1.10` as a number.

use serde_json::{Value, json};

use super::spellings::Spellings;
use crate::arm::pointer::step;

pub fn keep_text(manifest: &mut Value, spellings: &Spellings) {
    for (type_pointer, declared) in members(manifest, "", "types") {
        for (pointer, version) in members(declared, &type_pointer, "apiVersions") {
            if let Some(schema) = version.get_mut("schema") {
                keep_text_in(schema, &step(&pointer, "schema"), false, spellings);
            }
        }
    }
}

/// The fields or items of `holder[name]`, with their pointers.
fn members<'a>(holder: &'a mut Value, pointer: &str, name: &str) -> Vec<(String, &'a mut Value)> {
    let pointer = step(pointer, name);
    match holder.get_mut(name) {
        Some(Value::Object(fields)) => fields.iter_mut().map(|(name, inner)| (step(&pointer, name), inner)).collect(),
        Some(Value::Array(items)) => {
            items.iter_mut().enumerate().map(|(index, inner)| (format!("{pointer}/{index}"), inner)).collect()
        }
        _ => Vec::new(),
    }
}

fn is_of_text(schema: &Value) -> bool {
    let types = &schema["type"];
    *types == "string" || *types == json!(["string", "null"]) || *types == json!(["null", "string"])
}

/// A branch of a string's schema `is_text` without saying so.
fn keep_text_in(schema: &mut Value, pointer: &str, is_text: bool, spellings: &Spellings) {
    let as_typed = |(pointer, value): (String, &mut Value)| {
        if value.is_number() || value.is_boolean() {
            *value = spellings.get(&pointer).cloned().unwrap_or_else(|| value.to_string()).into();
        }
    };
    let is_text = is_text || is_of_text(schema);
    if is_text {
        members(schema, pointer, "enum").into_iter().for_each(as_typed);
        for name in ["default", "const"] {
            schema.get_mut(name).into_iter().for_each(|value| as_typed((step(pointer, name), value)));
        }
    } else if is_of_text(&schema["items"]) {
        members(schema, pointer, "default").into_iter().for_each(as_typed);
    }
    for name in ["allOf", "anyOf", "oneOf", "properties", "patternProperties", "$defs", "definitions"] {
        for (pointer, inner) in members(schema, pointer, name) {
            keep_text_in(inner, &pointer, is_text && name.ends_with("Of"), spellings);
        }
    }
    for name in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(name) {
            keep_text_in(inner, &step(pointer, name), false, spellings);
        }
    }
}
