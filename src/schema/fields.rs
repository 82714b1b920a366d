//! What a JSON Schema says about the fields of a value: their defaults, and which are secret or declared.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Map, Value};

use super::budget::{Budget, spend, spend_much};
use super::costs::{matching, states};
use super::marks::is_secret;
use crate::arm::ApiError;
use crate::arm::message::invalid;
use crate::arm::pointer::{names, step};

/// A schema that refers to itself could add defaults for ever.
const MAX_DEFAULT_DEPTH: usize = 64;
const MAX_DEFAULT_BYTES: usize = 1 << 20;
/// An object takes far more memory than its text.
const OBJECT_DEFAULT_STEPS: usize = 2000;
const MAX_CACHED_PATTERN_BYTES: usize = 32 << 20;
const CERTAIN: &[&str] = &["allOf"];
/// A field that is secret, or declared, in any branch is taken to be so.
pub(super) const POSSIBLE: &[&str] = &["allOf", "anyOf", "oneOf", "then", "else"];

#[derive(Clone, Copy)]
pub struct FieldRules<'a>(pub &'a Value);

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Field(&'a str),
    Item(usize),
}

impl Place<'_> {
    pub fn below(self, holder: &str) -> String {
        let pointer = match self {
            Self::Field(name) => step(holder, name),
            Self::Item(index) => format!("{holder}/{index}"),
        };
        // Pointers are kept, so this bounds their memory.
        spend(pointer.len() / 2);
        pointer
    }
}

pub(super) fn is_read_only(schema: &Value) -> bool {
    schema["readOnly"] == true
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

fn forbids_null(schema: &Value) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let is_typed = types.iter().all(|name| name.is_string() && name != "null" && name != "any");
    is_typed && schema["nullable"] != true
}

