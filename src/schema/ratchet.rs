//! What a write leaves as it was passes, even if the schema has been tightened since.

use serde_json::Value;

use super::budget::spend;
use super::faults::{Cause, Fault};
use super::fields::{FieldRules, Place};
use crate::arm::pointer::names;

/// Equality that is charged to the budget, and by which 1 is 1.0.
pub fn same(one: &Value, other: &Value) -> bool {
    spend(1 + one.as_str().map_or(0, str::len) / 64);
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            let is_shared = |(name, value): (&String, &Value)| other.get(name).is_some_and(|it| same(value, it));
            one.len() == other.len() && one.iter().all(is_shared)
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        _ => jsonschema::json::cmp::equal(one, other),
    }
}

/// The fields by which the items of a list are told apart, if its schemas name any.
pub fn list_keys<'a>(schemas: &[&'a Value]) -> Option<Vec<&'a str>> {
    let keyed = schemas.iter().find(|schema| schema["x-kubernetes-list-type"] == "map")?;
    Some(keyed["x-kubernetes-list-map-keys"].as_array()?.iter().filter_map(Value::as_str).collect())
}

pub fn has_same_keys(one: &Value, other: &Value, keys: &[&str]) -> bool {
    keys.iter().all(|key| same(&one[*key], &other[*key]))
}

/// Whether what `fault` is about was the same in `old`. A missing field is about the object that lacks it.
pub fn is_inherited(fault: &Fault, rules: FieldRules, new: &Value, old: &Value) -> bool {
    let holder = fault.pointer.rsplit_once('/').map_or("", |(holder, _)| holder);
    let judged = if fault.cause == Cause::Missing { holder } else { &fault.pointer };
    counterparts(judged, rules, new, old).is_some_and(|(new, old)| same(new, old))
}

/// The part of `new` at `pointer`, and what it was in `old`. An item is found by its keys, or else by its place.
fn counterparts<'v>(
    pointer: &str,
    rules: FieldRules,
    mut new: &'v Value,
    mut old: &'v Value,
) -> Option<(&'v Value, &'v Value)> {
    let mut schemas = rules.top();
    for name in names(pointer) {
        let Value::Array(items) = new else {
            (new, old) = (new.get(&name)?, old.get(&name)?);
            schemas = rules.inside(&schemas, Place::Field(&name));
            continue;
        };
        let index: usize = name.parse().ok()?;
        new = items.get(index)?;
        old = match list_keys(&schemas) {
            Some(keys) => old.as_array()?.iter().find(|old| has_same_keys(old, new, &keys))?,
            None => old.get(index)?,
        };
        schemas = rules.inside(&schemas, Place::Item(index));
    }
    Some((new, old))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use crate::schema::Schema;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_item_is_blamed_only_if_it_is_wrong_and_has_changed(
            sizes in proptest::collection::vec((8..13, 8..13), 0..8),
        ) {
            let schema = json!({
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["key"],
                "items": {"properties": {"size": {"maximum": 10}}},
            });
            let schema = Schema::compile(schema.as_object().unwrap()).unwrap();
            let item = |key: usize, size: i32| json!({"key": key, "size": size});
            let old = sizes.iter().enumerate().rev().map(|(key, (old, _))| item(key, *old)).collect();
            let new = sizes.iter().enumerate().map(|(key, (_, new))| item(key, *new)).collect();
            let blamed: Vec<_> = schema.faults(&new, Some(&old), |_| true).into_iter().map(|it| it.pointer).collect();
            let wrong = sizes.iter().enumerate().filter(|(_, (old, new))| *new > 10 && old != new);
            prop_assert_eq!(blamed, wrong.map(|(key, _)| format!("/{key}/size")).collect::<Vec<_>>());
        }
    }
}
