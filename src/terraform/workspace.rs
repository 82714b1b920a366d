//! One module, in one resource's working directory, with one state.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::inputs::Import;
use super::locks::{Lock, Unreleased};
use super::module::Module;
use super::process::{Tool, messages};
use super::state::{Location, Outputs, Snapshot};
use super::syntax::literal;
use crate::arm::ErrorDetail;
use crate::sdk::resource::Properties;

const PLAN: &str = ".terraform/plan";
/// Every command reads such a file, and this name comes after those of the module's own. Its strings are never templates.
const VARIABLES: &str = "~ucp.auto.tfvars.json";
/// Where Terraform leaves a state that its backend would not take.
pub const UNSAVED_STATE: &str = "errored.tfstate";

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

pub struct Workspace<'a> {
    tool: &'a Tool,
    directory: PathBuf,
    secret_variables: Vec<String>,
}

pub fn local_failure(error: impl Into<anyhow::Error>) -> ErrorDetail {
    ErrorDetail::new("ProviderFailed", format!("{:#}", error.into()))
}

pub fn write_variables(directory: &Path, variables: &Properties) -> std::io::Result<()> {
    std::fs::write(directory.join(VARIABLES), json!(variables).to_string())
}

impl<'a> Workspace<'a> {
    /// Copies the module into `folder`, and connects it to its state. Nothing is downloaded.
    pub async fn open(
        tool: &'a Tool,
        module: &Module,
        folder: &Path,
        Location { block, settings }: Location,
        variables: &Properties,
    ) -> Result<Self, ErrorDetail> {
        let directory = module.copy_into(folder).map_err(local_failure)?;
        write_variables(&directory, variables).map_err(local_failure)?;
        let secret = module.declared.variables.iter().filter(|(_, variable)| variable.is_secret());
        let workspace = Self { tool, directory, secret_variables: secret.map(|(name, _)| name.clone()).collect() };
        if let Some(block) = block {
            workspace.write(block.file_name, block.text)?;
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

    /// Runs a command that locks the state, and first breaks a lock that an earlier one of ours left behind.
    async fn run_locking(&self, arguments: &[&str]) -> Result<String, ErrorDetail> {
        let unreleased = Unreleased::begin(self.directory.join(".terraform/unreleased")).map_err(local_failure)?;
        let mut outcome = self.run(arguments).await;
        if let Some(lock) = outcome.as_ref().err().and_then(Lock::behind)
            && unreleased.includes(&lock)
            && self.unlock(&lock.id).await.is_ok()
        {
            outcome = self.run(arguments).await;
        }
        unreleased.end(outcome.as_ref().err()).map_err(local_failure)?;
        outcome.map_err(|error| match Lock::behind(&error) {
            Some(lock) => lock.explain(error),
            None => error,
        })
    }

    pub async fn unlock(&self, lock_id: &str) -> Result<(), ErrorDetail> {
        self.run(&["force-unlock", "-no-color", "-force", "--", lock_id]).await.map(drop)
    }

    /// Gives the backend the state that an earlier run could not save. Nothing else may run until it has it.
    pub async fn save_unsaved_state(&self) -> Result<(), ErrorDetail> {
        let file = self.directory.join(UNSAVED_STATE);
        if !file.exists() {
            return Ok(());
        }
        if let Err(error) = self.run_locking(&["state", "push", "-no-color", UNSAVED_STATE]).await {
            let message = format!("An earlier run's state is kept in {UNSAVED_STATE}, and still cannot be saved.");
            let message = format!("{message} {}", error.message);
            return Err(ErrorDetail { details: vec![error], ..ErrorDetail::new("StateNotSaved", message) });
        }
        std::fs::remove_file(file).map_err(local_failure)
    }

    /// Makes and saves a plan. `flags` may be `-destroy`, or `-lock=false` for one that will not be applied.
    pub async fn plan(&self, imports: &[Import], flags: &[&str]) -> Result<Plan, ErrorDetail> {
        let block = |Import { address, id }: &Import| {
            format!("import {{\n  to = {address}\n  id = {}\n}}\n", literal(&json!(id)))
        };
        self.write("ucp_imports.tf", imports.iter().map(block).collect())?;
        let mut arguments = vec!["plan", "-json", "-out", PLAN];
        arguments.extend(flags);
        let output = self.run_locking(&arguments).await?;
        Plan::parse(&output)
    }

    /// The saved plan as Terraform shows it to people.
    pub async fn show(&self) -> Result<String, ErrorDetail> {
        self.run(&["show", "-no-color", PLAN]).await
    }

    /// The saved plan's sensitive outputs and variables, which may have come from a default or a file.
    pub async fn planned_secrets(&self) -> Result<Vec<Value>, ErrorDetail> {
        let json = self.run(&["show", "-json", PLAN]).await?;
        let planned: Value = serde_json::from_str(&json).unwrap_or_default();
        let outputs = Outputs::deserialize(&planned["planned_values"]["outputs"]).unwrap_or_default();
        let outputs = outputs.into_values().filter(|output| output.sensitive).map(|output| output.value);
        let variables = self.secret_variables.iter().map(|name| planned["variables"][name]["value"].clone());
        Ok(outputs.chain(variables).collect())
    }

    /// Applies the saved plan, and nothing else.
    pub async fn apply(&self) -> Result<(), ErrorDetail> {
        self.run_locking(&["apply", "-json", PLAN]).await.map(drop)
    }

    /// It is read even after a timeout or during a shutdown, since a run that was cut off has changed it.
    pub async fn state(&self) -> Result<Snapshot, ErrorDetail> {
        let json = self.tool.in_overtime().run(&self.directory, &["state", "pull", "-no-color"]).await?;
        if json.trim().is_empty() {
            return Ok(Snapshot::default());
        }
        serde_json::from_str(&json).map_err(|_| ErrorDetail::new("TerraformFailed", "Its state is not JSON."))
    }
}
