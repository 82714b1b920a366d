//! The runs that a resource goes through, and the checks on their plans.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::config::{Source, TypeConfig};
use super::inputs::{ACL_SUFFIX, Import};
use super::install::Modules;
use super::ledger::{Account, Ledger, Task};
use super::module::Module;
use super::process::Tool;
use super::workspace::{Outputs, Plan, State, Workspace};
use crate::arm::ErrorDetail;
use crate::sdk::redaction::Redaction;
use crate::sdk::resource::Properties;
use crate::sdk::stateful::PROTECTED;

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
        let literal = |(name, source): (&String, &Source)| {
            if let Source::Literal(value) = source { Some((name.clone(), value.clone())) } else { None }
        };
        let mut settings: Properties =
            backend.config.iter().filter_map(literal).chain(self.account.inputs.backend.clone()).collect();
        let type_name = backend.type_name.clone().or(self.modules.main.backend.clone());
        let mut key = self.account.inputs.state_key.clone().unwrap_or_default() + suffix;
        if type_name.as_deref() == Some("local") {
            // Not below the working directory, which a preview does not share.
            key = home.join("state").join(key).to_string_lossy().into();
        }
        settings.insert(backend.state_key.clone(), key.into());
        State::Backend { type_name, settings }
    }

    async fn open<'t>(
        &self,
        tool: &'t Tool,
        module: &Module,
        name: &str,
        suffix: &str,
    ) -> Result<Workspace<'t>, ErrorDetail> {
        Workspace::open(tool, module, &tool.folder.join(name), self.state(&tool.folder, suffix)).await
    }

    async fn save(&self) -> Result<(), ErrorDetail> {
        self.ledger.lock().await.save(self.account.clone()).await.map_err(|error| *error.detail)
    }

    /// All that must not be shown: sensitive outputs and variables, and backend settings that are not the key.
    fn redaction(&self, planned: &Outputs) -> Redaction {
        let Account { outputs, inputs, applied, .. } = &*self.account;
        let outputs =
            outputs.values().chain(planned.values()).filter(|output| output.sensitive).map(|output| &output.value);
        let is_sensitive =
            |name: &String| self.modules.main.variables.get(name).is_some_and(|variable| variable.is_sensitive);
        let variables = inputs
            .variables
            .iter()
            .chain(applied.iter().flatten())
            .filter(|(name, _)| is_sensitive(name))
            .map(|(_, value)| value);
        let is_secret = |name: &str| {
            ["conn_str", "password", "secret", "token", "access_key"].iter().any(|word| name.contains(word))
        };
        let settings =
            self.declared.backend.iter().flat_map(|backend| &backend.config).filter(|(name, _)| is_secret(name));
        let settings = settings.filter_map(|(name, source)| {
            if let Source::Literal(value) = source { Some(value) } else { inputs.backend.get(name) }
        });
        Redaction::of(outputs.chain(variables).chain(settings))
    }

    fn new_imports(&self) -> Vec<Import> {
        self.account.inputs.imports.iter().filter(|import| !self.account.imported.contains(import)).cloned().collect()
    }

    fn check_import(&self, plan: &Plan) -> Result<(), ErrorDetail> {
        let unless = "To go ahead all the same, set skipSafetyChecks.";
        match &plan.destroyed[..] {
            _ if self.account.inputs.skips_safety_checks => Ok(()),
            [_, ..] => Err(ErrorDetail::new(
                "UnsafeImport",
                format!("The import would destroy or replace {}. {unless}", plan.destroyed.join(", ")),
            )),
            [] if plan.changes.iter().any(|change| change.imported) => Ok(()),
            [] => Err(ErrorDetail::new("NothingImported", format!("The plan imports nothing. {unless}"))),
        }
    }

    pub async fn perform(&mut self, task: &Task) -> Result<(), ErrorDetail> {
        let tool = self.tool.clone();
        let outcome = match task {
            Task::Apply { may_destroy } => self.apply(&tool, *may_destroy).await,
            Task::Destroy => self.destroy(&tool).await,
            Task::Acl(given, translated) => {
                let applied = self.apply_acl(&tool, translated).await;
                applied.map(|()| drop(self.account.resource.properties.insert("acl".into(), json!(given))))
            }
        };
        outcome.map_err(|error| self.redaction(&Outputs::new()).error(error))
    }

    async fn apply(&mut self, tool: &Tool, may_destroy: bool) -> Result<(), ErrorDetail> {
        let (workspace, imports) = (self.open(tool, &self.modules.main, "main", "").await?, self.new_imports());
        let plan = workspace.plan(&self.account.inputs.variables, &imports, &[]).await?;
        if !imports.is_empty() {
            self.check_import(&plan)?;
        }
        if !may_destroy && !plan.destroyed.is_empty() {
            let reason = format!("the plan would destroy or replace {}", plan.destroyed.join(", "));
            let error = ErrorDetail::new(
                PROTECTED,
                format!("Nothing was applied: {reason}. To confirm, add allowRemoval={{id}}."),
            );
            return Err(ErrorDetail {
                details: vec![crate::sdk::stateful::loss(&self.account.resource.id, reason)],
                ..error
            });
        }
        self.account.applied = Some(self.account.inputs.variables.clone());
        self.save().await?;
        let applied = workspace.apply().await;
        // After a failure too: it may have made secrets, which its message must not show.
        let outputs = workspace.outputs().await.map(|outputs| self.account.outputs = outputs);
        if applied.is_err() {
            let planned = workspace.show().await.map(|(_, planned)| planned).unwrap_or_default();
            return applied.map_err(|error| self.redaction(&planned).error(error));
        }
        outputs?;
        self.account.imported.extend(imports);
        self.account.publish_outputs();
        match self.account.principals.clone() {
            Some(principals) => self.apply_acl(tool, &principals).await.map_err(|error| ErrorDetail {
                message: format!("The module was applied, but not its acl folder. {}", error.message),
                ..error
            }),
            None => Ok(()),
        }
    }

    async fn apply_acl(&mut self, tool: &Tool, principals: &str) -> Result<(), ErrorDetail> {
        let Some(module) = &self.modules.acl else { return Ok(()) };
        let outputs = self.account.outputs.iter().map(|(name, output)| (name.clone(), output.value.clone()));
        let owners = self.account.inputs.owners.iter().map(|owners| ("ownerPrincipals".to_owned(), json!(owners)));
        let mut variables: Properties =
            outputs.chain(owners).chain([("principals".into(), json!(principals))]).collect();
        variables.retain(|name, _| module.variables.contains_key(name));
        let workspace = self.open(tool, module, "acl", ACL_SUFFIX).await?;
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
            let workspace = self.open(tool, module, "acl", ACL_SUFFIX).await?;
            workspace.plan(variables, &[], &["-destroy"]).await?;
            workspace.apply().await?;
            (self.account.acl, self.account.principals) = (None, None);
            self.account.resource.properties.remove("acl");
        }
        // With no apply begun, whatever is under its state key is not this resource's.
        let Some(variables) = &self.account.applied else { return Ok(()) };
        let workspace = self.open(tool, &self.modules.main, "main", "").await?;
        workspace.plan(variables, &[], &["-destroy"]).await?;
        workspace.apply().await
    }

    /// Plans in a scratch folder, and changes nothing. `home` is the resource's own folder.
    pub async fn preview(&self, home: &Path, is_import: bool) -> Result<Value, ErrorDetail> {
        let plan = async {
            // Some backends write on first use, so a resource that has no state yet is planned against an empty one.
            let state = if self.account.applied.is_some() {
                self.state(home, "")
            } else {
                State::File(self.tool.folder.join("empty.tfstate"))
            };
            let (workspace, imports) = (
                Workspace::open(&self.tool, &self.modules.main, &self.tool.folder.join("main"), state).await?,
                self.new_imports(),
            );
            let plan = workspace.plan(&self.account.inputs.variables, &imports, &["-lock=false"]).await?;
            if is_import {
                self.check_import(&plan)?;
            }
            let ((text, planned), imports) = (workspace.show().await?, &self.account.inputs.imports);
            Ok(
                json!({"plan": self.redaction(&planned).text(&text), "changes": plan.changes, "destroys": plan.destroyed, "imports": imports}),
            )
        };
        plan.await.map_err(|error| self.redaction(&Outputs::new()).error(error))
    }
}
