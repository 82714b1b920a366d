//! The keywords that mark a field as secret.

use serde_json::Value;

/// Either makes a field one that is written, and never shown.
pub const SECRET_KEYWORDS: [&str; 2] = ["writeOnly", "x-radius-sensitive"];

pub fn is_secret(schema: &Value) -> bool {
    SECRET_KEYWORDS.iter().any(|keyword| schema[keyword] == true)
}

/// Whether any part of a schema passes `test`. If none does, values need no search for the fields that it stands for.
pub fn has_part(schema: &Value, test: fn(&Value) -> bool) -> bool {
    match schema {
        Value::Object(fields) => test(schema) || fields.values().any(|inner| has_part(inner, test)),
        Value::Array(items) => items.iter().any(|inner| has_part(inner, test)),
        _ => false,
    }
}
