//! One stored document, seen through the schemas of all of a type's API versions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

use crate::arm::message::invalid;
use crate::arm::pointer::{dotted, insert, names, remove, step};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::schema::Schema;
use crate::sdk::registration::ApiVersion;
use crate::sdk::resource::{Properties, STATE};
use crate::server::model::catalog::Catalog;
use crate::server::model::routing::type_key;

const NEARBY: usize = 100;

/// Compiled schemas by the key of their version, with the ETag that each was compiled at.
#[derive(Default)]
pub struct Compiled(RwLock<HashMap<String, (i64, Arc<Schema>)>>);

pub struct Versions {
    /// Nothing if the location offers a version that has no record.
    asked: Option<Arc<Schema>>,
    all: Vec<Arc<Schema>>,
}

impl Compiled {
    pub fn versions(&self, catalog: &Catalog, id: &ResourceId, asked: &str) -> Result<Versions, ApiError> {
        let mut versions = Versions { asked: None, all: Vec::new() };
        for (record, version) in catalog.each::<ApiVersion>(&type_key(id)) {
            let known = self
                .0
                .read()
                .get(record.id.key())
                .filter(|(etag, _)| *etag == record.etag)
                .map(|(_, schema)| schema.clone());
            let schema = known.map_or_else(|| Schema::compile(&version.schema).map(Arc::new), Ok)?;
            if Arc::strong_count(&schema) == 1 {
                self.0.write().insert(record.id.key().to_owned(), (record.etag, schema.clone()));
            }
            versions.asked = record.id.name().eq_ignore_ascii_case(asked).then(|| schema.clone()).or(versions.asked);
            versions.all.push(schema);
        }
        Ok(versions)
    }
}

fn into_properties(value: Value) -> Properties {
    if let Value::Object(properties) = value { properties } else { Properties::new() }
}

fn refuse(errors: Vec<ErrorDetail>) -> Result<(), ApiError> {
    let Some(first) = errors.first() else { return Ok(()) };
    let others = if errors.len() > 1 { format!(", and {} more", errors.len() - 1) } else { String::new() };
    Err(invalid(format!("{}{others}.", first.message))
        .about(first.target.clone().unwrap_or_default())
        .with_details(errors))
}

impl Versions {
    /// A field that is write-only in any version is hidden in all.
    fn secret_pointers(&self, value: &Value) -> Vec<String> {
        self.all.iter().flat_map(|schema| schema.field_rules().secrets(value)).collect()
    }

    pub fn hide_secrets(&self, properties: &mut Properties) {
        let mut value = Value::Object(std::mem::take(properties));
        self.secret_pointers(&value).iter().for_each(|pointer| remove(&mut value, pointer));
        *properties = into_properties(value);
    }

    /// The write-only fields alone, where they stand in `properties`. A list that has any is given whole.
    pub fn secrets(&self, properties: Properties) -> Value {
        let (value, mut found) = (Value::Object(properties), serde_json::json!({}));
        for pointer in self.secret_pointers(&value) {
            let (mut source, mut target) = (&value, &mut found);
            for name in names(&pointer) {
                if source.is_object() {
                    (source, target) = (&source[&name], &mut target[name]);
                }
            }
            *target = source.clone();
        }
        found
    }

