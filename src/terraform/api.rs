//! What the Terraform provider answers to each request.

use std::ops::Bound;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::config::TypeConfig;
use super::engine::Terraform;
use super::inputs::{INSTRUCTIONS, Inputs};
use super::ledger::{Account, Ledger, Task};
use super::module::Modules;
use super::principals::translate;
use super::properties::{check_known, keep_secrets, provider_properties};
use super::state::Held;
use crate::arm::message::{convert, invalid};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::sdk::stateful::PROTECTED;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Unlock {
    lock_id: String,
    #[serde(default)]
    acl: bool,
}

fn refusal(error: ErrorDetail) -> ApiError {
    ApiError { status: http::StatusCode::BAD_REQUEST, detail: error.into() }
}

/// All resources would share the one state that the module's block names, and a file in its place would be neither
/// locked nor encrypted as the block asks.
fn check_backend_is_used(declared: &TypeConfig, modules: &Modules) -> Result<(), ApiError> {
    let Some(block) = &modules.main.declared.backend else { return Ok(()) };
    if declared.backend.is_some() || !block.has_settings || block.type_name == "local" {
        return Ok(());
    }
    Err(ApiError::bad_request(format!(
        "The module sets up the backend '{}'. Give the type a `backend` with a `stateKey` in the provider's config, \
         or take the block out of the module.",
        block.type_name
    )))
}

/// The resource, if it exists; an error if a run is under way.
fn idle<'a>(ledger: &'a Ledger, id: &ResourceId) -> Result<Option<&'a Account>, ApiError> {
    match ledger.live(id) {
        Some(account) if account.task.is_some() => {
            Err(ApiError::conflict("Conflict", format!("An operation on {id} is still running.")))
        }
        found => Ok(found),
    }
}

/// Carries over from the stored resource what no request may change.
fn carry_over(resource: &mut Resource, stored: Option<&Resource>, modules: &Modules) {
    for name in provider_properties(modules) {
        resource.properties.remove(name);
        if let Some(value) = stored.and_then(|stored| stored.properties.get(name)) {
            resource.properties.insert(name.to_owned(), value.clone());
        }
    }
    if let Some(stored) = stored {
        // Kept data is found again only under the spelling that made its state key.
        resource.id = stored.id.clone();
    }
    resource.name = resource.id.name().to_owned();
    resource.count_generation(stored);
}

/// A secret stays write-only for as long as it is kept, even if its variable has gone from the module.
fn keep_hidden(inputs: &mut Inputs, resource: &Resource, stored: &Account) {
    let old = json!(stored.resource.properties);
    let new = json!(resource.properties);
    for secret in &stored.inputs.write_only {
        let is_kept = old.pointer(secret).is_some_and(|value| new.pointer(secret) == Some(value));
        if is_kept && !inputs.write_only.contains(secret) {
            inputs.write_only.push(secret.clone());
        }
    }
}

impl Terraform {
    /// The account as a PUT would leave it before its run, and the ETag of the resource that this was worked out from.
    async fn wanted(&self, request: &Request) -> Result<(Account, Option<String>), ApiError> {
        let (declared, modules) = self.type_of(&request.id)?;
        let ledger = self.ledger.lock().await;
        let current = idle(&ledger, &request.id)?.map(|account| &account.resource);
        let mut resource = request.apply_whole(current)?;
        let etag = current.and_then(|current| current.etag.clone());
        let stored = ledger.accounts.get(request.id.key()).cloned();
        drop(ledger);

        check_known(&resource.properties, stored.as_ref(), declared, modules)?;
        match &stored {
            Some(stored) if !request.is_patch() => keep_secrets(&mut resource.properties, stored)?,
            Some(_) => {}
            None => check_backend_is_used(declared, modules)?,
        }
        carry_over(&mut resource, stored.as_ref().map(|stored| &stored.resource), modules);
        let mut inputs = Inputs::of(&json!(resource), &self.config, declared, &modules.main).await?;
        inputs.check_values(stored.as_ref().map(|stored| &stored.inputs), &modules.main)?;
        let account = match stored {
            Some(stored) => {
                keep_hidden(&mut inputs, &resource, &stored);
                Account { resource, inputs, is_dropped: false, ..stored }
            }
            None => Account::new(resource, inputs),
        };
        Ok((account, etag))
    }

