//! Patterns of resource types.

use serde::{Deserialize, Serialize};

use crate::arm::ApiError;
use crate::arm::message::invalid;
pub use crate::arm::wildcard::matches;

const FIELD: &str = "properties.resourceTypes";
const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_BYTES: usize = 256;

/// The `resourceTypes` of a rule or a webhook. None stands for all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct TypePatterns {
    given: Vec<String>,
    in_lower_case: Vec<String>,
}

impl From<Vec<String>> for TypePatterns {
    fn from(given: Vec<String>) -> Self {
        Self { in_lower_case: given.iter().map(|pattern| pattern.to_lowercase()).collect(), given }
    }
}

impl From<TypePatterns> for Vec<String> {
    fn from(patterns: TypePatterns) -> Self {
        patterns.given
    }
}

impl TypePatterns {
    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.given.iter().map(String::as_str)
    }

    /// The type is in lower case.
    pub fn cover(&self, resource_type: &str) -> bool {
        self.is_empty() || self.in_lower_case.iter().any(|pattern| matches(pattern, resource_type))
    }

    /// Refuses a pattern that no type could match, since the rule would silently hold for nothing.
    pub fn check(&self) -> Result<(), ApiError> {
        let refuse = |rule: String| Err(invalid(format!("{FIELD} {rule}.")).about(FIELD));
        if self.given.len() > MAX_PATTERNS {
            return refuse(format!("may hold {MAX_PATTERNS} patterns"));
        }
        for pattern in self.iter() {
            let has_plain_characters = pattern.chars().all(|c| c.is_ascii_alphanumeric() || "./*-_".contains(c));
            let has_empty_part = pattern.split('/').any(str::is_empty);
            let can_be_whole = pattern.contains(['/', '*']);
            if !has_plain_characters || has_empty_part || !can_be_whole || pattern.len() > MAX_PATTERN_BYTES {
                let shown: String = pattern.chars().take(MAX_PATTERN_BYTES).collect();
                return refuse(format!("holds {shown:?}. Write a type such as Acme.Shop/carts, or Acme.Shop/*"));
            }
        }
        Ok(())
    }
}
