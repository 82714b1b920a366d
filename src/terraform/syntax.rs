//! Putting callers' text into HCL without letting it become code.

use serde_json::Value;

/// An address is code, so it may hold only names and plain keys.
pub fn is_address(address: &str) -> bool {
    let mut parts = address.split('[');
    let mut names = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let Some((key, rest)) = part.split_once(']') else { return false };
        let ends_at_key = rest.is_empty() || rest.starts_with('.');
        if !is_key(key) || !ends_at_key {
            return false;
        }
        names += rest;
    }
    names.contains('.') && names.split('.').all(is_name)
}

fn is_name(name: &str) -> bool {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    starts_well && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

/// An index, or a quoted string with nothing special in it.
fn is_key(key: &str) -> bool {
    let is_index = key.parse::<u32>().is_ok();
    let quoted = key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
    is_index || quoted.is_some_and(|text| !text.contains(needs_escape))
}

fn needs_escape(c: char) -> bool {
    "\"\\$%".contains(c) || c.is_control()
}

fn quote(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if needs_escape(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    format!("\"{escaped}\"")
}

/// A value as an HCL expression that no template can hide in.
pub fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(literal).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) => {
            let assignment = |(name, value): (&String, &Value)| format!("{} = {}", quote(name), literal(value));
            let fields: Vec<_> = fields.iter().map(assignment).collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::is_address;

    #[test]
    fn an_address_cannot_hold_code() {
        for good in ["a.b", "module.m[0].a.b[\"k.x\"]"] {
            assert!(is_address(good), "{good}");
        }
        for bad in ["a", "a.b\n}", "a.b[var.x]", "a.b[\"${file(\"x\")}\"]", "a.b[0]x", "a.b[\"x\"", "a..b", "f(a.b)"] {
            assert!(!is_address(bad), "{bad}");
        }
    }
}
