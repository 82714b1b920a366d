//! Terraform takes `"true"` for `true`, and `5` for `"5"`. A rule sees what the module would get, not how it was sent.

use serde_json::Value;

/// In the schema of a Terraform type, the first of a value's types is that of its variable.
pub fn convert(value: &mut Value, schema: &Value) {
    match (&mut *value, schema["type"][0].as_str()) {
        (Value::Object(fields), _) => {
            for (name, inner) in fields {
                convert(inner, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]));
            }
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|item| convert(item, &schema["items"])),
        (Value::String(text), Some("boolean")) => *value = matches!(text.as_str(), "true" | "1").into(),
        (Value::String(text), Some("number")) => {
            let number = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from));
            if let Ok(number) = number {
                *value = number;
            }
        }
        (Value::Number(_) | Value::Bool(_), Some("string")) => *value = value.to_string().into(),
        _ => {}
    }
}