    /// Saves a task, and hands it to the workers. A dry run ends here.
    async fn begin(
        self: &Arc<Self>,
        request: &Request,
        ledger: &mut Ledger,
        mut account: Account,
        task: Task,
        state: &str,
    ) -> Result<Resource, ApiError> {
        if request.is_dry_run() {
            return Ok(account.shown());
        }
        account.resource.set_state(state);
        account.task = Some(task);
        account.has_begun = false;
        let resource = account.shown();
        ledger.save(account).await?;
        self.start(resource.id.clone());
        Ok(resource)
    }

    /// The body of the PUT that a preview asks about. What it leaves out is as the resource has it now.
    async fn previewed_body(&self, request: &Request) -> Result<Value, ApiError> {
        let mut body = Value::Object(request.json()?);
        let current = self.ledger.lock().await.live(&request.id).map(|account| json!(account.resource));
        for field in ["properties", "tags"] {
            if body.get(field).is_none() {
                body[field] = current.as_ref().map_or(json!({}), |current| current[field].clone());
            }
        }
        for name in INSTRUCTIONS {
            if let Some(value) = body.as_object_mut().and_then(|fields| fields.remove(name)) {
                json_patch::merge(&mut body["properties"], &json!({name: value}));
            }
        }
        Ok(body)
    }

    async fn preview(&self, request: &Request, is_import: bool) -> Result<Value, ApiError> {
        let body = self.previewed_body(request).await?;
        let (mut account, _) = self.wanted(&request.with_body(&body)).await?;
        let home = {
            let ledger = self.ledger.lock().await;
            ledger.check_state(&request.id, &account.inputs)?;
            ledger.folder_of(&request.id)
        };
        let (_worker, scratch) = self.take_scratch(&request.id).await?;
        let run = self.new_run(&mut account, scratch.path().to_owned())?;
        let planned = self.runs.track_future(run.preview(&home, is_import)).await;
        planned.map_err(refusal)
    }

    async fn list_secrets(&self, id: &ResourceId) -> Result<Value, ApiError> {
        let ledger = self.ledger.lock().await;
        let mut account = ledger.live(id).ok_or_else(|| ApiError::not_found(id))?.clone();
        let home = ledger.folder_of(id);
        drop(ledger);

        let was_cut_off = account.are_outputs_stale && account.task.is_none();
        if was_cut_off {
            let (_worker, scratch) = self.take_scratch(id).await?;
            let mut run = self.new_run(&mut account, scratch.path().to_owned())?;
            self.runs.track_future(run.read_outputs(&home)).await.map_err(refusal)?;
        }
        Ok(account.secret_outputs().into())
    }

    async fn unlock(&self, request: &Request) -> Result<(), ApiError> {
        let Unlock { lock_id, acl } = request.json()?;
        let ledger = self.ledger.lock().await;
        let mut account = idle(&ledger, &request.id)?.ok_or_else(|| ApiError::not_found(&request.id))?.clone();
        let home = ledger.folder_of(&request.id);
        drop(ledger);
        if request.is_dry_run() {
            return Ok(());
        }

        let (_worker, scratch) = self.take_scratch(&request.id).await?;
        let run = self.new_run(&mut account, scratch.path().to_owned())?;
        self.runs.track_future(run.unlock(&home, &lock_id, acl)).await.map_err(refusal)
    }

    /// Lets the next run go on although a state is missing. A state that is there is not touched.
    async fn forget_state(&self, request: &Request) -> Result<(), ApiError> {
        let mut ledger = self.ledger.lock().await;
        let account = idle(&ledger, &request.id)?.ok_or_else(|| ApiError::not_found(&request.id))?.clone();
        if request.is_dry_run() {
            return Ok(());
        }
        let imported = Vec::new();
        ledger.save(Account { main_state: Held::Nothing, acl_state: Held::Nothing, imported, ..account }).await
    }

