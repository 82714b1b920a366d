//! The file that describes a stack. A package is the same file with a name and a version.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::timeouts::Timeouts;
use crate::arm::message::to_json;
use crate::arm::null_as_default;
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
}

impl Definition {
    /// Reads a YAML or JSON file.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let definition: Self = files::load(path)?;
        let has_resources = definition.resources.is_some() || !definition.components.is_empty();
        anyhow::ensure!(
            has_resources,
            "{} names no resources; if that is meant, write `resources: {{}}`",
            path.display()
        );
        Ok(definition)
    }

    /// The same for the same content, however the file was laid out or saved.
    pub fn digest(&self) -> String {
        format!("sha256:{}", sha256_hex(to_json(self)))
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
