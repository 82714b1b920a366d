//! One stored document, seen through the schemas of all of a type's API versions.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::carrying::{Carrier, restore_secrets};
use crate::arm::ApiError;
use crate::arm::message::invalid;
use crate::arm::pointer::{insert, names, remove, step};
use crate::schema::WRITABLE_STATUS;
use crate::schema::faults::{Cause, Fault, refuse};
use crate::sdk::registration::ApiVersion;
use crate::sdk::resource::{Properties, STATE};
use crate::server::compiled::{Compiled, Version};
use crate::server::model::record::Record;

pub struct Versions {
    /// Nothing if the location offers a version that has no record.
    asked: Option<Arc<Version>>,
    all: Vec<Arc<Version>>,
    /// Whether what does not fit is refused.
    is_enforced: bool,
}

fn into_properties(value: Value) -> Properties {
    if let Value::Object(properties) = value { properties } else { Properties::new() }
}

impl Versions {
    pub fn of(records: &[Arc<Record>], asked: &str, is_enforced: bool, compiled: &Compiled) -> Self {
        let mut versions = Self { asked: None, all: Vec::new(), is_enforced };
        for record in records {
            let Some(declared) = record.properties::<ApiVersion>() else { continue };
            let version = compiled.version(record, declared);
            if record.id.name().eq_ignore_ascii_case(asked) {
                versions.asked = Some(version.clone());
            }
            versions.all.push(version);
        }
        versions
    }

    pub fn may_have_secrets(&self) -> bool {
        self.all.iter().any(|version| version.may_have_secrets)
    }

    /// A field that is write-only in any version is hidden in all.
    fn secret_pointers(&self, value: &Value) -> Vec<String> {
        self.all.iter().flat_map(|schema| schema.secrets(value)).collect()
    }

    pub fn hide_secrets(&self, properties: &mut Properties) {
        let mut value = Value::Object(std::mem::take(properties));
        for pointer in self.secret_pointers(&value) {
            remove(&mut value, &pointer);
        }
        *properties = into_properties(value);
    }