    /// Turns what a client wrote into what is stored. Whatever the client could not see or write stays as it was:
    /// the status, write-only fields that it left out, and fields that only another version declares.
    pub fn complete(
        &self,
        written: &mut Properties,
        stored: Option<&Properties>,
        keeps_secrets: bool,
    ) -> Result<(), ApiError> {
        let (state, _) = (written.remove(STATE), written.remove("status"));
        let (mut value, stored) =
            (Value::Object(std::mem::take(written)), stored.cloned().map_or(Value::Null, Value::Object));
        let (secrets, foreign, mut seen) =
            (self.secret_pointers(&stored), self.foreign_pointers(&stored), stored.clone());
        secrets.iter().chain(&foreign).for_each(|pointer| remove(&mut seen, pointer));
        // Where each of those fields is now, and what it was.
        let moved = |pointers: Vec<String>| -> Vec<_> {
            pointers
                .iter()
                .filter_map(|pointer| Some((relocate(pointer, &seen, &value)?, stored.pointer(pointer)?)))
                .collect()
        };
        let (secrets, mut foreign) = (moved(if keeps_secrets { secrets } else { Vec::new() }), moved(foreign));
        for ((pointer, is_guess), old) in secrets {
            if value.pointer(&pointer).is_none() && insert(&mut value, &pointer, old.clone()) && is_guess {
                let field = format!("properties.{}", dotted(&pointer));
                return Err(
                    invalid(format!("{field} is write-only, and its item has changed; send it again.")).about(field)
                );
            }
        }
        foreign.retain(|((pointer, _), old)| value.pointer(pointer).is_none_or(|new| new == *old));
        if let Some(asked) = &self.asked {
            foreign.iter().for_each(|((pointer, _), _)| remove(&mut value, pointer));
            asked.field_rules().apply_defaults(&mut value)?;
            refuse(asked.errors(&value, "properties", |pointer| !is_status(pointer)))?;
        }
        let kept = foreign
            .iter()
            .map(|((pointer, _), old)| (pointer.as_str(), *old))
            .chain(stored.get("status").map(|status| ("/status", status)));
        for (pointer, old) in kept {
            insert(&mut value, pointer, old.clone());
        }
        *written = into_properties(value);
        written.extend(state.map(|state| (STATE.to_owned(), state)));
        Ok(())
    }

    /// The outermost fields that another version declares, and the one that was asked for does not.
    fn foreign_pointers(&self, stored: &Value) -> Vec<String> {
        let Some(asked) = self.asked.as_ref().filter(|_| self.all.len() > 1) else { return Vec::new() };
        let (own, all) = (
            asked.field_rules().declared(stored),
            self.all.iter().flat_map(|schema| schema.field_rules().declared(stored)),
        );
        let others: BTreeSet<_> = all.filter(|pointer| !own.contains(pointer) && !is_status(pointer)).collect();
        let is_outermost =
            |pointer: &&String| !pointer.match_indices('/').any(|(end, _)| others.contains(&pointer[..end]));
        others.iter().filter(is_outermost).cloned().collect()
    }

    /// Checks `status` alone, since the rest may have been written under an older schema.
    pub fn check_status(&self, properties: &Properties) -> Result<(), ApiError> {
        let value = Value::Object(properties.clone());
        self.asked.as_ref().map_or(Ok(()), |asked| refuse(asked.errors(&value, "properties", is_status)))
    }
}

fn is_status(pointer: &str) -> bool {
    crate::arm::is_within(pointer, "/status")
}

/// Where the field at `pointer` in `old` belongs in `new`, and whether that is a guess. A field in a list
/// goes with its item: one that agrees with it, or has its name, or else stands in its place in a list as long.
fn relocate(pointer: &str, mut old: &Value, mut new: &Value) -> Option<(String, bool)> {
    let (mut moved, mut is_guess) = (String::new(), false);
    for mut name in names(pointer) {
        if let Value::Array(items) = old {
            let (index, candidates): (usize, _) = (name.parse().ok()?, new.as_array()?);
            old = items.get(index)?;
            let agrees = |other: &Value| {
                let mut common = old
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter_map(|(name, value)| Some(other.get(name)? == value))
                    .peekable();
                other == old || (common.peek().is_some() && common.all(|is_equal| is_equal))
            };
            // Nearby first, and not far, so that a long list takes no quadratic time.
            let near = || {
                [index]
                    .into_iter()
                    .chain(index.saturating_sub(NEARBY)..index + NEARBY)
                    .filter(|at| *at < candidates.len())
            };
            let found = near()
                .find(|at| agrees(&candidates[*at]))
                .or(near().find(|at| old.get("name").is_some_and(|name| candidates[*at]["name"] == *name)));
            is_guess |= found.is_none();
            let at = found.or((items.len() == candidates.len()).then_some(index))?;
            (new, name) = (&candidates[at], at.to_string());
        } else {
            (old, new) = (&old[&name], &new[&name]);
        }
        moved = step(&moved, &name);
    }
    Some((moved, is_guess))
}
