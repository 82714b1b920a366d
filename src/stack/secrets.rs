//! A resource's write-only fields: reading them, sealing those that cannot be read, and keeping withheld ones.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::likeness::says;
use super::resolve::Wanted;
use super::rules::Keeper;
use super::template::Rendered;
use crate::arm::pointer;
use crate::sdk::crypto;
use crate::sdk::redaction::HIDDEN;
use crate::sdk::stack_record::Member;

/// A resource with its secrets in place.
pub struct Revealed {
    pub live: Value,
    /// The wanted write-only fields that the provider does not show even so.
    pub unreadable: Vec<String>,
    /// The write-only fields that the stack once wrote, that the file no longer has, and that may still be there.
    pub removed: Vec<String>,
}

/// What `listSecrets` has for a field.
pub fn listed<'a>(live: &'a Value, field: &str) -> Option<&'a Value> {
    live.pointer(&field.replacen("/properties", "/secrets", 1))
}

/// The pointer of the innermost item of a list that holds this field.
pub fn item_around(field: &str) -> Option<&str> {
    let mut above = field.match_indices('/').map(|(end, _)| &field[..end]).rev();
    above.find(|holder| holder.rsplit('/').next().is_some_and(|name| name.parse::<usize>().is_ok()))
}

impl Wanted {
    /// What was written to a field. A Terraform type lists its outputs, which may have the names of its variables.
    fn listed_input<'a>(&self, live: &'a Value, field: &str) -> Option<&'a Value> {
        listed(live, field).filter(|_| self.rules.keeper != Keeper::Terraform)
    }

    /// The write-only fields that the stack once wrote, and that `body` lacks.
    pub fn unwanted_secrets(&self, body: &Rendered, live: &Value, member: Option<&Member>) -> Vec<String> {
        let is_wanted = |field: &str| {
            let is_undecided = pointer::covers(body.unknown.iter().chain(&body.withheld), field);
            body.value.pointer(field).is_some() || is_undecided
        };
        let written = member.into_iter().flat_map(|member| member.fields.keys());
        let unwanted: Vec<_> = written.filter(|field| !is_wanted(field)).collect();
        // A webhook cannot be without its secret.
        if unwanted.is_empty() || self.rules.keeper == Keeper::Server {
            return Vec::new();
        }
        let mut as_written = live.clone();
        for field in &unwanted {
            pointer::insert(&mut as_written, field, Value::Null);
        }
        let mut secrets = self.rules.write_only(&as_written);
        secrets.retain(|secret| unwanted.contains(&secret));
        secrets
    }

    pub fn reveal(&self, body: &Rendered, shown: &Value, member: Option<&Member>) -> Revealed {
        let mut live = shown.clone();
        let mut unreadable = Vec::new();
        for field in self.rules.write_only(&body.value) {
            if let Some(secret) = self.listed_input(shown, &field) {
                pointer::insert(&mut live, &field, secret.clone());
            }
            let is_missing = live.pointer(&field).is_none_or(Value::is_null);
            if live.is_object() && is_missing {
                unreadable.push(field);
            }
        }
        let lists_all = self.rules.keeper == Keeper::BuiltIn && shown["secrets"].is_object();
        let mut removed = self.unwanted_secrets(body, shown, member);
        removed.retain(|field| !lists_all || listed(shown, field).is_some());
        for field in &removed {
            pointer::insert(&mut live, field, listed(shown, field).cloned().unwrap_or(json!(HIDDEN)));
        }
        Revealed { live, unreadable, removed }
    }

    /// What a later plan compares the fields with that the provider does not show, if there are any.
    pub fn seal(&self, body: &Rendered, live: &Value, like: Option<&str>) -> Option<String> {
        let unreadable = self.reveal(body, live, None).unreadable;
        let values: BTreeMap<_, _> = unreadable.iter().map(|at| (at, body.value.pointer(at))).collect();
        if values.is_empty() {
            return None;
        }
        Some(crypto::seal(&json!(values).to_string(), like))
    }

    /// Gives the fields that a revision did not record the values that the resource has now.
    pub fn keep_withheld(&self, body: &mut Rendered, live: &Value) {
        let mut recorded = body.value.clone();
        for field in &body.withheld {
            pointer::remove(&mut recorded, field);
        }
        for field in &body.withheld {
            // Another item may stand in its place now.
            let items = item_around(field).map(|item| (recorded.pointer(item), live.pointer(item)));
            let is_same_item = items.is_none_or(|items| matches!(items, (Some(old), Some(new)) if says(old, new)));
            let present =
                self.listed_input(live, field).or(live.pointer(field)).filter(|value| is_same_item && !value.is_null());
            match (present, body.value.pointer_mut(field)) {
                (Some(present), Some(place)) => place.clone_from(present),
                (Some(present), None) => drop(pointer::insert(&mut body.value, field, present.clone())),
                (None, _) => {
                    pointer::remove(&mut body.value, field);
                    body.left_out.push(field.clone());
                }
            }
        }
    }
}