    /// The write-only fields alone, where they stand in `properties`. A list that has any is given whole.
    pub fn secrets(&self, properties: Properties) -> Value {
        let value = Value::Object(properties);
        let mut found = serde_json::json!({});
        for pointer in self.secret_pointers(&value) {
            let mut source = &value;
            let mut target = &mut found;
            for name in names(&pointer) {
                if source.is_object() {
                    source = &source[&name];
                    target = &mut target[name];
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
        name: &str,
        written: &mut Properties,
        stored: Option<&Properties>,
        is_patch: bool,
    ) -> Result<(), ApiError> {
        let state = written.remove(STATE);
        let is_reported = |pointer: &str| is_status(pointer) && !self.has_writable_status();
        if !self.has_writable_status() {
            drop_status(written, stored)?;
        }
        let mut value = Value::Object(std::mem::take(written));
        if let Some(asked) = &self.asked {
            asked.field_rules().drop_nulls(&mut value);
        }
        let stored = stored.cloned().map_or(Value::Null, Value::Object);
        let secret_pointers = self.secret_pointers(&stored);
        let foreign_pointers = self.foreign_pointers(&stored);
        let mut visible = stored.clone();
        for pointer in secret_pointers.iter().chain(&foreign_pointers) {
            remove(&mut visible, pointer);
        }
        let versions: Vec<_> = self.all.iter().map(|version| version.field_rules()).collect();
        let carrier = Carrier { stored: &stored, visible: &visible, versions: &versions };
        let mut foreign = carrier.carry(&foreign_pointers, &value);
        foreign.retain(|field| !field.has_new_keys);
        if is_patch {
            // It began with all that was stored, so what it lacks has been removed, unless a whole list was replaced.
            foreign.retain(|field| field.is_in_list || value.pointer(&field.pointer).is_some());
        } else {
            let secrets = carrier.carry(&secret_pointers, &value);
            restore_secrets(&mut value, &secrets)?;
        }
        // One that the client has changed is its own, and is checked with the rest.
        foreign.retain(|field| value.pointer(&field.pointer).is_none_or(|new| new == field.value));
        if let Some(asked) = &self.asked {
            for field in &foreign {
                remove(&mut value, &field.pointer);
            }
            asked.field_rules().apply_defaults(&mut value)?;
            if self.is_enforced {
                let old = self.written_part(&stored, &foreign_pointers, asked)?;
                refuse(
                    &asked.schema()?.resource_faults(name, &value, old.as_ref(), |fault| !is_reported(&fault.pointer)),
                )?;
            }
        }
        for field in &foreign {
            insert(&mut value, &field.pointer, field.value.clone());
        }
        if let Some(status) = stored.get("status")
            && !self.has_writable_status()
        {
            insert(&mut value, "/status", status.clone());
        }
        *written = into_properties(value);
        if let Some(state) = state {
            written.insert(STATE.to_owned(), state);
        }
        Ok(())
    }

    /// The outermost fields that another version declares, and the one that was asked for does not.
    fn foreign_pointers(&self, stored: &Value) -> Vec<String> {
        let Some(asked) = &self.asked else { return Vec::new() };
        if self.all.len() == 1 {
            return Vec::new();
        }
        let own = asked.field_rules().declared(stored);
        let all = self.all.iter().flat_map(|schema| schema.field_rules().declared(stored));
        let others: BTreeSet<_> = all.filter(|pointer| !own.contains(pointer) && !is_status(pointer)).collect();
        let is_outermost =
            |pointer: &&String| !pointer.match_indices('/').any(|(end, _)| others.contains(&pointer[..end]));
        others.iter().filter(is_outermost).cloned().collect()
    }

    pub fn has_secrets(&self, stored: &Value) -> bool {
        !self.secret_pointers(stored).is_empty()
    }

    /// Refuses a schema that cannot be used.
    pub fn compile(&self) -> Result<(), ApiError> {
        self.asked.iter().try_for_each(|asked| asked.schema().map(drop))
    }

    /// Checks stored properties as if they were written anew, so that no fault passes for being old.
    pub fn check_stored(&self, name: &str, stored: &Value) -> Result<(), ApiError> {
        let Some(asked) = &self.asked else { return Ok(()) };
        let written = self.written_part(stored, &self.foreign_pointers(stored), asked)?.unwrap_or_default();
        refuse(
            &asked.schema()?.resource_faults(name, &written, None, |fault| {
                self.has_writable_status() || !is_status(&fault.pointer)
            }),
        )
    }

    pub fn has_writable_status(&self) -> bool {
        self.asked.as_ref().is_some_and(|asked| asked.field_rules().0[WRITABLE_STATUS] == true)
    }

    /// Sets what an operator reports. Only that is checked, since the rest may have been written under an older schema.
    pub fn set_status(&self, properties: &mut Properties, status: Value) -> Result<(), ApiError> {
        if self.has_writable_status() {
            return Err(invalid("This type's clients write its status, so an operator cannot.").about("status"));
        }
        let old = Value::Object(properties.clone());
        let mut new = old.clone();
        new["status"] = status;
        if let Some(asked) = &self.asked {
            asked.field_rules().drop_nulls(&mut new);
            asked.field_rules().apply_defaults(&mut new)?;
            // Any type may have a status, declared or not.
            let is_undeclared = |fault: &Fault| fault.cause == Cause::Unknown && fault.pointer == "/status";
            let counts = |fault: &Fault| is_status(&fault.pointer) && !is_undeclared(fault);
            if self.is_enforced {
                refuse(&asked.schema()?.faults(&new, Some(&old), counts))?;
            }
        }
        match into_properties(new).remove("status") {
            Some(status) => properties.insert("status".into(), status),
            None => properties.remove("status"),
        };
        Ok(())
    }

    /// What a client would have to write in `version` to get `stored`, if anything is stored.
    fn written_part(&self, stored: &Value, foreign: &[String], version: &Version) -> Result<Option<Value>, ApiError> {
        if stored.is_null() {
            return Ok(None);
        }
        let mut written = stored.clone();
        remove(&mut written, &step("", STATE));
        if !self.has_writable_status() {
            remove(&mut written, "/status");
        }
        for pointer in foreign {
            remove(&mut written, pointer);
        }
        version.field_rules().apply_defaults(&mut written)?;
        Ok(Some(written))
    }
}

/// A client may send back a status that it has read, or the empty one of a manifest. A plain value where no operator
/// has reported any is meant to be stored, and is not dropped in silence.
fn drop_status(written: &mut Properties, stored: Option<&Properties>) -> Result<(), ApiError> {
    let is_plain = written.remove("status").is_some_and(|status| !status.is_object() && !status.is_null());
    let has_status = stored.is_some_and(|stored| stored.contains_key("status"));
    if is_plain && !has_status {
        return refuse(&[Fault::misfit(
            "/status",
            "is set only by the action updateStatus; give your field another name",
        )]);
    }
    Ok(())
}

fn is_status(pointer: &str) -> bool {
    crate::arm::is_within(pointer, "/status")
}
