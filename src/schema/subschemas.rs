//! Walking the schemas inside a schema.

use serde_json::{Map, Value};

/// Calls `visit` on a schema and on every schema inside it, innermost first.
pub fn each_subschema(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                for inner in named.values_mut() {
                    each_subschema(inner, visit);
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(several)) => {
                for inner in several {
                    each_subschema(inner, visit);
                }
            }
            ("items" | "additionalProperties" | "not" | "if" | "then" | "else", inner) => each_subschema(inner, visit),
            _ => {}
        }
    }
    visit(keywords);
}
