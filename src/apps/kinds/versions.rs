//! One stored document, seen through the schemas of all of a type's API versions.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

use crate::arm::message::invalid;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::model::catalog::Catalog;
use crate::model::routing::type_key;
use crate::model::schema::Schema;
use crate::model::spec::ApiVersion;
use crate::sdk::resource::{Properties, STATE};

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

/// The object that holds a JSON pointer's target, and the target's name in it.
fn holder<'a>(value: &'a mut Value, pointer: &str) -> Option<(&'a mut Properties, String)> {
    let (parent, name) = pointer.rsplit_once('/')?;
    Some((value.pointer_mut(parent)?.as_object_mut()?, name.replace("~1", "/").replace("~0", "~")))
}

fn remove(value: &mut Value, pointer: &str) {
    match holder(value, pointer) {
        Some((fields, name)) => drop(fields.remove(&name)),
        // An item of a list keeps its place.
        None => value.pointer_mut(pointer).into_iter().for_each(|item| *item = Value::Null),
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
        self.all.iter().flat_map(|schema| schema.secrets(value)).collect()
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
            for name in pointer.split('/').skip(1).map(|name| name.replace("~1", "/").replace("~0", "~")) {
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
        let state = written.remove(STATE);
        written.remove("status");
        let mut value = Value::Object(std::mem::take(written));
        let stored = stored.cloned().map_or(Value::Null, Value::Object);
        let restore = |value: &mut Value, pointer: &String| {
            if let Some(((fields, name), old)) = holder(value, pointer).zip(stored.pointer(pointer)) {
                fields.entry(name).or_insert_with(|| old.clone());
            }
        };
        if keeps_secrets {
            let mut seen = stored.clone();
            let secrets = self.secret_pointers(&stored);
            secrets.iter().for_each(|pointer| remove(&mut seen, pointer));
            // Inside a list, a secret belongs to its item and not to its place.
            let same_item = |pointer: &&String| {
                let mut ends = pointer.match_indices('/').map(|(end, _)| end);
                let item =
                    ends.find(|end| stored.pointer(&pointer[..*end]).is_some_and(Value::is_array)).and(ends.next());
                item.is_none_or(|end| seen.pointer(&pointer[..end]) == value.pointer(&pointer[..end]))
            };
            secrets
                .iter()
                .filter(same_item)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|pointer| restore(&mut value, pointer));
        }
        let mut foreign = vec!["/status".to_owned()];
        if let Some(asked) = &self.asked {
            let own = asked.declared(&stored);
            let others =
                self.all.iter().filter(|other| !Arc::ptr_eq(other, asked)).flat_map(|other| other.declared(&stored));
            foreign.extend(others.filter(|pointer| {
                !own.contains(pointer) && value.pointer(pointer).is_none_or(|new| Some(new) == stored.pointer(pointer))
            }));
            foreign.iter().for_each(|pointer| remove(&mut value, pointer));
            asked.apply_defaults(&mut value)?;
            refuse(asked.errors(&value, "properties", |field| !is_status(field)))?;
            if stored.get("status").is_some() {
                remove(&mut value, "/status");
            }
        }
        foreign.iter().for_each(|pointer| restore(&mut value, pointer));
        *written = into_properties(value);
        written.extend(state.map(|state| (STATE.to_owned(), state)));
        Ok(())
    }

    /// Checks `status` alone, since the rest may have been written under an older schema.
    pub fn check_status(&self, properties: &Properties) -> Result<(), ApiError> {
        let value = Value::Object(properties.clone());
        self.asked.as_ref().map_or(Ok(()), |asked| refuse(asked.errors(&value, "properties", is_status)))
    }
}

fn is_status(field: &str) -> bool {
    field == "properties.status" || field.starts_with("properties.status.")
}
