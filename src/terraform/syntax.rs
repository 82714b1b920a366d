//! Putting callers' text into HCL without letting it become code.

use serde_json::Value;

/// An address is code, so it may hold only names and plain keys.
pub fn is_address(address: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let is_key = |key: &str| {
        let quoted = key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
        key.parse::<u32>().is_ok()
            || quoted.is_some_and(|key| !key.contains(|c: char| "\"\\$%".contains(c) || c.is_control()))
    };
    let mut parts = address.split('[');
    let mut names = parts.next().unwrap_or_default().to_owned();
    let has_plain_keys = parts.all(|part| {
        part.split_once(']')
            .is_some_and(|(key, rest)| (names += rest, is_key(key) && (rest.is_empty() || rest.starts_with('.'))).1)
    });
    has_plain_keys && names.contains('.') && names.split('.').all(is_name)
}

/// A value as an HCL expression that no template can hide in.
pub fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let escape = |c: char| {
                if "\"\\$%".contains(c) || c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
            };
            format!("\"{}\"", text.chars().map(escape).collect::<String>())
        }
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|(name, value)| format!("{} = {}", literal(&name.as_str().into()), literal(value)))
                .collect();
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
