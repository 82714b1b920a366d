//! Checking what a client sends to an outside provider. The body goes on as it came, so all is done to a copy.

use serde_json::{Map, Value, json};

use super::Schema;
use super::budget::spend;
use super::faults::{Cause, Fault, MAX_FAULTS};
use super::fields::{FieldRules, Place, is_read_only};
use super::marks::is_secret;
use crate::arm::pointer::step;
use crate::arm::{ApiError, STATE};

/// Radius gives these to every type, and a schema need not declare them.
const BASE_PROPERTIES: [&str; 5] = ["application", "environment", "connections", "codeReference", "status"];

/// The `properties` of a PUT or PATCH.
pub struct Sent<'a> {
    /// The resource's.
    pub name: &'a str,
    pub properties: Value,
    pub is_patch: bool,
}

fn declared_names<'a>(schemas: &[&'a Value]) -> impl Iterator<Item = &'a String> {
    schemas.iter().filter_map(|schema| schema["properties"].as_object()).flat_map(Map::keys)
}

fn declares(schemas: &[&Value], name: &str) -> bool {
    schemas.iter().any(|schema| schema["properties"].get(name).is_some())
}

/// The declared field that a provider which ignores case, as Go's JSON does, would take `name` for.
fn lookalike<'a>(schemas: &[&'a Value], name: &str) -> Option<&'a String> {
    if declares(schemas, name) {
        return None;
    }
    declared_names(schemas).inspect(|_| spend(1)).find(|declared| is_alike(declared, name))
}

/// Whether two names differ in letter case at most.
pub fn is_alike(one: &str, other: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    folded(one).eq(folded(other))
}

/// What the client answers for: `value` without what the provider sets, and with the defaults that it will apply.
/// Also returns the fields that are spelled in the wrong case.
fn clients_part(schema: &Schema, mut value: Value) -> Result<(Value, Vec<Fault>), ApiError> {
    let rules = schema.field_rules();
    let mut misspelled = Vec::new();
    rules.drop_nulls(&mut value);
    rules.edit_objects(&mut value, &mut |pointer, schemas, fields| {
        fields.retain(|name, _| {
            let is_base = BASE_PROPERTIES.contains(&name.as_str()) && !declares(schemas, name);
            if pointer.is_empty() && (name == STATE || is_base) {
                return false;
            }
            if let Some(declared) = lookalike(schemas, name)
                && misspelled.len() < MAX_FAULTS
            {
                let demand = format!("must be spelled {declared}");
                misspelled.push(Fault { pointer: step(pointer, name), cause: Cause::Misspelled, demand });
            }
            let is_providers =
                schema.has_read_only_fields && rules.inside(schemas, Place::Field(name)).into_iter().any(is_read_only);
            !is_providers
        });
    });
    if schema.has_defaults {
        rules.apply_defaults(&mut value)?;
    }
    Ok((value, misspelled))
}

impl Sent<'_> {
    /// What is wrong with it. `shown` is the resource's `properties` as a GET gives them, if they were read.
    pub fn faults(&self, schema: &Schema, shown: Option<&Value>) -> Result<Vec<Fault>, ApiError> {
        let rules = schema.field_rules();
        let (new, mut faults) = clients_part(schema, self.outcome(shown))?;
        let old = shown.map(|shown| clients_part(schema, shown.clone())).transpose()?.map(|(old, _)| old);
        faults.retain(|fault| shown.is_none_or(|shown| shown.pointer(&fault.pointer) != new.pointer(&fault.pointer)));
        let counts = |fault: &Fault| {
            fault.cause != Cause::Missing || self.must_send(&fault.pointer, rules, &new, shown.is_some())
        };
        faults.extend(schema.resource_faults(self.name, &new, old.as_ref(), counts));
        Ok(faults)
    }

    fn outcome(&self, shown: Option<&Value>) -> Value {
        if !self.is_patch {
            return self.properties.clone();
        }
        let mut merged = shown.cloned().unwrap_or_else(|| json!({}));
        json_patch::merge(&mut merged, &self.properties);
        merged
    }

    /// Whether the client had to send a required field.
    fn must_send(&self, pointer: &str, rules: FieldRules, new: &Value, exists: bool) -> bool {
        let schemas = rules.at(new, pointer);
        let is_providers = pointer.strip_prefix('/') == Some(STATE) || schemas.iter().copied().any(is_read_only);
        if is_providers {
            return false;
        }
        if self.is_patch && !self.is_in_list(pointer) {
            // Only a null takes a field away.
            return self.properties.pointer(pointer).is_some();
        }
        // A GET does not show a secret, so a client cannot send it back.
        !(exists && schemas.iter().any(|schema| is_secret(schema)))
    }

    /// A PATCH replaces a list whole.
    fn is_in_list(&self, pointer: &str) -> bool {
        let mut holders = pointer.match_indices('/').filter_map(|(end, _)| self.properties.pointer(&pointer[..end]));
        holders.any(Value::is_array)
    }
}