    fn may_destroy(&self, request: &Request) -> Result<bool, ApiError> {
        let (declared, _) = self.type_of(&request.id)?;
        Ok(!declared.stateful || request.is_removal_allowed())
    }

    async fn update_acl(self: &Arc<Self>, request: &Request) -> Result<Resource, ApiError> {
        let (_, modules) = self.type_of(&request.id)?;
        if modules.acl.is_none() {
            return Err(ApiError::bad_request("This type's module has no acl folder."));
        }
        let mut body: Value = request.json()?;
        let given: Vec<String> = match body.get_mut("principals") {
            Some(principals) => convert(principals.take(), "principals")?,
            None => convert(body, "").map_err(|_| invalid("It must be {\"principals\": [\"name\", …]}."))?,
        };
        let translated = translate(&self.config, &given).await?;
        let mut ledger = self.ledger.lock().await;
        let account = idle(&ledger, &request.id)?.ok_or_else(|| ApiError::not_found(&request.id))?.clone();
        if !account.has_been_applied() {
            return Err(ApiError::conflict("Conflict", "The resource has not been applied yet."));
        }
        self.begin(request, &mut ledger, account, Task::Acl(given, translated), "Updating").await
    }
}

impl Provider for Arc<Terraform> {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        Ok(self.ledger.lock().await.live(&request.id).map(Account::shown))
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        let ledger = self.ledger.lock().await;
        let rest = ledger.accounts.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let is_listed = |account: &&Account| !account.is_dropped && request.id.contains(&account.resource.id);
        let listed = rest.map(|(_, account)| account).filter(is_listed);
        Ok(listed.take(limit).map(Account::shown).collect())
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        let (account, etag) = self.wanted(request).await?;
        let mut ledger = self.ledger.lock().await;
        let latest_etag = idle(&ledger, &request.id)?.and_then(|current| current.resource.etag.as_ref());
        if latest_etag != etag.as_ref() {
            return Err(ApiError::conflict("Conflict", "The resource changed meanwhile."));
        }
        ledger.check_state(&request.id, &account.inputs)?;
        let task = Task::Apply { may_destroy: self.may_destroy(request)? };
        let is_new = etag.is_none();
        let state = if is_new { "Accepted" } else { "Updating" };
        let resource = self.begin(request, &mut ledger, account, task, state).await?;
        Ok(Written { resource, is_new })
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        let keeps_data = request.flag("removeData")? == Some(false);
        let mut ledger = self.ledger.lock().await;
        let Some(account) = idle(&ledger, &request.id)?.cloned() else { return Ok(Deleted::Absent) };
        request.check(Some(&account.resource))?;
        if keeps_data {
            if !request.is_dry_run() {
                ledger.save(Account { is_dropped: true, ..account }).await?;
            }
            return Ok(Deleted::Now);
        }
        if !self.may_destroy(request)? {
            let message = format!("{} is stateful. To confirm, add allowRemoval={{id}}.", request.id);
            return Err(ApiError::conflict(PROTECTED, message));
        }
        let resource = self.begin(request, &mut ledger, account, Task::Destroy, "Deleting").await?;
        Ok(Deleted::Later(resource.into()))
    }

    async fn action(&self, request: &Request, name: &str) -> Result<Acted, ApiError> {
        match name {
            "listsecrets" => self.list_secrets(&request.id).await.map(Acted::Now),
            "updateacl" => Ok(Acted::Later(self.update_acl(request).await?.into())),
            // `ucp` takes an action whose name begins with "list" to change nothing.
            "plan" | "listplan" => self.preview(request, false).await.map(Acted::Now),
            "unlock" => self.unlock(request).await.map(|()| Acted::Now(json!({}))),
            "forgetstate" => self.forget_state(request).await.map(|()| Acted::Now(json!({}))),
            "planimport" => self.preview(request, true).await.map(Acted::Now),
            _ => Err(no_such_action(request, name)),
        }
    }
}
