//! Kubernetes label selectors, over tags.

use crate::arm::filter::{Filter, quote};
use crate::arm::{ApiError, Item};

/// A narrowing of the inventory, which the server applies to lists and a client to events.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<String>);

fn tag(name: &str, value: Option<&str>) -> String {
    format!(
        "tagName eq {}{}",
        quote(name),
        value.map(|value| format!(" and tagValue eq {}", quote(value))).unwrap_or_default()
    )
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
            let unclear = || {
                ApiError::bad_request(format!(
                    "'{label}' is not a label selector, such as env=prod, tier!=web, team, !old or zone in (a,b)."
                ))
            };
            let set = |word| {
                label.split_once(word).and_then(|(name, set)| {
                    Some((name, set.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').collect()))
                })
            };
            let one = |sign| label.split_once(sign).map(|(name, value)| (name, vec![value]));
            let negative = set(" notin").or(one("!=")).or(label.strip_prefix('!').map(|name| (name, Vec::new())));
            let is_negative = negative.is_some();
            let (name, values): (&str, Vec<&str>) =
                negative.or(set(" in")).or(one("==")).or(one("=")).unwrap_or((label, Vec::new()));
            let name = Some(name.trim())
                .filter(|name| !name.is_empty() && !name.contains([' ', '(', ')', '=', '!', '<', '>']))
                .ok_or_else(unclear)?;
            if values.iter().any(|value| value.contains('=')) {
                return Err(unclear());
            }
            let choices: Vec<_> = values.iter().map(|value| tag(name, Some(value.trim()))).collect();
            let condition = if choices.is_empty() { tag(name, None) } else { choices.join(" or ") };
            self.0.push(if is_negative { format!("not ({condition})") } else { condition });
        }
        Ok(self)
    }

    /// As a `$filter`; nothing if it selects everything.
    pub fn filter(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| format!("({})", self.0.join(") and (")))
    }

    /// A test of items.
    pub fn matcher(&self) -> Result<impl Fn(&Item) -> bool + use<>, ApiError> {
        let filter = self.filter().map(|filter| Filter::parse(&filter)).transpose()?;
        Ok(move |item: &Item| filter.as_ref().is_none_or(|filter| filter.matches(item)))
    }
}
