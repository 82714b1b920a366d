//! Keeping known secrets out of text that someone else wrote, such as an error.

use serde_json::Value;

use crate::arm::ErrorDetail;

pub const HIDDEN: &str = "(sensitive)";
/// Hiding anything shorter would garble the text, and so give it away.
const SHORTEST: usize = 4;

#[derive(Clone, Default)]
pub struct Redaction(Vec<String>);

impl Redaction {
    /// Hides every string and number in these values, and each of their lines.
    pub fn of<'a>(secrets: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut open: Vec<_> = secrets.into_iter().collect();
        let mut found = Vec::new();
        while let Some(value) = open.pop() {
            match value {
                Value::Array(items) => open.extend(items),
                Value::Object(fields) => open.extend(fields.values()),
                Value::String(text) => {
                    found.extend(text.lines().map(str::to_owned));
                    let escaped = value.to_string();
                    found.push(escaped.trim_matches('"').to_owned());
                }
                Value::Number(number) => found.push(number.to_string()),
                Value::Null | Value::Bool(_) => {}
            }
        }
        found.retain(|text| text.len() >= SHORTEST);
        found.sort_by_key(|text| std::cmp::Reverse(text.len()));
        Self(found)
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    /// Hides the secrets in each string of a value.
    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, inner)| (name.clone(), self.value(inner))).collect(),
            other => other.clone(),
        }
    }

    pub fn error(&self, error: ErrorDetail) -> ErrorDetail {
        let details = error.details.into_iter().map(|detail| self.error(detail)).collect();
        ErrorDetail { message: self.text(&error.message), details, ..error }
    }
}
