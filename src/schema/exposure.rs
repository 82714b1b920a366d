//! Which secret field a change of schemas would show.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::budget::spend;
use super::fields::{FieldRules, Place, applying_at};

/// Stands for the fields that no schema names.
const ANY_NAME: &str = "*";
/// What a visit costs in a budget's steps, since it is remembered.
const VISIT_STEPS: usize = 500;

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

    /// A pattern stands for the names that match it.
    fn inside(&self, place: Place) -> Self {
        let mut applying = Vec::new();
        for schema in &self.schemas {
            let of_pattern = if let Place::Field(name) = place { schema["patternProperties"].get(name) } else { None };
            applying.extend(of_pattern.map_or_else(|| applying_at(&[schema], place), |inner| vec![inner]));
        }
        Self { rules: self.rules, schemas: self.rules.with_alternatives(applying) }
    }

    fn hides(&self) -> bool {
        self.rules.hides(&self.schemas)
    }
}

/// One of each place that these schemas tell apart.
fn places<'a>(readings: &[Reading<'a>]) -> Vec<Place<'a>> {
    let mut names = BTreeSet::from([ANY_NAME]);
    let mut longest_tuple = 0;
    for schema in readings.iter().flat_map(|reading| &reading.schemas) {
        let named = ["properties", "patternProperties"].into_iter().filter_map(|keyword| schema[keyword].as_object());
        names.extend(named.flatten().map(|(name, _)| name.as_str()));
        let tuples = ["prefixItems", "items"].into_iter().filter_map(|keyword| schema[keyword].as_array());
        longest_tuple = tuples.map(Vec::len).fold(longest_tuple, usize::max);
    }
    names.into_iter().map(Place::Field).chain((0..=longest_tuple).map(Place::Item)).collect()
}

/// The pointer of a field that `old` hides, and none of `remaining` does.
pub fn exposed_field(old: &Value, remaining: &[Value]) -> Option<String> {
    let tops: Vec<_> = std::iter::once(old).chain(remaining).map(Reading::top).collect();
    let mut open = vec![(String::new(), tops)];
    // A schema may refer to itself.
    let mut seen = HashSet::new();
    while let Some((pointer, readings)) = open.pop() {
        for place in places(&readings) {
            let inner: Vec<_> = readings.iter().map(|reading| reading.inside(place)).collect();
            let (old, remaining) = inner.split_first()?;
            if old.schemas.is_empty() || remaining.iter().any(Reading::hides) {
                continue;
            }
            if old.hides() {
                return Some(place.below(&pointer));
            }
            let schemas = inner.iter().flat_map(|reading| &reading.schemas);
            let addresses: BTreeSet<_> = schemas.map(|schema| std::ptr::from_ref(*schema)).collect();
            spend(VISIT_STEPS * addresses.len());
            if seen.insert(addresses) {
                open.push((place.below(&pointer), inner));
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
            (&patterned, vec![patterned.clone()], None),
            (&patterned, vec![map.clone()], None),
            (&patterned, vec![json!({"patternProperties": {"^k": {}}})], Some("/^k")),
            (&listed(&secret), vec![listed(&json!({}))], Some("/list/0/key")),
        ] {
            assert_eq!(exposed_field(old, &remaining).as_deref(), exposed, "{old} {remaining:?}");
        }
    }
}
