//! One module, in one resource's working directory, with one state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::Import;
use super::module::Module;
use super::process::{Tool, lines};
use super::syntax::literal;
use crate::arm::ErrorDetail;
use crate::sdk::resource::Properties;

const PLAN: &str = ".terraform/plan";

/// Where a state is kept.
pub enum State {
    File(PathBuf),
    /// `type_name` is for a module that has no `backend` block of its own.
    Backend {
        type_name: Option<String>,
        settings: Properties,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Planned {
    pub address: String,
    pub action: String,
    pub imported: bool,
}

pub struct Plan {
    pub changes: Vec<Planned>,
    /// The addresses that it would delete or replace.
    pub destroyed: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Output {
    #[serde(default)]
    pub value: Value,
    pub sensitive: bool,
}

pub type Outputs = BTreeMap<String, Output>;

pub struct Workspace<'a> {
    tool: &'a Tool,
    directory: PathBuf,
}

pub fn local_failure(error: impl Into<anyhow::Error>) -> ErrorDetail {
    ErrorDetail::new("ProviderFailed", format!("{:#}", error.into()))
}

impl<'a> Workspace<'a> {
    /// Copies the module into `folder`, and connects it to its state. Nothing is downloaded.
    pub async fn open(tool: &'a Tool, module: &Module, folder: &Path, state: State) -> Result<Self, ErrorDetail> {
        let workspace = Self { tool, directory: module.copy_into(folder).map_err(local_failure)? };
        let (type_name, settings) = match state {
            State::File(path) => (Some("local".into()), Properties::from_iter([("path".into(), json!(path))])),
            State::Backend { type_name, settings } => (type_name, settings),
        };
        if let Some(type_name) = type_name {
            workspace.write("ucp_override.tf.json", json!({"terraform": {"backend": {type_name: {}}}}).to_string())?;
        }
        let settings: String = settings.iter().map(|(name, value)| format!("{name} = {}\n", literal(value))).collect();
        workspace.write(".terraform/backend.hcl", settings)?;
        let providers = module.installed.join(".terraform/providers");
        std::fs::create_dir_all(&providers).map_err(local_failure)?;
        let plugins = format!("-plugin-dir={}", providers.display());
        workspace
            .run(&[
                "init",
                "-no-color",
                "-reconfigure",
                "-get=false",
                "-backend-config=.terraform/backend.hcl",
                &plugins,
            ])
            .await?;
        Ok(workspace)
    }

    /// The folders are private, so the files need not be.
    fn write(&self, name: &str, content: String) -> Result<(), ErrorDetail> {
        std::fs::write(self.directory.join(name), content).map_err(local_failure)
    }

    async fn run(&self, arguments: &[&str]) -> Result<String, ErrorDetail> {
        self.tool.run(&self.directory, arguments).await
    }

    /// Makes and saves a plan. `flags` may be `-destroy`, or `-lock=false` for one that will not be applied.
    pub async fn plan(&self, variables: &Properties, imports: &[Import], flags: &[&str]) -> Result<Plan, ErrorDetail> {
        // Strings in a JSON variables file are never templates.
        self.write(".terraform/ucp.tfvars.json", json!(variables).to_string())?;
        let block = |Import { address, id }: &Import| {
            format!("import {{\n  to = {address}\n  id = {}\n}}\n", literal(&json!(id)))
        };
        self.write("ucp_imports.tf", imports.iter().map(block).collect())?;
        let output = self
            .run(&[&["plan", "-json", "-var-file=.terraform/ucp.tfvars.json", "-out", PLAN], flags].concat())
            .await?;
        let (mut changes, mut removals) = (Vec::new(), None);
        for line in lines(&output) {
            let (change, text) = (&line["change"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
            match line["type"].as_str() {
                Some("planned_change") => {
                    changes.push(Planned {
                        address: text(&change["resource"]["addr"]),
                        action: text(&change["action"]),
                        imported: change["importing"].is_object(),
                    });
                }
                Some("change_summary") => removals = line["changes"]["remove"].as_u64(),
                Some("outputs") if changes.iter().all(|change| change.action == "read") => {
                    let outputs = line["outputs"].as_object().into_iter().flatten();
                    changes.extend(outputs.filter(|(_, output)| output["action"] != "noop").map(|(name, _)| Planned {
                        address: format!("output.{name}"),
                        action: "update".into(),
                        imported: false,
                    }));
                }
                _ => {}
            }
        }
        let destroys = |change: &&Planned| matches!(change.action.as_str(), "delete" | "replace");
        let destroyed: Vec<_> = changes.iter().filter(destroys).map(|change| change.address.clone()).collect();
        // The summary is a second witness, in case a later Terraform has another word for destroying.
        if removals.is_none_or(|removals| removals > 0 && destroyed.is_empty()) {
            return Err(ErrorDetail::new(
                "PlanNotUnderstood",
                "The plan's summary is missing or disagrees with its changes, so it is not applied.",
            ));
        }
        Ok(Plan { changes, destroyed })
    }

    /// The saved plan as Terraform shows it to people, and the outputs that it would have.
    pub async fn show(&self) -> Result<(String, Outputs), ErrorDetail> {
        let planned: Value = serde_json::from_str(&self.run(&["show", "-json", PLAN]).await?).unwrap_or_default();
        let outputs = Outputs::deserialize(&planned["planned_values"]["outputs"]).unwrap_or_default();
        Ok((self.run(&["show", "-no-color", PLAN]).await?, outputs))
    }

    /// Applies the saved plan, and nothing else.
    pub async fn apply(&self) -> Result<(), ErrorDetail> {
        self.run(&["apply", "-json", PLAN]).await.map(drop)
    }

    pub async fn outputs(&self) -> Result<Outputs, ErrorDetail> {
        serde_json::from_str(&self.run(&["output", "-json"]).await?)
            .map_err(|_| ErrorDetail::new("TerraformFailed", "Its outputs are not JSON."))
    }
}
