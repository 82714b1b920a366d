//! How a resource differs from what is wanted.
//!
//! A provider adds fields of its own, so a field that the file lacks counts only if the stack once wrote it.
//! The built-in provider adds none but defaults, and drops what a write lacks, so there every field counts.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::template::Rendered;
use crate::arm::is_within;
use crate::arm::pointer::{covers, dotted, step, touches};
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
                for (name, inner) in fields {
                    collect(inner, step(&pointer, name), found);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, inner) in items.iter().enumerate() {
                    collect(inner, format!("{pointer}/{index}"), found);
                }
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
    let mut fields = BTreeMap::new();
    for pointer in leaves(&wanted.value) {
        if !pointer.starts_with("/properties/") {
            continue;
        }
        // The names inside a sensitive value may be secret too.
        match wanted.sensitive.iter().find(|secret| is_within(&pointer, secret)) {
            Some(secret) => fields.insert(secret.clone(), true),
            None => fields.insert(pointer, false),
        };
    }
    fields.extend(wanted.left_out.iter().map(|pointer| (pointer.clone(), true)));
    fields
}

/// A resource's location in one spelling, unless it is `global`.
pub fn location(resource: &Value) -> Option<String> {
    let location = resource["location"].as_str()?.replace(' ', "").to_lowercase();
    if location == "global" { None } else { Some(location) }
}

/// The fields of an object; anything else has none.
fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub struct Comparison<'a> {
    pub wanted: &'a Rendered,
    /// What is wanted, with the schema's defaults.
    pub completed: &'a Value,
    /// The resource, with its secrets in place if the provider gives them.
    pub live: &'a Value,
    /// What the stack wrote last time.
    pub member: Option<&'a Member>,
    /// What is not compared.
    pub settled: &'a [String],
    /// What a write leaves as it is, unless the file names it; nothing if the provider may add any field.
    pub left_alone: Option<&'a [String]>,
    /// Whether a value that is not known yet may have been made from a secret.
    pub follows_secrets: bool,
    pub redaction: &'a Redaction,
}

