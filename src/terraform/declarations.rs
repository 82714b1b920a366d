//! What a module declares: its variables and its backend.
//!
//! OpenTofu is asked about the variables. The files are read for the backend, which it does not tell, and for the
//! variables when it cannot be asked: Terraform has no such command, and it fails on a module that needs values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::outline::{Item, items};
use super::process::Tool;
use super::types::Type;

const SOURCES: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

#[derive(Default)]
pub struct Variable {
    /// It has a default, or a value in one of the module's variable files or in the environment.
    pub is_optional: bool,
    pub is_sensitive: bool,
    pub is_ephemeral: bool,
    pub kind: Type,
    pub has_list_default: bool,
    pub description: Option<String>,
}

impl Variable {
    pub fn is_secret(&self) -> bool {
        self.is_sensitive || self.is_ephemeral
    }

    /// Takes in one argument of a `variable` block. That of an override file replaces the first.
    fn set(&mut self, argument: &str, expression: &str) {
        // What is not plainly false may be true, and then the value must not be shown.
        let may_be_true = !expression.trim_start_matches('"').starts_with("false") || expression.contains(['?', '|']);
        match argument {
            "default" => {
                self.is_optional = true;
                self.has_list_default = expression.starts_with('[');
            }
            "sensitive" => self.is_sensitive = may_be_true,
            "ephemeral" => self.is_ephemeral = may_be_true,
            "type" => self.kind = Type::from_source(expression),
            _ => {}
        }
    }

    /// From an entry of `show -json -module`.
    fn shown(shown: &Value) -> Self {
        Self {
            is_optional: shown["required"] != true,
            is_sensitive: shown["sensitive"] == true,
            is_ephemeral: shown["ephemeral"] == true,
            kind: Type::from_json(&shown["type"]),
            has_list_default: shown["default"].is_array(),
            description: shown["description"].as_str().map(Into::into),
        }
    }
}

/// A `backend` block, as a file that gives it to another module.
#[derive(Clone)]
pub struct BackendBlock {
    pub type_name: String,
    pub has_settings: bool,
    pub file_name: &'static str,
    pub text: String,
}

impl BackendBlock {
    pub fn empty(type_name: &str) -> Self {
        Self::from_json(type_name, &json!({}))
    }

    fn from_json(type_name: &str, settings: &Value) -> Self {
        Self {
            type_name: type_name.into(),
            has_settings: labeled(settings).next().is_some(),
            file_name: "ucp_override.tf.json",
            text: json!({"terraform": {"backend": {type_name: settings}}}).to_string(),
        }
    }

    fn from_hcl(type_name: &str, settings: &str) -> Self {
        Self {
            type_name: type_name.into(),
            has_settings: !items(settings).is_empty(),
            file_name: "ucp_override.tf",
            text: format!("terraform {{\n  backend \"{type_name}\" {{\n{settings}\n  }}\n}}\n"),
        }
    }
}

#[derive(Default)]
pub struct Declarations {
    pub variables: BTreeMap<String, Variable>,
    pub backend: Option<BackendBlock>,
}

impl Declarations {
    pub async fn of(folder: &Path, tool: &Tool) -> anyhow::Result<Self> {
        let version = tool.run(&tool.folder, &["version"]).await.map_err(|error| anyhow::anyhow!("{error}"))?;
        let mut declared = Self::read(folder, version.contains("OpenTofu"))?;
        if let Some(variables) = ask(folder, tool).await {
            declared.variables = variables;
        }
        let preset = preset_variables(folder)?;
        for (name, variable) in &mut declared.variables {
            variable.is_optional |= environment_value(name).is_some() || preset.contains(name);
        }
        Ok(declared)
    }

    fn read(folder: &Path, is_opentofu: bool) -> anyhow::Result<Self> {
        let files = source_files(folder, is_opentofu)?;
        ensure!(!files.is_empty(), "the module has no .tf file");
        let mut declared = Self::default();
        for file in files {
            let text = read_text(&file)?;
            if is_json(&file) {
                declared.read_json(&parse_json(&text, &file)?);
            } else {
                declared.read_hcl(&text);
            }
        }
        Ok(declared)
    }

