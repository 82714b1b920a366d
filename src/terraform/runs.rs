//! The runs that a resource goes through, and the checks on their plans.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::config::{TypeConfig, literals};
use super::declarations::{BackendBlock, environment_value};
use super::inputs::{ACL_SUFFIX, Import, as_applied, backend_type};
use super::ledger::{Account, Ledger, Task};
use super::module::{Module, Modules, OWNERS_VARIABLE};
use super::process::Tool;
use super::state::{Held, Location};
use super::workspace::{Plan, UNSAVED_STATE, Workspace, local_failure};
use crate::arm::ErrorDetail;
use crate::sdk::redaction::Redaction;
use crate::sdk::resource::Properties;
use crate::sdk::stateful::{PROTECTED, loss};

/// One task or preview of one resource.
pub struct Run<'a> {
    pub ledger: &'a Mutex<Ledger>,
    pub declared: &'a TypeConfig,
    pub modules: &'a Modules,
    pub tool: Tool,
    pub account: &'a mut Account,
    /// The secrets in a plan whose apply failed.
    pub planned_secrets: Vec<Value>,
}

async fn check_not_lost(workspace: &Workspace<'_>, held: &Held) -> Result<(), ErrorDetail> {
    if *held == Held::Nothing {
        return Ok(());
    }
    held.check(&workspace.state().await?)
}

/// What the strings in a value say as JSON, which Terraform lays out in its own way.
fn json_in(value: &Value) -> Vec<Value> {
    match value {
        Value::String(text) => serde_json::from_str(text).into_iter().collect(),
        Value::Array(items) => items.iter().flat_map(json_in).collect(),
        Value::Object(fields) => fields.values().flat_map(json_in).collect(),
        _ => Vec::new(),
    }
}

