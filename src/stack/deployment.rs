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

impl Deployment {
    /// A deployment with no values yet.
    pub fn new(definition: Definition, source: &str) -> Self {
        let (digest, (components, retain, timeouts)) = (definition.digest(), Default::default());
        Self {
            definition,
            source: source.into(),
            digest,
            values: json!({}),
            sensitive_values: json!({}),
            components,
            retain,
            timeouts,
        }
    }

    /// Sets the value at a path such as `db.size`. The text is read as JSON if it is that, unless the schema wants a string.
    pub fn set(&mut self, path: &str, text: &str) {
        let schema = path.split('.').fold(json!(self.definition.values_schema), |mut schema, name| {
            schema.pointer_mut(&from_dotted(&format!("properties.{name}"))).map(Value::take).unwrap_or_default()
        });
        let value = serde_json::from_str(text).ok().filter(|_| schema["type"] != "string").unwrap_or(json!(text));
        json_patch::merge(&mut self.values, &path.rsplit('.').fold(value, |value, name| json!({name: value})));
    }

    /// The values with their defaults, and the pointers of those that are sensitive.
    pub(super) fn checked_values(&self) -> anyhow::Result<(Value, Vec<String>)> {
        let schema = Schema::compile(&self.definition.values_schema)
            .map_err(|error| anyhow!(error.detail.message.replacen(&format!("{INVALID}schema"), "valuesSchema", 1)))?;
        let mut values = self.values.clone();
        json_patch::merge(&mut values, &self.sensitive_values);
        schema.field_rules().apply_defaults(&mut values)?;
        let errors: Vec<_> =
            schema.errors(&values, "values", |_| true).into_iter().map(|error| error.message).collect();
        ensure!(errors.is_empty(), "the values do not fit the schema:\n  {}", errors.join("\n  "));
        let sensitive = diff::leaves(&self.sensitive_values)
            .into_iter()
            .filter(|pointer| !pointer.is_empty())
            .chain(schema.field_rules().secrets(&values))
            .collect();
        Ok((values, sensitive))
    }

    /// The values that may be written down.
    pub fn public_values(&self) -> anyhow::Result<Value> {
        let mut values = self.values.clone();
        self.checked_values()?.1.iter().for_each(|pointer| pointer::remove(&mut values, pointer));
        Ok(values)
    }

    /// Which sensitive values were given, rather than left to their defaults.
    pub fn sensitive_paths(&self) -> anyhow::Result<BTreeSet<String>> {
        let is_given = |at: &&String| self.values.pointer(at).or(self.sensitive_values.pointer(at)).is_some();
        Ok(self.checked_values()?.1.iter().filter(is_given).map(|at| pointer::dotted(at)).collect())
    }

    pub(super) fn selected(&self) -> anyhow::Result<(BTreeMap<&String, &Declared>, Properties)> {
        let Definition { resources, components, outputs, .. } = &self.definition;
        if let Some(unknown) = self.components.iter().find(|name| !components.contains_key(*name)) {
            bail!(
                "there is no component '{unknown}'; there are: {}",
                components.keys().cloned().collect::<Vec<_>>().join(", ")
            );
        }
        let (mut selected, mut outputs): (BTreeMap<_, _>, _) = (resources.iter().flatten().collect(), outputs.clone());
        for (_, component) in
            components.iter().filter(|(name, component)| component.required || self.components.contains(name))
        {
            outputs.extend(component.outputs.clone());
            for (key, declared) in &component.resources {
                ensure!(selected.insert(key, declared).is_none(), "two resources have the key '{key}'");
            }
        }
        ensure!(selected.len() <= MAX_RESOURCES, "a stack may have {MAX_RESOURCES} resources");
        Ok((selected, outputs))
    }
}
