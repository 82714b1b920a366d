//! The file that describes a stack. A package is the same file with a name and a version.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spelling::{self, Spellings};
use super::timeouts::Timeouts;
use crate::arm::message::to_json;
use crate::arm::null_as_default;
use crate::arm::pointer::{dotted, names, step};
use crate::schema::shape::Shape;
use crate::sdk::crypto::sha256_hex;
use crate::sdk::files;
use crate::sdk::resource::Properties;

/// A set of resources, with the values that they take and the outputs that they give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Definition {
    /// Required of a package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Required of a package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// For people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of the values.
    #[serde(default, deserialize_with = "null_as_default")]
    pub values_schema: Properties,
    /// Those that are always deployed. Missing is not empty, so that a file that was cut short deletes nothing.
    #[serde(default)]
    pub(super) resources: Option<BTreeMap<String, Declared>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) components: BTreeMap<String, Component>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) outputs: Properties,
    #[serde(default)]
    pub(super) timeouts: Timeouts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Component {
    #[serde(default)]
    pub description: String,
    /// An optional one is deployed only when it is asked for.
    #[serde(default)]
    pub required: bool,
    pub resources: BTreeMap<String, Declared>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub outputs: Properties,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Declared {
    #[serde(rename = "type")]
    pub resource_type: String,
    pub name: Option<String>,
    pub api_version: Option<String>,
    pub location: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tags: BTreeMap<String, Value>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub properties: Properties,
    #[serde(default, deserialize_with = "null_as_default")]
    pub depends_on: Vec<String>,
    #[serde(default)]
    pub timeouts: Timeouts,
    /// The stack only reads it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub existing: bool,
    /// Where an existing resource is, if not in the stack's group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The key of the resource that a lock or a role is on, if not on the group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// How properties such as `1.10` were typed, by pointers into the body. Only the type's schema can tell what they are.
    #[serde(default, skip_serializing_if = "Spellings::is_empty")]
    pub spellings: Spellings,
}

fn pointer_from(path: &[&str]) -> String {
    path.iter().fold(String::new(), |pointer, name| step(&pointer, name))
}

/// Whether the values' schema wants text at `path`, which leads into it. Only a default or an allowed value can be.
fn is_text_in_schema(schema: &Value, path: &[&str]) -> anyhow::Result<bool> {
    let is_keyword = |at: &usize| *at == 0 || path[at - 1] != "properties";
    let holds_values = |at: &usize| ["default", "const", "enum"].contains(&path[*at]);
    let Some(keyword) = (0..path.len()).filter(is_keyword).find(holds_values) else { return Ok(false) };
    let depth = if path[keyword] == "enum" { keyword + 2 } else { keyword + 1 };
    let Some((to_value, in_value)) = path.split_at_checked(depth) else { return Ok(false) };
    let part = schema.pointer(&pointer_from(&path[..keyword])).unwrap_or(&Value::Null);
    let value = schema.pointer(&pointer_from(to_value)).unwrap_or(&Value::Null);
    let types = Shape::of_part(schema, part).at_pointer(value, &pointer_from(in_value)).types();
    ensure!(!types.is_empty(), "it would lose its spelling; quote it, or give it a type");
    Ok(types.contains("string"))
}

/// Keeps the spelling of something such as `1.10` in a definition: as text, or beside the resource that has it.
fn keep_spelling(document: &mut Value, pointer: &str, typed: String) -> anyhow::Result<()> {
    let path: Vec<_> = names(pointer).collect();
    let path: Vec<_> = path.iter().map(String::as_str).collect();
    let in_component = if let ["components", _, rest @ ..] = &path[..] { rest } else { &path[..] };
    let is_text = match in_component {
        ["resources", _, "tags", _] | ["outputs", ..] => true,
        ["valuesSchema", inner @ ..] => is_text_in_schema(&document["valuesSchema"], inner)?,
        ["resources", _, in_body @ ..] if in_body.first() == Some(&"properties") => {
            let resource = pointer_from(&path[..path.len() - in_body.len()]);
            if let Some(declared) = document.pointer_mut(&resource) {
                declared["spellings"][pointer_from(in_body)] = json!(typed);
            }
            false
        }
        _ => false,
    };
    if is_text && let Some(value) = document.pointer_mut(pointer) {
        *value = typed.into();
    }
    Ok(())
}

impl Definition {
    /// Reads a YAML or JSON file.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || Self::parse(&files::read_text(path)?);
        let definition = read().with_context(|| format!("reading {}", path.display()))?;
        let has_resources = definition.resources.is_some() || !definition.components.is_empty();
        ensure!(has_resources, "{} names no resources; if that is meant, write `resources: {{}}`", path.display());
        Ok(definition)
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let mut documents = files::parse_all::<Self>(text)?;
        ensure!(documents.len() == 1, "it must hold one document, and holds {}", documents.len());
        let definition = documents.remove(0);
        let spellings = spelling::find(text)?.pop().unwrap_or_default();
        if spellings.is_empty() {
            return Ok(definition);
        }
        let mut document = json!(definition);
        for (pointer, typed) in spellings {
            keep_spelling(&mut document, &pointer, typed).with_context(|| dotted(&pointer))?;
        }
        Ok(serde_json::from_value(document)?)
    }

    /// Every resource, of any component.
    pub(super) fn declared_mut(&mut self) -> impl Iterator<Item = &mut Declared> {
        let of_components = self.components.values_mut().map(|component| &mut component.resources);
        self.resources.iter_mut().chain(of_components).flat_map(BTreeMap::values_mut)
    }

    /// The same for the same content, however the file was laid out or saved.
    pub fn digest(&self) -> String {
        // Without the spellings, it is the digest that stacks and saved plans of release 0.1.0 have.
        let mut content = self.clone();
        content.declared_mut().for_each(|declared| declared.spellings.clear());
        format!("sha256:{}", sha256_hex(to_json(&content)))
    }

    /// Each component's name, whether it is required, its description, and the keys of its resources.
    /// Resources that are in none come first, under an empty name.
    pub fn components(&self) -> Vec<(&str, bool, &str, Vec<&str>)> {
        fn keys(resources: &BTreeMap<String, Declared>) -> Vec<&str> {
            resources.keys().map(String::as_str).collect()
        }
        let mut all = Vec::new();
        if let Some(resources) = &self.resources {
            all.push(("", true, "", keys(resources)));
        }
        for (name, component) in &self.components {
            all.push((name.as_str(), component.required, component.description.as_str(), keys(&component.resources)));
        }
        all
    }
}