    fn read_hcl(&mut self, text: &str) {
        for Item { words, content } in items(text) {
            match words[..] {
                ["variable", name] => {
                    let variable = self.variables.entry(name.into()).or_default();
                    for argument in items(content) {
                        variable.set(&argument.words.concat(), argument.content);
                    }
                }
                ["terraform"] => {
                    for setting in items(content) {
                        if let ["backend", type_name] | [type_name @ "cloud"] = setting.words[..] {
                            self.backend = Some(BackendBlock::from_hcl(type_name, setting.content));
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn read_json(&mut self, body: &Value) {
        for (name, block) in labeled(&body["variable"]) {
            let variable = self.variables.entry(name.clone()).or_default();
            for (argument, value) in labeled(block) {
                variable.set(argument, &crate::arm::text::text_of(value));
            }
        }
        for (setting, block) in labeled(&body["terraform"]) {
            if setting == "cloud" {
                self.backend = Some(BackendBlock::from_json(setting, block));
            } else if setting == "backend"
                && let Some((type_name, settings)) = labeled(block).next()
            {
                self.backend = Some(BackendBlock::from_json(type_name, settings));
            }
        }
    }
}

async fn ask(folder: &Path, tool: &Tool) -> Option<BTreeMap<String, Variable>> {
    let output = tool.run(folder, &["show", "-json", "-module=."]).await.ok()?;
    let shown: Value = serde_json::from_str(&output).ok()?;
    let variables = labeled(&shown.get("root_module")?["variables"]);
    Some(variables.map(|(name, variable)| (name.clone(), Variable::shown(variable))).collect())
}

/// HCL as JSON may give a block as an object or as a list of them.
fn labeled(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let blocks = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    blocks.iter().filter_map(Value::as_object).flatten().filter(|(name, _)| *name != "//")
}

pub fn environment_value(variable: &str) -> Option<Value> {
    std::env::var_os(format!("TF_VAR_{variable}")).map(|value| value.to_string_lossy().into())
}

pub fn is_source(name: &str) -> bool {
    SOURCES.iter().any(|ending| name.ends_with(ending))
}

/// Whether Terraform takes values from this file unasked.
pub fn is_variable_file(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

fn is_json(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "json")
}

fn file_names(folder: &Path) -> std::io::Result<BTreeSet<String>> {
    let files = std::fs::read_dir(folder)?.flatten().filter(|entry| entry.path().is_file());
    Ok(files.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
}

/// The files that the tool reads, in its order. For OpenTofu, `x.tofu` takes the place of `x.tf`.
fn source_files(folder: &Path, is_opentofu: bool) -> std::io::Result<Vec<PathBuf>> {
    let names = file_names(folder)?;
    let mut files = Vec::new();
    let mut overrides = Vec::new();
    for name in names.iter().filter(|name| is_source(name) && !name.starts_with('.')) {
        let json = if name.ends_with(".json") { ".json" } else { "" };
        let Some((stem, language)) = name.trim_end_matches(".json").rsplit_once('.') else { continue };
        let is_replaced = is_opentofu && names.contains(&format!("{stem}.tofu{json}"));
        let is_read = if language == "tofu" { is_opentofu } else { !is_replaced };
        if !is_read {
            continue;
        }
        let is_override = stem == "override" || stem.ends_with("_override");
        let list = if is_override { &mut overrides } else { &mut files };
        list.push(folder.join(name));
    }
    files.extend(overrides);
    Ok(files)
}

/// The names that the module's own variable files give values to.
fn preset_variables(folder: &Path) -> anyhow::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for name in file_names(folder)?.iter().filter(|name| is_variable_file(name)) {
        let file = folder.join(name);
        let text = read_text(&file)?;
        if is_json(&file) {
            names.extend(labeled(&parse_json(&text, &file)?).map(|(name, _)| name.clone()));
        } else {
            names.extend(items(&text).iter().map(|item| item.words.concat()));
        }
    }
    Ok(names)
}

fn read_text(file: &Path) -> anyhow::Result<String> {
    let content = std::fs::read(file).with_context(|| format!("reading {}", file.display()))?;
    Ok(String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').to_owned())
}

fn parse_json(text: &str, file: &Path) -> anyhow::Result<Value> {
    serde_json::from_str(text).with_context(|| format!("reading {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_the_tool_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a_override.tf.json", r#"{"variable": {"v": {"type": "set(object({a = optional(number)}))"}}}"#),
            (
                "main.tf",
                "variable \"v\" {\n type = string\n sensitive = \"true\"\n}\nvariable e { ephemeral = !false }",
            ),
            ("._main.tf", "variable \"hidden\" {}"),
            ("x.tf", "variable \"plain\" { sensitive = false }"),
            ("x.tofu", "terraform {\n backend \"s3\" { encrypt = true }\n}"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let tofu = Declarations::read(folder.path(), true).unwrap();
        assert_eq!(Vec::from_iter(tofu.variables.keys()), ["e", "v"]);
        assert!(tofu.variables.values().all(Variable::is_secret));
        assert_eq!(tofu.variables["v"].kind, Type::from_json(&json!(["set", ["object", {"a": "number"}, ["a"]]])));
        assert!(tofu.backend.unwrap().text.contains("encrypt = true"));

        let terraform = Declarations::read(folder.path(), false).unwrap();
        assert!(!terraform.variables["plain"].is_secret());
        assert!(terraform.backend.is_none());
    }
}
