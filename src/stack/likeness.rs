//! Values that say the same in another form. Providers leave out what is empty, sort lists and change letter case.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::arm::pointer::step;
use crate::sdk::stateful::same;

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}

/// Whether `live` has all that `wanted` says, in some form.
pub fn says(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (_, Value::Null) => is_empty(wanted),
        (Value::Object(fields), Value::Object(_)) => fields.iter().all(|(name, inner)| says(inner, &live[name])),
        (Value::Array(items), Value::Array(others)) => pair_off(items, others).is_some(),
        _ => same(wanted, live),
    }
}

/// For each wanted item, the index of the live one that says the same; nothing unless all have one.
fn pair_off(wanted: &[Value], live: &[Value]) -> Option<Vec<usize>> {
    if wanted.len() != live.len() {
        return None;
    }
    let mut by_text = HashMap::<_, Vec<_>>::new();
    for (index, item) in live.iter().enumerate().rev() {
        by_text.entry(item.to_string()).or_default().push(index);
    }
    let mut pairs: Vec<_> = wanted.iter().map(|item| by_text.get_mut(&item.to_string())?.pop()).collect();
    let mut free: Vec<_> = by_text.into_values().flatten().collect();
    free.sort_unstable();
    // An item that says little would also fit the partner of one that says more.
    let mut unpaired: Vec<_> = (0..wanted.len()).filter(|index| pairs[*index].is_none()).collect();
    unpaired.sort_by_cached_key(|index| std::cmp::Reverse(wanted[*index].to_string().len()));
    for index in unpaired {
        let position = free.iter().position(|other| says(&wanted[index], &live[*other]))?;
        pairs[index] = Some(free.remove(position));
    }
    pairs.into_iter().collect()
}

/// Gives `live` the form of `wanted` at each pointer where they say the same, and which `may_restate` accepts.
pub fn restate(wanted: &Value, live: &mut Value, pointer: &str, may_restate: &mut impl FnMut(&str) -> bool) {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(shown)) => {
            for (name, inner) in fields.iter() {
                let pointer = step(pointer, name);
                match shown.get_mut(name) {
                    Some(other) if other == inner => {}
                    Some(other) if !other.is_null() => restate(inner, other, &pointer, may_restate),
                    // It may have held nothing but what is empty or at its default.
                    _ if inner.is_object() && may_restate(&pointer) => {
                        let mut rebuilt = json!({});
                        restate(inner, &mut rebuilt, &pointer, may_restate);
                        shown.insert(name.clone(), rebuilt);
                    }
                    _ if is_empty(inner) && may_restate(&pointer) => drop(shown.insert(name.clone(), inner.clone())),
                    _ => {}
                }
            }
        }
        (Value::Array(items), Value::Array(shown)) if items.len() == shown.len() => {
            let is_in_order = items.iter().zip(shown.iter()).all(|(item, other)| says(item, other));
            if !is_in_order
                && let Some(order) = pair_off(items, shown)
                && may_restate(pointer)
            {
                *shown = order.into_iter().map(|index| shown[index].take()).collect();
            }
            for (index, (item, other)) in items.iter().zip(shown).enumerate() {
                restate(item, other, &format!("{pointer}/{index}"), may_restate);
            }
        }
        (Value::String(text), Value::String(shown))
            if text != shown && text.eq_ignore_ascii_case(shown) && may_restate(pointer) =>
        {
            shown.clone_from(text);
        }
        _ => {}
    }
}