impl Run<'_> {
    /// Where the main module or the `acl` folder has its state. `home` is the resource's own folder.
    fn location(&self, module: &Module, home: &Path, suffix: &str) -> Location {
        let inputs = &self.account.inputs;
        let (Some(backend), Some(key)) = (&self.declared.backend, &inputs.state_key) else {
            return Location::file(&home.join(format!("terraform.tfstate{suffix}")));
        };
        let mut settings = literals(&backend.config);
        settings.extend(inputs.backend.clone());
        let type_name = backend_type(backend, &self.modules.main);
        let mut key = format!("{key}{suffix}");
        if type_name == "local" {
            // Not below the working directory, which a preview does not share.
            key = home.join("state").join(key).to_string_lossy().into();
        }
        settings.insert(backend.state_key.clone(), key.into());

        let block_of = |module: &Module| module.declared.backend.clone().filter(|block| block.type_name == type_name);
        if block_of(module).is_some() {
            return Location { block: None, settings };
        }
        let block = block_of(&self.modules.main).unwrap_or_else(|| BackendBlock::empty(type_name));
        Location { block: Some(block), settings }
    }

    async fn open_main<'t>(&self, tool: &'t Tool, variables: &Properties) -> Result<Workspace<'t>, ErrorDetail> {
        let module = &self.modules.main;
        let location = self.location(module, &tool.folder, "");
        let workspace = Workspace::open(tool, module, &tool.folder.join("main"), location, variables).await?;
        workspace.save_unsaved_state().await?;
        check_not_lost(&workspace, &self.account.main_state).await?;
        Ok(workspace)
    }

    async fn open_acl<'t>(
        &self,
        tool: &'t Tool,
        module: &Module,
        variables: &Properties,
    ) -> Result<Workspace<'t>, ErrorDetail> {
        let location = self.location(module, &tool.folder, ACL_SUFFIX);
        let workspace = Workspace::open(tool, module, &tool.folder.join("acl"), location, variables).await?;
        workspace.save_unsaved_state().await?;
        check_not_lost(&workspace, &self.account.acl_state).await?;
        Ok(workspace)
    }

    fn applied_variables(&self) -> Option<Properties> {
        let applied = self.account.applied.as_ref()?;
        Some(as_applied(applied, &json!(self.account.resource), self.declared, &self.modules.main))
    }

    async fn save(&self) -> Result<(), ErrorDetail> {
        let mut ledger = self.ledger.lock().await;
        ledger.save(self.account.clone()).await.map_err(|error| *error.detail)
    }

    /// All that must not be shown: sensitive outputs and variables, and backend settings that are not the key.
    fn redaction(&self, planned: &[Value]) -> Redaction {
        let Account { outputs, inputs, applied, .. } = &*self.account;
        let mut secrets: Vec<_> = planned.iter().collect();
        secrets.extend(outputs.values().filter(|output| output.sensitive).map(|output| &output.value));
        let declared =
            std::iter::once(&self.modules.main).chain(&self.modules.acl).flat_map(|it| &it.declared.variables);
        let secret_names = declared.filter(|(_, variable)| variable.is_secret()).map(|(name, _)| name);
        let from_environment: Vec<_> = secret_names.filter_map(|name| environment_value(name)).collect();
        secrets.extend(&from_environment);
        let configured = literals(self.declared.variables.iter().flatten());
        for (name, value) in inputs.variables.iter().chain(applied.iter().flatten()).chain(&configured) {
            let variable = self.modules.main.declared.variables.get(name);
            if variable.is_some_and(|variable| variable.is_secret()) {
                secrets.push(value);
            }
        }
        let settings = literals(self.declared.backend.iter().flat_map(|backend| &backend.config));
        for (name, _) in self.declared.backend.iter().flat_map(|backend| backend.secret_settings()) {
            secrets.extend(settings.get(name).or(inputs.backend.get(name)));
        }
        let parsed: Vec<_> = secrets.iter().flat_map(|secret| json_in(secret)).collect();
        Redaction::of(secrets.into_iter().chain(&parsed))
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
        let is_retry = !self.account.tried_imports.is_empty() && self.account.tried_imports == self.new_imports();
        if !imports_something && !is_retry {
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
        outcome.map_err(|error| self.redaction(&self.planned_secrets).error(error))
    }

    async fn carry_out(&mut self, workspace: &Workspace<'_>) -> Result<(), ErrorDetail> {
        let applied = workspace.apply().await;
        if applied.is_err() {
            self.planned_secrets = workspace.planned_secrets().await.unwrap_or_default();
        }
        applied
    }

    async fn apply(&mut self, tool: &Tool, may_destroy: bool) -> Result<(), ErrorDetail> {
        let workspace = self.open_main(tool, &self.account.inputs.variables).await?;
        let imports = self.new_imports();
        let plan = workspace.plan(&imports, &[]).await?;
        if !imports.is_empty() {
            self.check_import(&plan)?;
        }
        if !may_destroy {
            self.check_destroys_nothing(&plan)?;
        }
        self.account.applied = Some(self.account.inputs.variables.clone());
        self.account.tried_imports.clone_from(&imports);
        self.account.are_outputs_stale = true;
        self.save().await?;
        let applied = self.carry_out(&workspace).await;
        // After a failure too: it may have made secrets, which its message must not show.
        let refreshed = self.note_state(&workspace).await;
        applied?;
        refreshed?;
        self.account.imported.extend(imports);
        self.account.publish_outputs();

        let Some(principals) = self.account.principals.clone() else { return Ok(()) };
        self.apply_acl(tool, &principals).await.map_err(|error| {
            let message = format!("The module was applied, but not its acl folder. {}", error.message);
            ErrorDetail { message, ..error }
        })
    }

    async fn note_state(&mut self, workspace: &Workspace<'_>) -> Result<(), ErrorDetail> {
        let state = workspace.state().await?;
        self.account.main_state.note(&state);
        self.account.outputs = state.outputs;
        self.account.are_outputs_stale = false;
        Ok(())
    }

    async fn update_acl(&mut self, tool: &Tool, given: &[String], translated: &str) -> Result<(), ErrorDetail> {
        // A run that outlived the provider may have changed the outputs.
        if let Some(variables) = self.applied_variables() {
            let workspace = self.open_main(tool, &variables).await?;
            self.note_state(&workspace).await?;
        }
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
        variables.retain(|name, _| module.declared.variables.contains_key(name));
        let workspace = self.open_acl(tool, module, &variables).await?;
        workspace.plan(&[], &[]).await?;
        self.account.acl = Some(variables);
        self.save().await?;
        let applied = self.carry_out(&workspace).await;
        if let Ok(state) = workspace.state().await {
            self.account.acl_state.note(&state);
        }
        applied?;
        // Only now, since each later PUT grants them again.
        self.account.principals = Some(principals.to_owned());
        Ok(())
    }

    async fn destroy(&mut self, tool: &Tool) -> Result<(), ErrorDetail> {
        if let Some(variables) = &self.account.acl {
            let module = self.modules.acl.as_ref().ok_or_else(|| {
                ErrorDetail::new("NoAclModule", "Access was granted by an acl folder that the module no longer has.")
            })?;
            let workspace = self.open_acl(tool, module, variables).await?;
            workspace.plan(&[], &["-destroy"]).await?;
            self.carry_out(&workspace).await?;
            self.account.acl = None;
            self.account.acl_state = Held::Nothing;
            self.account.principals = None;
            self.account.resource.properties.remove("acl");
        }
        // With no apply begun, whatever is under its state key is not this resource's.
        let Some(variables) = self.applied_variables() else { return Ok(()) };
        let workspace = self.open_main(tool, &variables).await?;
        workspace.plan(&[], &["-destroy"]).await?;
        self.carry_out(&workspace).await
    }

    /// Breaks a lock on the main state, or on that of the `acl` folder. It works in a scratch folder.
    pub async fn unlock(&self, home: &Path, lock_id: &str, is_acl: bool) -> Result<(), ErrorDetail> {
        let Account { inputs, acl, .. } = &*self.account;
        let (module, suffix, variables) = match &self.modules.acl {
            Some(module) if is_acl => (module, ACL_SUFFIX, acl.clone().unwrap_or_default()),
            None if is_acl => return Err(ErrorDetail::new("NoAclModule", "This type's module has no acl folder.")),
            _ => (&self.modules.main, "", inputs.variables.clone()),
        };
        let location = self.location(module, home, suffix);
        let unlocking = async {
            let folder = self.tool.folder.join("main");
            let workspace = Workspace::open(&self.tool, module, &folder, location, &variables).await?;
            workspace.unlock(lock_id).await
        };
        unlocking.await.map_err(|error| self.redaction(&[]).error(error))
    }

    /// Plans in a scratch folder, and changes nothing. `home` is the resource's own folder.
    pub async fn preview(&self, home: &Path, is_import: bool) -> Result<Value, ErrorDetail> {
        let planned = self.plan_in_scratch(home, is_import).await;
        planned.map_err(|error| self.redaction(&[]).error(error))
    }

    /// Reads the outputs from the state into the account, which it does not save. It works in a scratch folder.
    pub async fn read_outputs(&mut self, home: &Path) -> Result<(), ErrorDetail> {
        let Some(variables) = self.applied_variables() else { return Ok(()) };
        let reading = async { self.open_in_scratch(home, &variables).await?.state().await };
        let state = reading.await.map_err(|error| self.redaction(&[]).error(error))?;
        self.account.outputs = state.outputs;
        Ok(())
    }

    async fn open_in_scratch(&self, home: &Path, variables: &Properties) -> Result<Workspace<'_>, ErrorDetail> {
        let scratch = &self.tool.folder;
        let module = &self.modules.main;
        let stand_in = scratch.join("preview.tfstate");
        let unsaved = module.directory_in(&home.join("main")).join(UNSAVED_STATE);
        let is_unsaved = unsaved.exists();
        if is_unsaved {
            std::fs::copy(unsaved, &stand_in).map_err(local_failure)?;
        }
        // Some backends write on first use, so a resource that has no state yet is planned against an empty one.
        let is_in_backend = self.account.applied.is_some() && !is_unsaved;
        let location = if is_in_backend { self.location(module, home, "") } else { Location::file(&stand_in) };
        let workspace = Workspace::open(&self.tool, module, &scratch.join("main"), location, variables).await?;
        check_not_lost(&workspace, &self.account.main_state).await?;
        Ok(workspace)
    }

    async fn plan_in_scratch(&self, home: &Path, is_import: bool) -> Result<Value, ErrorDetail> {
        let inputs = &self.account.inputs;
        let workspace = self.open_in_scratch(home, &inputs.variables).await?;
        let plan = workspace.plan(&self.new_imports(), &["-lock=false"]).await?;
        if is_import {
            self.check_import(&plan)?;
        }
        let text = self.redaction(&workspace.planned_secrets().await?).text(&workspace.show().await?);
        Ok(json!({"plan": text, "changes": plan.changes, "destroys": plan.destroyed, "imports": inputs.imports}))
    }
}
