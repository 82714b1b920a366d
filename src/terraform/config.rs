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
                Ok(Self::Path(text.into(), JsonPath::parse(text).with_context(|| format!("{text} is not a JSONPath"))?))
            }
            _ => Ok(Self::Literal(value)),
        }
    }

    /// The pointer of the property that holds all that this selects: as far as the path is plain names.
    pub fn property(&self) -> Option<String> {
        let Self::Path(text, _) = self else { return None };
        let dotted = text.replace("['", ".").replace("[\"", ".").replace("']", "").replace("\"]", "");
        let plain = dotted.strip_prefix("$.properties.")?.split(['[', '*']).next()?.split("..").next()?;
        Some(from_dotted(plain.trim_end_matches('.'))).filter(|_| !plain.is_empty())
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
        config.folder = std::path::absolute(path)?.parent().context("the config file has no folder")?.canonicalize()?;
        config.data_dir = config.folder.join(&config.data_dir);
        config.binary = config.program(&config.binary);
        ensure!(
            config.principals.table.is_none() || config.principals.command.is_none(),
            "principals: give a table or a command, not both"
        );
        for (name, Backend { state_key, config, .. }) in
            config.types.iter().filter_map(|(name, declared)| Some((name, declared.backend.as_ref()?)))
        {
            let varies = matches!(config.get(state_key), Some(Source::Path(..)));
            ensure!(
                varies,
                "types.{name}.backend.config.{state_key} must be a JSONPath such as $.id, so that each resource has its own state"
            );
        }
        Ok(config)
    }

    /// A bare name is looked for on the PATH.
    pub fn program(&self, name: &Path) -> PathBuf {
        if name.components().count() > 1 { self.folder.join(name) } else { name.to_owned() }
    }

    pub fn manifest(&self) -> Manifest {
        let schema = |declared: &TypeConfig| {
            let mut schema = json!({"type": "object", ABILITIES: [CAN_PLAN, CAN_KEEP_DATA]});
            for pointer in &declared.write_only {
                names(pointer).fold(&mut schema, |schema, name| &mut schema["properties"][name])["writeOnly"] =
                    true.into();
            }
            serde_json::from_value::<Map<_, _>>(schema).unwrap_or_default()
        };
        let describe = |declared: &TypeConfig| TypeManifest {
            description: declared.description.clone(),
            default_api_version: Some(declared.api_version.clone()),
            stateful: Some(declared.stateful),
            replaced_if: declared.stateful.then(Vec::new).map(|none| declared.replaced_if.clone().unwrap_or(none)),
            api_versions: [(declared.api_version.clone(), VersionManifest { schema: schema(declared) })].into(),
            ..TypeManifest::default()
        };
        let types = self.types.iter().map(|(name, declared)| (name.clone(), describe(declared))).collect();
        Manifest { namespace: self.namespace.clone(), types, ..Manifest::default() }
    }
}
