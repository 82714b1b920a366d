//! The Terraform provider's config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};
use serde_json_path::JsonPath;

use crate::arm::pointer::{from_dotted, names};
use crate::sdk::manifest::{Manifest, TypeManifest, VersionManifest};
use crate::sdk::resource::{ABILITIES, CAN_KEEP_DATA, CAN_PLAN};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub namespace: String,
    pub listen: String,
    /// Where `ucp` reaches the provider, if not at `listen`.
    pub address: Option<String>,
    pub binary: PathBuf,
    pub data_dir: PathBuf,
    pub workers: Option<std::num::NonZeroU16>,
    #[serde(default, with = "crate::sdk::files::duration")]
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub principals: Principals,
    pub types: BTreeMap<String, TypeConfig>,
    /// The folder of the file, which its paths are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Principals {
    pub table: Option<BTreeMap<String, String>>,
    pub command: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TypeConfig {
    pub module: PathBuf,
    pub api_version: String,
    pub stateful: bool,
    pub replaced_if: Option<Vec<String>>,
    pub description: Option<String>,
    pub owners: Option<Source>,
    pub variables: Option<BTreeMap<String, Source>>,
    pub backend: Option<Backend>,
    /// Pointers to the properties that sensitive variables are taken from; known once the module is read.
    #[serde(skip)]
    pub write_only: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backend {
    /// For a module that has no `backend` block.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The setting that tells one state from another.
    pub state_key: String,
    pub config: BTreeMap<String, Source>,
}

/// A value from the resource if it begins with `$`, and otherwise itself. `$$` stands for a plain `$`.
pub enum Source {
    Path(String, JsonPath),
    Literal(Value),
}

impl Source {
    pub fn parse(value: Value) -> anyhow::Result<Self> {
        match value.as_str() {
            Some(text) if text.starts_with("$$") => Ok(Self::Literal(text[1..].into())),
            Some(text) if text.starts_with('$') => {
                // The parser recurses, and has no limit of its own.
                ensure!(text.matches(['(', '[']).count() <= 16, "a JSONPath may have 16 brackets");
                let path = JsonPath::parse(text).with_context(|| format!("{text} is not a JSONPath"))?;
                Ok(Self::Path(text.into(), path))
            }
            _ => Ok(Self::Literal(value)),
        }
    }

    /// The pointer of the property that holds all that this selects: as far as the path is plain names.
    pub fn property(&self) -> Option<String> {
        let Self::Path(text, _) = self else { return None };
        let dotted = text.replace("['", ".").replace("[\"", ".").replace("']", "").replace("\"]", "");
        let below_properties = dotted.strip_prefix("$.properties.")?;
        let before_selector = below_properties.split(['[', '*']).next()?;
        let plain = before_selector.split("..").next()?;
        if plain.is_empty() {
            return None;
        }
        Some(from_dotted(plain.trim_end_matches('.')))
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(Value::deserialize(from)?).map_err(|error| serde::de::Error::custom(format!("{error:#}")))
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let mut config: Self = crate::sdk::files::load(path)?;
        let path = std::path::absolute(path)?;
        config.folder = path.parent().context("the config file has no folder")?.canonicalize()?;
        config.data_dir = config.folder.join(&config.data_dir);
        config.binary = config.program(&config.binary);
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> anyhow::Result<()> {
        let has_both = self.principals.table.is_some() && self.principals.command.is_some();
        ensure!(!has_both, "principals: give a table or a command, not both");
        for (name, declared) in &self.types {
            let Some(backend) = &declared.backend else { continue };
            let setting = format!("types.{name}.backend.config.{}", backend.state_key);
            let varies = matches!(backend.config.get(&backend.state_key), Some(Source::Path(..)));
            ensure!(varies, "{setting} must be a JSONPath such as $.id, so that each resource has its own state");
        }
        Ok(())
    }

    /// Where previews have their scratch folders.
    pub fn previews_folder(&self) -> PathBuf {
        self.data_dir.join("previews")
    }

    /// A bare name is looked for on the PATH.
    pub fn program(&self, name: &Path) -> PathBuf {
        if name.components().count() > 1 { self.folder.join(name) } else { name.to_owned() }
    }

    pub fn manifest(&self) -> Manifest {
        let types = self.types.iter().map(|(name, declared)| (name.clone(), declared.manifest())).collect();
        Manifest { namespace: self.namespace.clone(), types, ..Manifest::default() }
    }
}

impl TypeConfig {
    fn manifest(&self) -> TypeManifest {
        let replaced_if = if self.stateful { Some(self.replaced_if.clone().unwrap_or_default()) } else { None };
        let version = VersionManifest { schema: self.schema() };
        TypeManifest {
            description: self.description.clone(),
            default_api_version: Some(self.api_version.clone()),
            stateful: Some(self.stateful),
            replaced_if,
            api_versions: [(self.api_version.clone(), version)].into(),
            ..TypeManifest::default()
        }
    }

    fn schema(&self) -> Map<String, Value> {
        let mut schema = json!({"type": "object", ABILITIES: [CAN_PLAN, CAN_KEEP_DATA]});
        for pointer in &self.write_only {
            let mut property = &mut schema;
            for name in names(pointer) {
                property = &mut property["properties"][name];
            }
            property["writeOnly"] = true.into();
        }
        serde_json::from_value(schema).unwrap_or_default()
    }
}
