//! The runs that a resource goes through, and the checks on their plans.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::config::{Source, TypeConfig};
use super::inputs::{ACL_SUFFIX, Import};
use super::install::Modules;
use super::ledger::{Account, Ledger, Task};
use super::module::{Module, OWNERS_VARIABLE};
use super::process::Tool;
use super::workspace::{Outputs, Plan, State, Workspace};
use crate::arm::ErrorDetail;
use crate::sdk::redaction::Redaction;
use crate::sdk::resource::Properties;
use crate::sdk::stateful::{PROTECTED, loss};

/// A backend setting is secret if its name has one of these in it.
const SECRET_WORDS: [&str; 5] = ["conn_str", "password", "secret", "token", "access_key"];

/// One task or preview of one resource.
pub struct Run<'a> {
    pub ledger: &'a Mutex<Ledger>,
    pub declared: &'a TypeConfig,
    pub modules: &'a Modules,
    pub tool: Tool,
    pub account: &'a mut Account,
}

impl Run<'_> {
    /// `home` is the resource's own folder.
    fn state(&self, home: &Path, suffix: &str) -> State {
        let Some(backend) = &self.declared.backend else {
            return State::File(home.join(format!("terraform.tfstate{suffix}")));
        };
        let mut settings = Properties::new();
        for (name, source) in &backend.config {
            if let Source::Literal(value) = source {
                settings.insert(name.clone(), value.clone());
            }
        }
        settings.extend(self.account.inputs.backend.clone());
        let type_name = backend.type_name.clone().or(self.modules.main.backend.clone());
        let mut key = self.account.inputs.state_key.clone().unwrap_or_default() + suffix;
        if type_name.as_deref() == Some("local") {
            // Not below the working directory, which a preview does not share.
            key = home.join("state").join(key).to_string_lossy().into();
        }
        settings.insert(backend.state_key.clone(), key.into());
        State::Backend { type_name, settings }
    }

    async fn open_main<'t>(&self, tool: &'t Tool) -> Result<Workspace<'t>, ErrorDetail> {
        let state = self.state(&tool.folder, "");
        Workspace::open(tool, &self.modules.main, &tool.folder.join("main"), state).await
    }

    async fn open_acl<'t>(&self, tool: &'t Tool, module: &Module) -> Result<Workspace<'t>, ErrorDetail> {
        let state = self.state(&tool.folder, ACL_SUFFIX);
        Workspace::open(tool, module, &tool.folder.join("acl"), state).await
    }

    async fn save(&self) -> Result<(), ErrorDetail> {
        let mut ledger = self.ledger.lock().await;
        ledger.save(self.account.clone()).await.map_err(|error| *error.detail)
    }

    /// All that must not be shown: sensitive outputs and variables, and backend settings that are not the key.
    fn redaction(&self, planned: &Outputs) -> Redaction {
        let Account { outputs, inputs, applied, .. } = &*self.account;
        let mut secrets = Vec::new();
        for output in outputs.values().chain(planned.values()) {
            if output.sensitive {
                secrets.push(&output.value);
            }
        }
        for (name, value) in inputs.variables.iter().chain(applied.iter().flatten()) {
            let is_sensitive = self.modules.main.variables.get(name).is_some_and(|variable| variable.is_sensitive);
            if is_sensitive {
                secrets.push(value);
            }
        }
        for (name, source) in self.declared.backend.iter().flat_map(|backend| &backend.config) {
            let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word));
            let value = match source {
                Source::Literal(value) => Some(value),
                Source::Path(..) => inputs.backend.get(name),
            };
            if is_secret && let Some(value) = value {
                secrets.push(value);
            }
        }
        Redaction::of(secrets)
    }

    fn new_imports(&self) -> Vec<Import> {
        self.account.inputs.imports.iter().filter(|import| !self.account.imported.contains(import)).cloned().collect()
    }

    fn check_import(&self, plan: &Plan) -> Result<(), ErrorDetail> {
        if self.account.inputs.skips_safety_checks {
            return Ok(());
        }
        let unless = "To go ahead all the same, set skipSafetyChecks.";
        if !plan.destroyed.is_empty() {
            let message = format!("The import would destroy or replace {}. {unless}", plan.destroyed.join(", "));
            return Err(ErrorDetail::new("UnsafeImport", message));
        }
        let imports_something = plan.changes.iter().any(|change| change.imported);
        if !imports_something {
            return Err(ErrorDetail::new("NothingImported", format!("The plan imports nothing. {unless}")));
        }
        Ok(())
    }

    fn check_destroys_nothing(&self, plan: &Plan) -> Result<(), ErrorDetail> {
        if plan.destroyed.is_empty() {
            return Ok(());
        }
        let reason = format!("the plan would destroy or replace {}", plan.destroyed.join(", "));
        let message = format!("Nothing was applied: {reason}. To confirm, add allowRemoval={{id}}.");
        let details = vec![loss(&self.account.resource.id, reason)];
        Err(ErrorDetail { details, ..ErrorDetail::new(PROTECTED, message) })
    }

    pub async fn perform(&mut self, task: &Task) -> Result<(), ErrorDetail> {
        let tool = self.tool.clone();
        let outcome = match task {
            Task::Apply { may_destroy } => self.apply(&tool, *may_destroy).await,
            Task::Destroy => self.destroy(&tool).await,
            Task::Acl(given, translated) => self.update_acl(&tool, given, translated).await,
        };
        outcome.map_err(|error| self.redaction(&Outputs::new()).error(error))
    }

    async fn apply(&mut self, tool: &Tool, may_destroy: bool) -> Result<(), ErrorDetail> {
        let workspace = self.open_main(tool).await?;
        let imports = self.new_imports();
        let plan = workspace.plan(&self.account.inputs.variables, &imports, &[]).await?;
        if !imports.is_empty() {
            self.check_import(&plan)?;
        }
        if !may_destroy {
            self.check_destroys_nothing(&plan)?;
        }
        self.account.applied = Some(self.account.inputs.variables.clone());
        self.save().await?;
        let applied = workspace.apply().await;
        // After a failure too: it may have made secrets, which its message must not show.
        let refreshed = self.refresh_outputs(&workspace).await;
        if let Err(error) = applied {
            let (_, planned) = workspace.show().await.unwrap_or_default();
            return Err(self.redaction(&planned).error(error));
        }
        refreshed?;
        self.account.imported.extend(imports);
        self.account.publish_outputs();

        let Some(principals) = self.account.principals.clone() else { return Ok(()) };
        self.apply_acl(tool, &principals).await.map_err(|error| {
            let message = format!("The module was applied, but not its acl folder. {}", error.message);
            ErrorDetail { message, ..error }
        })
    }

    async fn refresh_outputs(&mut self, workspace: &Workspace<'_>) -> Result<(), ErrorDetail> {
        self.account.outputs = workspace.outputs().await?;
        Ok(())
    }

    async fn update_acl(&mut self, tool: &Tool, given: &[String], translated: &str) -> Result<(), ErrorDetail> {
        self.apply_acl(tool, translated).await?;
        self.account.resource.properties.insert("acl".into(), json!(given));
        Ok(())
    }

    async fn apply_acl(&mut self, tool: &Tool, principals: &str) -> Result<(), ErrorDetail> {
        let Some(module) = &self.modules.acl else { return Ok(()) };
        let mut variables = Properties::new();
        for (name, output) in &self.account.outputs {
            variables.insert(name.clone(), output.value.clone());
        }
        if let Some(owners) = &self.account.inputs.owners {
            variables.insert(OWNERS_VARIABLE.into(), json!(owners));
        }
        variables.insert("principals".into(), json!(principals));
        variables.retain(|name, _| module.variables.contains_key(name));
        let workspace = self.open_acl(tool, module).await?;
        workspace.plan(&variables, &[], &[]).await?;
        self.account.acl = Some(variables);
        self.save().await?;
        workspace.apply().await?;
        // Only now, since each later PUT grants them again.
        self.account.principals = Some(principals.to_owned());
        Ok(())
    }

    async fn destroy(&mut self, tool: &Tool) -> Result<(), ErrorDetail> {
        if let Some(variables) = &self.account.acl {
            let module = self.modules.acl.as_ref().ok_or_else(|| {
                ErrorDetail::new("NoAclModule", "Access was granted by an acl folder that the module no longer has.")
            })?;
            let workspace = self.open_acl(tool, module).await?;
            workspace.plan(variables, &[], &["-destroy"]).await?;
            workspace.apply().await?;
            self.account.acl = None;
            self.account.principals = None;
            self.account.resource.properties.remove("acl");
        }
        // With no apply begun, whatever is under its state key is not this resource's.
        let Some(variables) = &self.account.applied else { return Ok(()) };
        let workspace = self.open_main(tool).await?;
        workspace.plan(variables, &[], &["-destroy"]).await?;
        workspace.apply().await
    }

    /// Plans in a scratch folder, and changes nothing. `home` is the resource's own folder.
    pub async fn preview(&self, home: &Path, is_import: bool) -> Result<Value, ErrorDetail> {
        let planned = self.plan_in_scratch(home, is_import).await;
        planned.map_err(|error| self.redaction(&Outputs::new()).error(error))
    }

    async fn plan_in_scratch(&self, home: &Path, is_import: bool) -> Result<Value, ErrorDetail> {
        let scratch = &self.tool.folder;
        let inputs = &self.account.inputs;
        // Some backends write on first use, so a resource that has no state yet is planned against an empty one.
        let has_state = self.account.applied.is_some();
        let state = if has_state { self.state(home, "") } else { State::File(scratch.join("empty.tfstate")) };
        let workspace = Workspace::open(&self.tool, &self.modules.main, &scratch.join("main"), state).await?;
        let plan = workspace.plan(&inputs.variables, &self.new_imports(), &["-lock=false"]).await?;
        if is_import {
            self.check_import(&plan)?;
        }
        let (text, planned) = workspace.show().await?;
        let text = self.redaction(&planned).text(&text);
        Ok(json!({"plan": text, "changes": plan.changes, "destroys": plan.destroyed, "imports": inputs.imports}))
    }
}