impl<'a> FieldRules<'a> {
    /// The schemas that the whole value must fit.
    pub fn top(self) -> Vec<&'a Value> {
        self.expand(vec![self.0], CERTAIN)
    }

    /// The schemas that a field or an item must fit, given those of what holds it.
    pub fn inside(self, schemas: &[&'a Value], place: Place) -> Vec<&'a Value> {
        self.expand(applying_at(schemas, place), CERTAIN)
    }

    /// The schemas that the part of `value` at `pointer` must fit, or would have to if it were there.
    pub fn at(self, value: &Value, pointer: &str) -> Vec<&'a Value> {
        self.follow(self.top(), value, pointer, CERTAIN)
    }

    /// Goes from the schemas of `value` to those of its part at `pointer`.
    pub(super) fn follow(
        self,
        mut schemas: Vec<&'a Value>,
        mut value: &Value,
        pointer: &str,
        combinators: &[&str],
    ) -> Vec<&'a Value> {
        for name in names(pointer) {
            let index = name.parse::<usize>().ok().filter(|_| value.is_array());
            let place = index.map_or(Place::Field(&name), Place::Item);
            schemas = self.expand(applying_at(&schemas, place), combinators);
            value = index.map_or(&value[&name], |index| &value[index]);
        }
        schemas
    }

    /// The schemas, and those that a value may fit by one of their branches.
    pub fn with_alternatives(self, schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        self.expand(schemas, POSSIBLE)
    }

    /// Calls `edit` with the pointer, the schemas and the fields of each object that has a schema, outermost first.
    pub fn edit_objects(self, value: &mut Value, edit: &mut impl FnMut(&str, &[&'a Value], &mut Map<String, Value>)) {
        let mut open = vec![(String::new(), self.top(), value)];
        while let Some((pointer, schemas, value)) = open.pop() {
            let inner: Vec<_> = match value {
                Value::Object(fields) => {
                    edit(&pointer, &schemas, fields);
                    let nested = fields.iter_mut().filter(|(_, inner)| is_container(inner));
                    nested.map(|(name, inner)| (Place::Field(name), inner)).collect()
                }
                Value::Array(items) => {
                    let nested = items.iter_mut().enumerate().filter(|(_, inner)| is_container(inner));
                    nested.map(|(index, inner)| (Place::Item(index), inner)).collect()
                }
                _ => Vec::new(),
            };
            for (place, inner) in inner {
                let applying = self.inside(&schemas, place);
                if !applying.is_empty() {
                    open.push((place.below(&pointer), applying, inner));
                }
            }
        }
    }

    /// Takes a field that is null, and may not be, as left out.
    pub fn drop_nulls(self, value: &mut Value) {
        self.edit_objects(value, &mut |_, schemas, fields| {
            let may_be_null = |name: &str| !self.inside(schemas, Place::Field(name)).into_iter().any(forbids_null);
            fields.retain(|name, value| !value.is_null() || may_be_null(name));
        });
    }

    /// Gives each missing field its default.
    pub fn apply_defaults(self, value: &mut Value) -> Result<(), ApiError> {
        let filled = Budget::FULL.run(|| self.fill(vec![self.0], value, 0, &mut { MAX_DEFAULT_BYTES }));
        let filled = filled.ok_or_else(|| invalid("The schema's defaults are too costly to apply."))?;
        filled.ok_or_else(|| invalid("The schema's defaults add over 1 MiB, or nest without end."))
    }

    fn fill(self, schemas: Vec<&'a Value>, value: &mut Value, depth: usize, room: &mut usize) -> Option<()> {
        let schemas = self.expand(schemas, CERTAIN);
        let descend = |place, inner: &mut Value, room: &mut usize| {
            if !is_container(inner) {
                return Some(());
            }
            let applying = applying_at(&schemas, place);
            if applying.is_empty() { Some(()) } else { self.fill(applying, inner, depth + 1, room) }
        };
        match value {
            Value::Object(fields) => {
                for (name, inner) in schemas.iter().filter_map(|schema| schema["properties"].as_object()).flatten() {
                    spend(1);
                    if fields.contains_key(name) {
                        continue;
                    }
                    let default = self.expand(vec![inner], CERTAIN).into_iter().find_map(|inner| inner.get("default"));
                    let Some(default) = default else { continue };
                    if depth >= MAX_DEFAULT_DEPTH {
                        return None;
                    }
                    let bytes = name.len() + default.to_string().len();
                    spend(bytes + if default.is_object() { OBJECT_DEFAULT_STEPS } else { 0 });
                    *room = room.checked_sub(bytes)?;
                    fields.insert(name.clone(), default.clone());
                }
                fields.iter_mut().try_for_each(|(name, inner)| descend(Place::Field(name), inner, room))
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().try_for_each(|(index, inner)| descend(Place::Item(index), inner, room))
            }
            _ => Some(()),
        }
    }

    /// Whether what these schemas apply to is secret. A list of secrets is one secret.
    pub(super) fn hides(self, schemas: &[&'a Value]) -> bool {
        let items = self.expand(applying_at(schemas, Place::Item(usize::MAX)), POSSIBLE);
        schemas.iter().chain(&items).any(|schema| is_secret(schema))
    }

    /// The JSON pointers of the write-only fields that `value` has.
    pub fn secrets(self, value: &Value) -> Vec<String> {
        let mut found = Vec::new();
        self.walk(value, |pointer, schemas, _| {
            let is_hidden = self.hides(schemas);
            if is_hidden {
                found.push(pointer.to_owned());
            }
            !is_hidden
        });
        found
    }

    /// The JSON pointers of the fields of `value` that the schema names.
    pub fn declared(self, value: &Value) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        self.walk(value, |pointer, _, is_named| {
            if is_named {
                found.insert(pointer.to_owned());
            }
            true
        });
        found
    }

    /// Visits each part of `value` that a schema may apply to, and says whether `properties` names it.
    /// `visit` returns whether to look inside.
    fn walk(self, value: &Value, mut visit: impl FnMut(&str, &[&'a Value], bool) -> bool) {
        let mut open = vec![(self.expand(vec![self.0], POSSIBLE), value, String::new())];
        while let Some((schemas, value, pointer)) = open.pop() {
            let fields = value.as_object().into_iter().flatten().map(|(name, inner)| (Place::Field(name), inner));
            let items =
                value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (Place::Item(index), inner));
            for (place, inner) in fields.chain(items) {
                let applying = self.expand(applying_at(&schemas, place), POSSIBLE);
                if applying.is_empty() {
                    continue;
                }
                let pointer = place.below(&pointer);
                let is_named = match place {
                    Place::Field(name) => schemas.iter().any(|schema| schema["properties"].get(name).is_some()),
                    Place::Item(_) => false,
                };
                if visit(&pointer, &applying, is_named) {
                    open.push((applying, inner, pointer));
                }
            }
        }
    }

    /// What a `$ref` points at.
    pub fn referred(self, target: &str) -> Option<&'a Value> {
        let encoded = target.strip_prefix('#')?;
        let pointer = percent_encoding::percent_decode_str(encoded).decode_utf8().ok()?;
        self.0.pointer(&pointer)
    }

    /// The schemas, with those that they refer to or combine.
    fn expand(self, mut schemas: Vec<&'a Value>, combinators: &[&str]) -> Vec<&'a Value> {
        let mut next = 0;
        let mut added = HashSet::new();
        let given = schemas.len();
        while let Some(schema) = schemas.get(next).copied() {
            spend(1);
            let combined = combinators.iter().filter_map(|name| schema.get(name));
            let combined =
                combined.flat_map(|inner| inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice));
            for inner in combined.chain(schema["$ref"].as_str().and_then(|target| self.referred(target))) {
                spend(given);
                let is_given = schemas[..given].iter().any(|known| std::ptr::eq(*known, inner));
                if !is_given && added.insert(std::ptr::from_ref(inner)) {
                    schemas.push(inner);
                }
            }
            next += 1;
        }
        schemas
    }
}

pub(super) fn applying_at<'a>(schemas: &[&'a Value], place: Place) -> Vec<&'a Value> {
    let mut applying = Vec::new();
    for schema in schemas {
        spend(1);
        let before = applying.len();
        let otherwise = match place {
            Place::Field(name) => {
                let patterned = schema["patternProperties"].as_object().into_iter().flatten();
                applying.extend(schema["properties"].get(name));
                applying.extend(patterned.filter(|(pattern, _)| is_match(pattern, name)).map(|(_, inner)| inner));
                "additionalProperties"
            }
            Place::Item(index) => {
                // Drafts before 2020 write a tuple as a list of `items`.
                applying.extend(schema["prefixItems"].get(index).or(schema["items"].get(index)));
                "items"
            }
        };
        let is_unmatched = applying.len() == before;
        if is_unmatched && schema[otherwise].is_object() {
            applying.push(&schema[otherwise]);
        }
    }
    applying
}

