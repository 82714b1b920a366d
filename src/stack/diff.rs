//! How a resource differs from what is wanted.
//!
//! A provider adds fields of its own, so a field that the file lacks counts only if the stack once wrote it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::template::Rendered;
use crate::arm::pointer::{dotted, step, touches};
use crate::sdk::redaction::{HIDDEN, Redaction};
use crate::sdk::stack_record::Member;
use crate::sdk::stateful::same;

const UNKNOWN: &str = "(known after apply)";

/// One field that would change. A value that is secret or not yet known is given as words in brackets.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldChange {
    /// Such as `properties.size`.
    pub field: String,
    /// Nothing if the field is new.
    pub before: Option<Value>,
    /// Nothing if it is taken away.
    pub after: Option<Value>,
}

/// The pointers of everything that has nothing inside it.
pub fn leaves(value: &Value) -> Vec<String> {
    fn collect(value: &Value, pointer: String, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(name, inner)| collect(inner, step(&pointer, name), found))
            }
            Value::Array(items) if !items.is_empty() => {
                items.iter().enumerate().for_each(|(index, inner)| collect(inner, format!("{pointer}/{index}"), found))
            }
            _ => found.push(pointer),
        }
    }
    let mut found = Vec::new();
    collect(value, String::new(), &mut found);
    found
}

/// The properties that a body sets, and whether each is sensitive: what the record keeps.
pub fn fields(wanted: &Rendered) -> BTreeMap<String, bool> {
    let own = leaves(&wanted.value).into_iter().filter_map(|pointer| {
        // The names inside a sensitive value may be secret too.
        let secret = wanted.sensitive.iter().find(|secret| crate::arm::is_within(&pointer, secret));
        pointer
            .starts_with("/properties/")
            .then(|| secret.map_or((pointer.clone(), false), |secret| (secret.clone(), true)))
    });
    own.collect()
}

/// A resource's location in one spelling, unless it is `global`.
pub fn place(resource: &Value) -> Option<String> {
    resource["location"].as_str().map(|place| place.replace(' ', "").to_lowercase()).filter(|place| place != "global")
}

pub struct Comparison<'a> {
    pub wanted: &'a Rendered,
    /// The resource, with its secrets in place if the provider gives them.
    pub live: &'a Value,
    /// What the stack wrote last time.
    pub member: Option<&'a Member>,
    /// Write-only fields whose present value cannot be learned, and which are as they were last written.
    pub sealed: &'a [String],
    pub redaction: &'a Redaction,
}

impl Comparison<'_> {
    /// The pointers of the fields that differ.
    pub fn differing(&self) -> Vec<String> {
        let (wanted, live, mut found) = (&self.wanted.value, self.live, Vec::new());
        // Radius's providers answer `global`, whatever was sent.
        let has_drifted = place(live).is_some() && place(wanted).is_some();
        let is_new = self.member.is_some_and(|member| member.location != place(wanted));
        if (has_drifted || is_new) && place(live) != place(wanted) {
            found.push("/location".into());
        }
        let stale_tags =
            live["tags"].as_object().into_iter().flatten().filter(|(name, _)| wanted["tags"].get(name).is_none());
        found.extend(stale_tags.map(|(name, _)| step("/tags", name)));
        // A proxy resource keeps no tags at all.
        for part in ["tags", "properties"].into_iter().filter(|part| {
            *part == "properties" || live.is_null() || live.get("location").or(live.get("tags")).is_some()
        }) {
            for (name, inner) in wanted[part].as_object().into_iter().flatten() {
                self.compare(inner, step(&format!("/{part}"), name), &mut found);
            }
        }
        let is_dropped = |at: &&String| {
            wanted.pointer(at).is_none()
                && live.pointer(at).is_some()
                && !touches(&found, at)
                && !touches(&self.wanted.unknown, at)
        };
        let dropped: Vec<_> = self.written().map(|(at, _)| at).filter(is_dropped).cloned().collect();
        found.extend(dropped);
        found
    }

    fn written(&self) -> impl Iterator<Item = (&String, &bool)> {
        self.member.into_iter().flat_map(|member| &member.fields)
    }

    fn compare(&self, wanted: &Value, pointer: String, found: &mut Vec<String>) {
        match (wanted, self.live.pointer(&pointer)) {
            _ if self.wanted.unknown.contains(&pointer) => found.push(pointer),
            _ if self.sealed.iter().any(|hidden| crate::arm::is_within(&pointer, hidden)) => {}
            (_, Some(live)) if self.wanted.sensitive.contains(&pointer) => {
                found.extend((!same(wanted, live)).then_some(pointer))
            }
            (Value::Object(fields), live)
                if live.is_none_or(Value::is_object) && !self.wanted.sensitive.contains(&pointer) =>
            {
                fields.iter().for_each(|(name, inner)| self.compare(inner, step(&pointer, name), found));
            }
            (Value::Array(items), Some(Value::Array(live))) if items.len() == live.len() => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, inner)| self.compare(inner, format!("{pointer}/{index}"), found));
            }
            // Many providers leave out what is empty.
            (Value::Null, None) => {}
            (Value::Array(items), None | Some(Value::Null)) if items.is_empty() => {}
            (_, live) => found.extend((!live.is_some_and(|live| same(wanted, live))).then_some(pointer)),
        }
    }

    pub fn describe(&self, pointer: &str) -> FieldChange {
        let was_sensitive = self.written().filter(|(_, is_sensitive)| **is_sensitive).map(|(pointer, _)| pointer);
        let is_hidden = touches(self.wanted.sensitive.iter().chain(was_sensitive), pointer);
        let shown = |value: &Value| {
            if is_hidden || self.redaction.is_in(&value.to_string()) { json!(HIDDEN) } else { value.clone() }
        };
        let after = if touches(&self.wanted.unknown, pointer) {
            Some(json!(UNKNOWN))
        } else {
            self.wanted.value.pointer(pointer).map(shown)
        };
        let field = dotted(pointer);
        FieldChange { field, before: self.live.pointer(pointer).map(shown), after }
    }
}
