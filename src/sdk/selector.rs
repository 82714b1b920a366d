//! Kubernetes label selectors, over tags.

use crate::arm::filter::{Filter, quote};
use crate::arm::{ApiError, Item};

/// A narrowing of the inventory, which the server applies to lists and a client to events.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<String>);

fn tag(name: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("tagName eq {} and tagValue eq {}", quote(name), quote(value)),
        None => format!("tagName eq {}", quote(name)),
    }
}

/// One label of a selector as a `$filter`; nothing if it is malformed.
fn label_condition(label: &str) -> Option<String> {
    let set = |word| {
        let (name, set) = label.split_once(word)?;
        let values = set.trim().strip_prefix('(')?.strip_suffix(')')?;
        Some((name, values.split(',').collect::<Vec<_>>()))
    };
    let one = |sign| label.split_once(sign).map(|(name, value)| (name, vec![value]));
    let absent = label.strip_prefix('!').map(|name| (name, Vec::new()));
    let negative = set(" notin").or(one("!=")).or(absent);
    let positive = set(" in").or(one("==")).or(one("="));
    let is_negative = negative.is_some();
    let (name, values) = negative.or(positive).unwrap_or((label, Vec::new()));
    let name = name.trim();
    let is_bad_name = name.is_empty() || name.contains([' ', '(', ')', '=', '!', '<', '>']);
    let has_bad_value = values.iter().any(|value| value.contains('='));
    if is_bad_name || has_bad_value {
        return None;
    }
    let choices: Vec<_> = values.iter().map(|value| tag(name, Some(value.trim()))).collect();
    let condition = if choices.is_empty() { tag(name, None) } else { choices.join(" or ") };
    Some(if is_negative { format!("not ({condition})") } else { condition })
}

impl Selector {
    /// Only resources of this type.
    pub fn of_type(mut self, resource_type: &str) -> Self {
        self.0.push(format!("resourceType eq {}", quote(resource_type)));
        self
    }

    /// Only resources with this tag, and with this value if one is given.
    pub fn tagged(mut self, name: &str, value: Option<&str>) -> Self {
        self.0.push(tag(name, value));
        self
    }

    /// Only resources that match a `$filter`.
    pub fn filtered(mut self, filter: &str) -> Result<Self, ApiError> {
        Filter::parse(filter)?;
        self.0.push(filter.to_owned());
        Ok(self)
    }

    /// Only resources that match labels such as `env=prod,tier!=web,team,!old,zone in (a,b)`.
    pub fn labeled(mut self, labels: &str) -> Result<Self, ApiError> {
        let mut in_set = false;
        let is_separator = |c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        for label in labels.split(is_separator).map(str::trim) {
            let Some(condition) = label_condition(label) else {
                let examples = "env=prod, tier!=web, team, !old or zone in (a,b)";
                return Err(ApiError::bad_request(format!("'{label}' is not a label selector, such as {examples}.")));
            };
            self.0.push(condition);
        }
        Ok(self)
    }

    /// As a `$filter`; nothing if it selects everything.
    pub fn filter(&self) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        Some(format!("({})", self.0.join(") and (")))
    }

    /// A test of items.
    pub fn matcher(&self) -> Result<impl Fn(&Item) -> bool + use<>, ApiError> {
        let filter = self.filter().map(|filter| Filter::parse(&filter)).transpose()?;
        Ok(move |item: &Item| filter.as_ref().is_none_or(|filter| filter.matches(item)))
    }
}
