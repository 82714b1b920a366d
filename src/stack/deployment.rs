//! A definition with its values and choices.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{anyhow, bail, ensure};
use serde_json::{Value, json};

use super::definition::{Declared, Definition};
use super::diff;
use super::timeouts::Timeouts;
use crate::arm::message::INVALID;
use crate::arm::pointer::{self, from_dotted};
use crate::schema::Schema;
use crate::sdk::resource::Properties;

const MAX_RESOURCES: usize = 5000;

/// What is to be deployed.
#[derive(Clone)]
pub struct Deployment {
    /// The resources.
    pub definition: Definition,
    /// Where they came from, to be recorded.
    pub source: String,
    /// What identifies that content.
    pub digest: String,
    /// The values for `${values.…}`.
    pub values: Value,
    /// More values, which win, and are never shown or recorded.
    pub sensitive_values: Value,
    /// The optional components to deploy.
    pub components: Vec<String>,
    /// The keys of members that leave the stack and are only to be detached.
    pub retain: Vec<String>,
    /// In place of the definition's.
    pub timeouts: Timeouts,
}

/// A deployment's values with their defaults, which fit the schema.
pub(super) struct CheckedValues {
    pub values: Value,
    /// Pointers into `values`.
    pub sensitive: Vec<String>,
}

/// What is left of a definition without the components that were not asked for.
pub(super) struct Selection<'a> {
    pub resources: BTreeMap<&'a String, &'a Declared>,
    pub outputs: Properties,
}

impl Deployment {
    /// A deployment with no values yet.
    pub fn new(definition: Definition, source: &str) -> Self {
        Self {
            digest: definition.digest(),
            definition,
            source: source.into(),
            values: json!({}),
            sensitive_values: json!({}),
            components: Vec::new(),
            retain: Vec::new(),
            timeouts: Timeouts::default(),
        }
    }

    /// Sets the value at a path such as `db.size`. The text is read as JSON if it is that, unless the schema
    /// wants a string.
    pub fn set(&mut self, path: &str, text: &str) {
        let mut schema = json!(self.definition.values_schema);
        for name in path.split('.') {
            let property = from_dotted(&format!("properties.{name}"));
            schema = schema.pointer_mut(&property).map(Value::take).unwrap_or_default();
        }
        let wants_string = schema["type"] == "string";
        let mut patch = if wants_string { json!(text) } else { serde_json::from_str(text).unwrap_or(json!(text)) };
        for name in path.rsplit('.') {
            patch = json!({name: patch});
        }
        json_patch::merge(&mut self.values, &patch);
    }

    pub(super) fn checked_values(&self) -> anyhow::Result<CheckedValues> {
        let schema = Schema::compile(&self.definition.values_schema)
            .map_err(|error| anyhow!(error.detail.message.replacen(&format!("{INVALID}schema"), "valuesSchema", 1)))?;
        let mut values = self.values.clone();
        json_patch::merge(&mut values, &self.sensitive_values);
        schema.field_rules().apply_defaults(&mut values)?;
        let errors = schema.errors(&values, "values", |_| true);
        let messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
        ensure!(messages.is_empty(), "the values do not fit the schema:\n  {}", messages.join("\n  "));

        let mut sensitive = diff::leaves(&self.sensitive_values);
        sensitive.retain(|pointer| !pointer.is_empty());
        sensitive.extend(schema.field_rules().secrets(&values));
        Ok(CheckedValues { values, sensitive })
    }

    /// The values that may be written down.
    pub fn public_values(&self) -> anyhow::Result<Value> {
        let mut values = self.values.clone();
        for secret in self.checked_values()?.sensitive {
            pointer::remove(&mut values, &secret);
        }
        Ok(values)
    }

    /// Which sensitive values were given, rather than left to their defaults.
    pub fn sensitive_paths(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut paths = BTreeSet::new();
        for secret in self.checked_values()?.sensitive {
            let is_given = self.values.pointer(&secret).is_some() || self.sensitive_values.pointer(&secret).is_some();
            if is_given {
                paths.insert(pointer::dotted(&secret));
            }
        }
        Ok(paths)
    }

    pub(super) fn selected(&self) -> anyhow::Result<Selection<'_>> {
        let components = &self.definition.components;
        if let Some(unknown) = self.components.iter().find(|name| !components.contains_key(*name)) {
            let known: Vec<_> = components.keys().map(String::as_str).collect();
            bail!("there is no component '{unknown}'; there are: {}", known.join(", "));
        }
        let mut resources: BTreeMap<_, _> = self.definition.resources.iter().flatten().collect();
        let mut outputs = self.definition.outputs.clone();
        for (name, component) in components {
            let is_selected = component.required || self.components.contains(name);
            if !is_selected {
                continue;
            }
            outputs.extend(component.outputs.clone());
            for (key, declared) in &component.resources {
                let earlier = resources.insert(key, declared);
                ensure!(earlier.is_none(), "two resources have the key '{key}'");
            }
        }
        ensure!(resources.len() <= MAX_RESOURCES, "a stack may have {MAX_RESOURCES} resources");
        Ok(Selection { resources, outputs })
    }
}