/// Compiled patterns, which are all forgotten when they take too much memory.
#[derive(Default)]
struct Patterns {
    compiled: HashMap<String, Option<Arc<Regex>>>,
    bytes: usize,
}

fn compiled(pattern: &str) -> Option<Arc<Regex>> {
    const BYTES_PER_STATE: usize = 1 << 10;
    static PATTERNS: LazyLock<Mutex<Patterns>> = LazyLock::new(Mutex::default);
    if let Some(known) = PATTERNS.lock().compiled.get(pattern) {
        return known.clone();
    }
    spend_much();
    let regex = Regex::new(pattern).ok().map(Arc::new);
    let bytes = states(pattern).max(pattern.len()).saturating_mul(BYTES_PER_STATE);
    let mut patterns = PATTERNS.lock();
    if patterns.bytes > MAX_CACHED_PATTERN_BYTES {
        *patterns = Patterns::default();
    }
    patterns.bytes += bytes.min(MAX_CACHED_PATTERN_BYTES / 4);
    patterns.compiled.insert(pattern.to_owned(), regex.clone());
    regex
}

/// A pattern that does not compile matches all, and so hides too much.
fn is_match(pattern: &str, name: &str) -> bool {
    spend(matching(name, states(pattern)));
    compiled(pattern).is_none_or(|regex| regex.is_match(name))
}
