//! Which secret field a change of schemas would show.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use serde_json::{Map, Value};

use super::budget::{Budget, spend};
use super::fields::{FieldRules, Place, applying_at};
use super::marks::{has_part, is_secret};

/// What a visit costs in a budget's steps, since it is remembered.
const VISIT_STEPS: usize = 500;
/// Less than a request has, so that running out can still be answered.
const COMPARISON: Budget = Budget { steps: Budget::FULL.steps / 2, time: Duration::from_secs(5) };

/// Some of the fields or items of a value.
#[derive(Clone, Copy)]
enum Part<'a> {
    One(Place<'a>),
    Matching(&'a str),
    /// The fields that have no name or pattern in a schema.
    Others,
}

impl Part<'_> {
    fn below(self, holder: &str) -> String {
        match self {
            Self::One(place) => place.below(holder),
            Self::Matching(pattern) => Place::Field(pattern).below(holder),
            Self::Others => Place::Field("*").below(holder),
        }
    }
}

/// The schemas that one version may apply at one place.
struct Reading<'a> {
    rules: FieldRules<'a>,
    schemas: Vec<&'a Value>,
}

impl<'a> Reading<'a> {
    fn top(root: &'a Value) -> Self {
        let rules = FieldRules(root);
        Self { rules, schemas: rules.with_alternatives(vec![root]) }
    }

    /// Whether two patterns overlap is unknown. So the old version is read as if they did, and the others as if not.
    fn inside(&self, part: Part, is_old: bool) -> Self {
        let mut applying = Vec::new();
        for schema in &self.schemas {
            let patterns = schema["patternProperties"].as_object();
            let otherwise = schema.get("additionalProperties");
            match part {
                Part::One(place) => applying.extend(applying_at(&[schema], place)),
                Part::Others => applying.extend(otherwise),
                Part::Matching(pattern) => match patterns.and_then(|patterns| patterns.get(pattern)) {
                    Some(own) => applying.push(own),
                    None if is_old => applying.extend(patterns.into_iter().flat_map(Map::values).chain(otherwise)),
                    None => applying.extend(otherwise),
                },
            }
        }
        Self { rules: self.rules, schemas: self.rules.with_alternatives(applying) }
    }

    fn hides(&self) -> bool {
        self.rules.hides(&self.schemas)
    }
}

/// Each part that these schemas tell apart.
fn parts<'a>(readings: &[Reading<'a>]) -> Vec<Part<'a>> {
    let schemas = || readings.iter().flat_map(|reading| &reading.schemas);
    let keys = |keyword: &str| -> BTreeSet<_> {
        schemas().filter_map(|schema| schema[keyword].as_object()).flat_map(Map::keys).map(String::as_str).collect()
    };
    let tuples = schemas().flat_map(|schema| [&schema["prefixItems"], &schema["items"]]).filter_map(Value::as_array);
    let items = (0..=tuples.map(Vec::len).max().unwrap_or(0)).map(Place::Item);
    let places = keys("properties").into_iter().map(Place::Field).chain(items);
    let patterns = keys("patternProperties").into_iter().map(Part::Matching);
    places.map(Part::One).chain(patterns).chain([Part::Others]).collect()
}

/// The pointer of a field that `old` hides, and none of `remaining` does.
pub fn exposed_field(old: &Value, remaining: &[Value]) -> Option<String> {
    if !has_part(old, is_secret) || remaining.contains(old) {
        return None;
    }
    // Schemas that are too costly to compare may show anything.
    COMPARISON.run(|| compare(old, remaining)).unwrap_or_else(|| Some(Part::Others.below("")))
}

fn compare(old: &Value, remaining: &[Value]) -> Option<String> {
    let tops: Vec<_> = std::iter::once(old).chain(remaining).map(Reading::top).collect();
    let mut open = vec![(String::new(), tops)];
    // A schema may refer to itself.
    let mut seen = HashSet::new();
    while let Some((pointer, readings)) = open.pop() {
        for part in parts(&readings) {
            let inner: Vec<_> =
                readings.iter().enumerate().map(|(index, reading)| reading.inside(part, index == 0)).collect();
            let (old, remaining) = inner.split_first()?;
            if old.schemas.is_empty() || remaining.iter().any(Reading::hides) {
                continue;
            }
            if old.hides() {
                return Some(part.below(&pointer));
            }
            let schemas = inner.iter().flat_map(|reading| &reading.schemas);
            let addresses: BTreeSet<_> = schemas.map(|schema| std::ptr::from_ref(*schema)).collect();
            let steps = VISIT_STEPS * addresses.len();
            if seen.insert(addresses) {
                spend(steps);
                open.push((part.below(&pointer), inner));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_compared_however_the_schemas_are_written() {
        let secret = json!({"writeOnly": true});
        let with = |key: Value| json!({"$defs": {"secret": secret}, "properties": {"key": key, "next": {"$ref": "#"}}});
        let inline = with(secret.clone());
        let referring = with(json!({"$ref": "#/$defs/secret"}));
        let shown = with(json!({}));
        let map = json!({"additionalProperties": secret});
        let patterned = json!({"patternProperties": {"^k": secret}});
        let listed = |key: &Value| json!({"properties": {"list": {"items": {"properties": {"key": key}}}}});
        for (old, remaining, exposed) in [
            (&inline, vec![referring.clone()], None),
            (&referring, vec![shown.clone(), inline.clone()], None),
            (&referring, vec![shown], Some("/key")),
            (&inline, vec![json!({"properties": {"key": secret}})], Some("/next/key")),
            (&map, vec![json!({"additionalProperties": secret, "properties": {"key": {}}})], Some("/key")),
            (&patterned, vec![json!({"patternProperties": {"^k": secret}, "properties": {"key": {}}})], None),
            (&patterned, vec![json!({"properties": {"^k": secret}})], Some("/^k")),
            (&patterned, vec![json!({"additionalProperties": secret, "patternProperties": {"y$": {}}})], Some("/y$")),
            (&patterned, vec![map.clone()], None),
            (&patterned, vec![json!({"patternProperties": {"^k": {}}})], Some("/^k")),
            (&listed(&secret), vec![listed(&json!({}))], Some("/list/0/key")),
        ] {
            assert_eq!(exposed_field(old, &remaining).as_deref(), exposed, "{old} {remaining:?}");
        }
    }
}