impl Comparison<'_> {
    /// The pointers of the fields that differ.
    pub fn differing(&self) -> Vec<String> {
        let wanted = &self.wanted.value;
        let live = self.live;
        let mut found = Vec::new();
        if self.location_differs() {
            found.push("/location".into());
        }
        for (name, _) in entries(&live["tags"]) {
            if wanted["tags"].get(name).is_none() {
                found.push(step("/tags", name));
            }
        }
        // A proxy resource keeps no tags at all.
        let keeps_tags = live.is_null() || live.get("location").is_some() || live.get("tags").is_some();
        if keeps_tags {
            self.compare_fields(&wanted["tags"], "/tags", &mut found);
        }
        self.compare_fields(&wanted["properties"], "/properties", &mut found);

        let mut surplus = Vec::new();
        match self.left_alone {
            Some(left_alone) => self.find_surplus(&live["properties"], "/properties", left_alone, &mut surplus),
            None => surplus.extend(self.dropped()),
        }
        surplus.retain(|pointer| !touches(&found, pointer) && !touches(&self.wanted.unknown, pointer));
        found.extend(surplus);
        found
    }

    /// What the stack wrote, the file no longer has, and is not at its default.
    fn dropped(&self) -> Vec<String> {
        let mut dropped = Vec::<String>::new();
        for (pointer, _) in self.written() {
            if self.wanted.value.pointer(pointer).is_some() || covers(self.settled, pointer) {
                continue;
            }
            // A default that takes its place may be a whole list or object.
            let mut above = pointer.match_indices('/').map(|(end, _)| &pointer[..end]);
            let is_defaulted =
                |at: &&str| self.wanted.value.pointer(at).is_none() && self.completed.pointer(at).is_some();
            let field = above.find(is_defaulted).unwrap_or(pointer);
            let differs = self.live.pointer(field).is_some_and(|live| !self.is_as_completed(live, field));
            if differs && dropped.last().is_none_or(|last| last != field) {
                dropped.push(field.to_owned());
            }
        }
        dropped
    }

    /// What the resource has beyond what a write would leave.
    fn find_surplus(&self, live: &Value, pointer: &str, left_alone: &[String], found: &mut Vec<String>) {
        if self.live.is_null() || covers(left_alone, pointer) || covers(self.settled, pointer) {
            return;
        }
        match (live, self.completed.pointer(pointer)) {
            (Value::Object(fields), Some(Value::Object(_))) => {
                for (name, inner) in fields {
                    self.find_surplus(inner, &step(pointer, name), left_alone, found);
                }
            }
            (Value::Array(items), Some(Value::Array(others))) if items.len() == others.len() => {
                for (index, inner) in items.iter().enumerate() {
                    self.find_surplus(inner, &format!("{pointer}/{index}"), left_alone, found);
                }
            }
            _ if self.is_as_completed(live, pointer) => {}
            _ => found.push(pointer.to_owned()),
        }
    }

    fn is_as_completed(&self, live: &Value, pointer: &str) -> bool {
        self.completed.pointer(pointer).is_some_and(|completed| same(completed, live))
    }

    fn location_differs(&self) -> bool {
        let wanted = location(&self.wanted.value);
        let live = location(self.live);
        // Radius's providers answer `global`, whatever was sent.
        let both_have_one = live.is_some() && wanted.is_some();
        let file_has_changed = self.member.is_some_and(|member| member.location != wanted);
        (both_have_one || file_has_changed) && live != wanted
    }

    /// The pointers that the stack wrote last time, and whether each was sensitive.
    fn written(&self) -> impl Iterator<Item = (&String, &bool)> {
        self.member.into_iter().flat_map(|member| &member.fields)
    }

    fn compare_fields(&self, wanted: &Value, pointer: &str, found: &mut Vec<String>) {
        for (name, inner) in entries(wanted) {
            self.compare(inner, step(pointer, name), found);
        }
    }

    fn compare(&self, wanted: &Value, pointer: String, found: &mut Vec<String>) {
        if covers(self.settled, &pointer) {
            return;
        }
        if self.wanted.unknown.contains(&pointer) {
            found.push(pointer);
            return;
        }
        // A sensitive value is compared whole, since the names inside it may be secret too.
        let may_look_inside = !self.wanted.sensitive.contains(&pointer);
        match (wanted, self.live.pointer(&pointer)) {
            (Value::Object(fields), None) if fields.is_empty() && !self.live.is_null() => found.push(pointer),
            (Value::Object(_), None | Some(Value::Object(_))) if may_look_inside => {
                self.compare_fields(wanted, &pointer, found);
            }
            (Value::Array(items), Some(Value::Array(live))) if may_look_inside && items.len() == live.len() => {
                for (index, inner) in items.iter().enumerate() {
                    self.compare(inner, format!("{pointer}/{index}"), found);
                }
            }
            // The plan of a new resource lists only what holds something.
            (Value::Null, None) if self.live.is_null() => {}
            (Value::Array(items), None) if items.is_empty() && self.live.is_null() => {}
            (_, Some(live)) if same(wanted, live) || self.is_as_completed(live, &pointer) => {}
            _ => found.push(pointer),
        }
    }

    pub fn describe(&self, pointer: &str) -> FieldChange {
        let was_sensitive = self.written().filter(|(_, is_sensitive)| **is_sensitive).map(|(pointer, _)| pointer);
        let is_unknown = touches(&self.wanted.unknown, pointer);
        let before = self.live.pointer(pointer);
        let after = self.wanted.value.pointer(pointer).or(self.completed.pointer(pointer));
        // Where the new secret is, the old one was.
        let holds_secret = before.into_iter().chain(after).any(|value| self.redaction.is_in(&value.to_string()));
        let is_sensitive = touches(&self.wanted.sensitive, pointer) || touches(was_sensitive, pointer);
        let is_hidden = is_sensitive || holds_secret || (is_unknown && self.follows_secrets);
        let shown = |value: &Value| if is_hidden { json!(HIDDEN) } else { value.clone() };
        let before = before.map(shown);
        let after = if is_unknown { Some(json!(UNKNOWN)) } else { after.map(shown) };
        FieldChange { field: dotted(pointer), before, after }
    }
}

#[derive(Clone, Default)]
pub struct Difference {
    /// The fields of the body that differ.
    pub pointers: Vec<String>,
    /// The same, and a change of API version, for people.
    pub changes: Vec<FieldChange>,
    /// The write-only fields that are to go, which leaving them out of a PUT may not bring about.
    pub removed_secrets: Vec<String>,
}
