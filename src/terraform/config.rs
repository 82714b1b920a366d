//! The Terraform provider's config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::arm::ResourceId;
use crate::arm::pointer::step;
use crate::sdk::resource::Properties;
use crate::sdk::spellings::{self, Spellings};

/// Whether the backend setting of this name is secret.
pub fn is_secret_setting(name: &str) -> bool {
    ["conn_str", "password", "secret", "token", "access_key", "private_key"].iter().any(|word| name.contains(word))
}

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
    #[serde(skip)]
    pub spellings: Spellings,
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
    /// Pointers to the properties that secrets are taken from; known once the module is read.
    #[serde(skip)]
    pub write_only: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backend {
    /// For a module that has no `backend` block, or to replace its block with one of another type.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The setting that tells one state from another.
    pub state_key: String,
    pub config: BTreeMap<String, Source>,
}

impl Backend {
    pub fn secret_settings(&self) -> impl Iterator<Item = (&String, &Source)> {
        self.config.iter().filter(|(name, _)| is_secret_setting(name))
    }
}

/// The values among these sources that are the same for every resource.
pub fn literals<'a>(sources: impl IntoIterator<Item = (&'a String, &'a Source)>) -> Properties {
    let mut values = Properties::new();
    for (name, source) in sources {
        if let Source::Literal(value) = source {
            values.insert(name.clone(), value.clone());
        }
    }
    values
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

    /// The pointer into the resource that the path's leading names make, and the rest of the path.
    fn split(&self) -> Option<(String, &str)> {
        let Self::Path(text, _) = self else { return None };
        let mut pointer = String::new();
        let mut rest = text.strip_prefix('$')?;
        while let Some((name, after)) = leading_name(rest) {
            pointer = step(&pointer, name);
            rest = after;
        }
        Some((pointer, rest))
    }

    /// The pointer of the property that holds all that this selects: as far as the path is plain names.
    pub fn property(&self) -> Option<String> {
        let (pointer, _) = self.split()?;
        pointer.strip_prefix("/properties/").map(|inner| format!("/{inner}"))
    }

    /// The pointer of the property that this selects, if the path is nothing but names.
    pub fn whole_property(&self) -> Option<String> {
        let (_, rest) = self.split()?;
        if rest.is_empty() { self.property() } else { None }
    }

    /// The pointer below which this may read properties, which is empty if it may read any.
    pub fn reach(&self) -> Option<String> {
        let (pointer, rest) = self.split()?;
        let filters_by_root = rest.contains('$');
        let may_read_any = filters_by_root || pointer.is_empty() || pointer == "/properties";
        if may_read_any { Some(String::new()) } else { self.property() }
    }
}

/// The name in `.name` or `['name']` at the start of a path, and what follows it.
fn leading_name(path: &str) -> Option<(&str, &str)> {
    if let Some(dotted) = path.strip_prefix('.') {
        let end = dotted.find(['.', '[', '*', ' ']).unwrap_or(dotted.len());
        return if end == 0 { None } else { Some(dotted.split_at(end)) };
    }
    let bracketed = path.strip_prefix('[')?;
    let quote = bracketed.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    let (name, after) = bracketed[1..].split_once(quote)?;
    if name.contains('\\') {
        return None;
    }
    Some((name, after.strip_prefix(']')?))
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(Value::deserialize(from)?).map_err(|error| serde::de::Error::custom(format!("{error:#}")))
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let (config, spellings) = spellings::load(path)?;
        let mut config = Self { spellings, ..config };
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
        ensure!(self.principals.command.as_ref().is_none_or(|words| !words.is_empty()), "principals.command is empty");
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

    pub fn type_of(&self, id: &ResourceId) -> Option<&TypeConfig> {
        let (_, name) = id.route_key();
        let (_, declared) = self.types.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(declared)
    }
}

impl TypeConfig {
    /// Those of the variables, the owners and the backend's settings.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let variables = self.variables.iter().flat_map(BTreeMap::values);
        let settings = self.backend.iter().flat_map(|backend| backend.config.values());
        variables.chain(settings).chain(&self.owners)
    }

    /// Whether anything is taken from the property of this name.
    pub fn reads(&self, name: &str) -> bool {
        let mut read = self.sources().filter_map(Source::property);
        read.any(|pointer| crate::arm::is_within(&pointer, &step("", name)))
    }
}
