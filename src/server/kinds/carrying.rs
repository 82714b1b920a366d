//! Finding, in what a client wrote, the places of the stored fields that it could not see.

use serde_json::Value;

use crate::arm::ApiError;
use crate::arm::message::invalid;
use crate::arm::pointer::{dotted, insert, names, step};
use crate::schema::budget::spend;
use crate::schema::fields::FieldRules;
use crate::schema::ratchet::{has_same_keys, list_keys};

/// How far from its old place an item without keys is looked for, so that a long list takes no quadratic time.
const NEARBY: usize = 100;

pub struct Carrier<'a> {
    pub stored: &'a Value,
    /// What the client could see of that.
    pub visible: &'a Value,
    pub versions: &'a [FieldRules<'a>],
}

/// A stored field, and where it belongs in what the client wrote.
pub struct Carried<'a> {
    pub pointer: String,
    pub is_in_list: bool,
    /// Nothing but its place in a list says that it belongs there.
    is_guess: bool,
    /// The item in that place has other keys.
    pub has_new_keys: bool,
    pub value: &'a Value,
}

impl<'a> Carrier<'a> {
    /// The fields at `pointers` that still have a place in `written`.
    pub fn carry(&self, pointers: &[String], written: &Value) -> Vec<Carried<'a>> {
        pointers.iter().filter_map(|pointer| self.relocate(pointer, written)).collect()
    }

    /// A field in a list goes with its item: the one that has its keys, or else one that agrees with it or has its
    /// name, or else stands in its place in a list as long.
    fn relocate(&self, pointer: &str, written: &Value) -> Option<Carried<'a>> {
        let value = self.stored.pointer(pointer)?;
        let mut field =
            Carried { pointer: String::new(), is_in_list: false, is_guess: false, has_new_keys: false, value };
        let mut old = self.visible;
        let mut new = written;
        for name in names(pointer) {
            let Value::Array(old_items) = old else {
                old = &old[&name];
                new = &new[&name];
                field.pointer = step(&field.pointer, &name);
                continue;
            };
            let old_index: usize = name.parse().ok()?;
            let new_items = new.as_array()?;
            old = old_items.get(old_index)?;
            let keys = self.versions.iter().find_map(|rules| list_keys(&rules.at(written, &field.pointer)));
            // The client's version may not have the keys, or may leave one to its default.
            let has_keys = |keys: &Vec<&str>| keys.iter().all(|key| old.get(key).is_some());
            let keys = keys.filter(|keys| !keys.is_empty() && has_keys(keys));
            let by_keys = keys.as_ref().and_then(|keys| find_by_keys(old, old_index, new_items, keys));
            let is_anothers = |index: &usize| {
                keys.as_ref().is_some_and(|keys| find_by_keys(&new_items[*index], *index, old_items, keys).is_some())
            };
            let found = by_keys.or_else(|| find_item(old, old_index, new_items).filter(|index| !is_anothers(index)));
            let new_index = match found {
                Some(index) => index,
                None if old_items.len() == new_items.len() && !is_anothers(&old_index) => {
                    field.is_guess = true;
                    field.has_new_keys |= keys.is_some();
                    old_index
                }
                None => return None,
            };
            new = &new_items[new_index];
            field.pointer = step(&field.pointer, &new_index.to_string());
            field.is_in_list = true;
        }
        Some(field)
    }
}

/// Puts back the write-only fields that the client left out, and refuses if the place of one is a guess.
pub fn restore_secrets(written: &mut Value, secrets: &[Carried]) -> Result<(), ApiError> {
    for secret in secrets {
        let was_sent = written.pointer(&secret.pointer).is_some();
        if was_sent {
            continue;
        }
        let is_restored = insert(written, &secret.pointer, secret.value.clone());
        if is_restored && secret.is_guess {
            let field = format!("properties.{}", dotted(&secret.pointer));
            let message = format!("{field} is write-only, and its item has changed; send it again.");
            return Err(invalid(message).about(field));
        }
    }
    Ok(())
}

fn find_by_keys(item: &Value, old_index: usize, candidates: &[Value], keys: &[&str]) -> Option<usize> {
    let mut indexes = (old_index..candidates.len()).chain((0..old_index.min(candidates.len())).rev());
    indexes.find(|index| {
        spend(keys.len());
        has_same_keys(item, &candidates[*index], keys)
    })
}

/// The index, at or near `old_index`, of a candidate that agrees with `item`, or else of one that has its name.
fn find_item(item: &Value, old_index: usize, candidates: &[Value]) -> Option<usize> {
    let nearby = old_index.saturating_sub(NEARBY)..old_index + NEARBY;
    let mut indexes = std::iter::once(old_index).chain(nearby).filter(|index| *index < candidates.len());
    if let Some(index) = indexes.clone().find(|index| agrees(item, &candidates[*index])) {
        return Some(index);
    }
    let name = item.get("name")?;
    indexes.find(|index| candidates[*index]["name"] == *name)
}

/// Whether two items are equal, or have fields in common and are equal in all of those.
fn agrees(item: &Value, other: &Value) -> bool {
    spend(1 + item.as_object().map_or(0, |fields| fields.len()));
    if item == other {
        return true;
    }
    let Some(fields) = item.as_object() else { return false };
    let mut has_common_field = false;
    for (name, value) in fields {
        let Some(other_value) = other.get(name) else { continue };
        if other_value != value {
            return false;
        }
        has_common_field = true;
    }
    has_common_field
}
