//! One module, in one resource's working directory, with one state.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::Import;
use super::module::Module;
use super::process::{Tool, messages};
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
pub struct PlannedChange {
    pub address: String,
    pub action: String,
    pub imported: bool,
}

pub struct Plan {
    pub changes: Vec<PlannedChange>,
    /// The addresses that it would delete or replace.
    pub destroyed: Vec<String>,
}

impl Plan {
    /// Reads what `plan -json` printed.
    fn parse(output: &str) -> Result<Self, ErrorDetail> {
        let mut changes = Vec::new();
        let mut removals = None;
        for message in messages(output) {
            match message["type"].as_str() {
                Some("planned_change") => changes.push(resource_change(&message["change"])),
                Some("change_summary") => removals = message["changes"]["remove"].as_u64(),
                Some("outputs") => {
                    let only_reads = changes.iter().all(|change| change.action == "read");
                    if only_reads {
                        changes.extend(output_changes(&message["outputs"]));
                    }
                }
                _ => {}
            }
        }
        let destroys = |change: &&PlannedChange| matches!(change.action.as_str(), "delete" | "replace");
        let destroyed: Vec<_> = changes.iter().filter(destroys).map(|change| change.address.clone()).collect();
        // The summary is a second witness, in case a later Terraform has another word for destroying.
        let summary_agrees = removals.is_some_and(|removals| removals == 0 || !destroyed.is_empty());
        if !summary_agrees {
            let message = "The plan's summary is missing or disagrees with its changes, so it is not applied.";
            return Err(ErrorDetail::new("PlanNotUnderstood", message));
        }
        Ok(Self { changes, destroyed })
    }
}

fn resource_change(change: &Value) -> PlannedChange {
    PlannedChange {
        address: change["resource"]["addr"].as_str().unwrap_or_default().to_owned(),
        action: change["action"].as_str().unwrap_or_default().to_owned(),
        imported: change["importing"].is_object(),
    }
}

fn output_changes(outputs: &Value) -> Vec<PlannedChange> {
    let mut changes = Vec::new();
    for (name, output) in outputs.as_object().into_iter().flatten() {
        if output["action"] != "noop" {
            changes.push(PlannedChange { address: format!("output.{name}"), action: "update".into(), imported: false });
        }
    }
    changes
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
        let directory = module.copy_into(folder).map_err(local_failure)?;
        let workspace = Self { tool, directory };
        let (type_name, settings) = match state {
            State::File(path) => (Some("local".into()), Properties::from_iter([("path".into(), json!(path))])),
            State::Backend { type_name, settings } => (type_name, settings),
        };
        if let Some(type_name) = type_name {
            let backend = json!({"terraform": {"backend": {type_name: {}}}});
            workspace.write("ucp_override.tf.json", backend.to_string())?;
        }
        let settings: String = settings.iter().map(|(name, value)| format!("{name} = {}\n", literal(value))).collect();
        workspace.write(".terraform/backend.hcl", settings)?;
        let providers = module.installed.join(".terraform/providers");
        std::fs::create_dir_all(&providers).map_err(local_failure)?;
        let plugins = format!("-plugin-dir={}", providers.display());
        let backend = "-backend-config=.terraform/backend.hcl";
        workspace.run(&["init", "-no-color", "-reconfigure", "-get=false", backend, &plugins]).await?;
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
        let mut arguments = vec!["plan", "-json", "-var-file=.terraform/ucp.tfvars.json", "-out", PLAN];
        arguments.extend(flags);
        let output = self.run(&arguments).await?;
        Plan::parse(&output)
    }

    /// The saved plan as Terraform shows it to people, and the outputs that it would have.
    pub async fn show(&self) -> Result<(String, Outputs), ErrorDetail> {
        let json = self.run(&["show", "-json", PLAN]).await?;
        let planned: Value = serde_json::from_str(&json).unwrap_or_default();
        let outputs = Outputs::deserialize(&planned["planned_values"]["outputs"]).unwrap_or_default();
        let text = self.run(&["show", "-no-color", PLAN]).await?;
        Ok((text, outputs))
    }

    /// Applies the saved plan, and nothing else.
    pub async fn apply(&self) -> Result<(), ErrorDetail> {
        self.run(&["apply", "-json", PLAN]).await.map(drop)
    }

    pub async fn outputs(&self) -> Result<Outputs, ErrorDetail> {
        let json = self.run(&["output", "-json"]).await?;
        serde_json::from_str(&json).map_err(|_| ErrorDetail::new("TerraformFailed", "Its outputs are not JSON."))
    }
}
