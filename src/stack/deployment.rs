//! A definition with its values and choices.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::definition::{Declared, Definition};
use super::timeouts::Timeouts;
use crate::sdk::resource::Properties;
use crate::sdk::stack_record::Revision;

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
    /// By JSON pointer, how values such as `1.10` were typed, for where they are used as text.
    pub spellings: BTreeMap<String, String>,
    /// By key, the API versions of resources for which the definition names none.
    pub api_versions: BTreeMap<String, String>,
    /// The keys of the resources that may get a sensitive value in a field that Readers see.
    pub allow_exposure: Vec<String>,
    /// What it takes from an earlier revision.
    pub inheritance: Inheritance,
}

/// What a deployment has of an earlier revision, besides its values.
#[derive(Clone, Default)]
pub struct Inheritance {
    pub(super) revision: Option<Revision>,
    /// Whether the definition is that revision's too.
    pub(super) is_whole: bool,
    /// Stands in for the schema's defaults, which a revision's definition lacks.
    pub(super) defaults: Value,
    /// The pointers of the values that were not recorded.
    pub(super) withheld: Vec<String>,
    /// Those of them that had been given.
    pub(super) given: Vec<String>,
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
            spellings: BTreeMap::new(),
            api_versions: BTreeMap::new(),
            allow_exposure: Vec::new(),
            inheritance: Inheritance::default(),
        }
    }

    /// The number of the revision whose definition this has, if it has one's.
    pub fn repeated_revision(&self) -> Option<u32> {
        let revision = self.inheritance.revision.as_ref()?;
        self.inheritance.is_whole.then_some(revision.number)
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
            for (name, output) in &component.outputs {
                let earlier = outputs.insert(name.clone(), output.clone());
                ensure!(earlier.is_none(), "two outputs have the name '{name}'");
            }
            for (key, declared) in &component.resources {
                let earlier = resources.insert(key, declared);
                ensure!(earlier.is_none(), "two resources have the key '{key}'");
            }
        }
        ensure!(resources.len() <= MAX_RESOURCES, "a stack may have {MAX_RESOURCES} resources");
        Ok(Selection { resources, outputs })
    }
}
