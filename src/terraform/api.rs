//! What the Terraform provider answers to each request.

use std::sync::Arc;

use serde_json::{Value, json};

use super::engine::Terraform;
use super::inputs::Inputs;
use super::ledger::{Account, Ledger, Task};
use super::principals::translate;
use crate::arm::message::{convert, invalid};
use crate::arm::{ApiError, ResourceId};
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::sdk::stateful::PROTECTED;

/// The properties that only the provider writes.
const OWN: [&str; 3] = ["outputs", "publicInfo", "acl"];

/// The resource, if it exists; an error if a run is under way.
fn idle<'a>(ledger: &'a Ledger, id: &ResourceId) -> Result<Option<&'a Account>, ApiError> {
    match ledger.live(id) {
        Some(account) if account.task.is_some() => {
            Err(ApiError::conflict("Conflict", format!("An operation on {id} is still running.")))
        }
        found => Ok(found),
    }
}

impl Terraform {
    /// The account as a PUT would leave it before its run, and the ETag of the resource that this was worked out from.
    async fn wanted(&self, request: &Request) -> Result<(Account, Option<String>), ApiError> {
        let (declared, modules) = self.type_of(&request.id)?;
        let (mut resource, known, etag) = {
            let ledger = self.ledger.lock().await;
            let current = idle(&ledger, &request.id)?.map(|account| &account.resource);
            (
                request.apply(current)?,
                ledger.accounts.get(request.id.key()).cloned(),
                current.and_then(|current| current.etag.clone()),
            )
        };
        for name in OWN {
            resource.properties.remove(name);
            resource.properties.extend(
                known
                    .as_ref()
                    .and_then(|known| known.resource.properties.get_key_value(name))
                    .map(|(k, v)| (k.clone(), v.clone())),
            );
        }
        // Kept data is found again only under the spelling that made its state key.
        resource.id = known.as_ref().map_or(resource.id, |known| known.resource.id.clone());
        resource.name = resource.id.name().to_owned();
        resource.count_generation(known.as_ref().map(|known| &known.resource));
        let inputs = Inputs::of(&json!(resource), &self.config, declared, &modules.main).await?;
        let account = match known {
            Some(known) => Account { resource, inputs, is_dropped: false, ..known },
            None => {
                let (task, applied, imported, outputs, acl, principals) = Default::default();
                Account {
                    resource,
                    inputs,
                    is_dropped: false,
                    has_begun: false,
                    task,
                    applied,
                    imported,
                    outputs,
                    acl,
                    principals,
                }
            }
        };
        Ok((account, etag))
    }

    async fn begin(
        self: &Arc<Self>,
        ledger: &mut Ledger,
        mut account: Account,
        task: Task,
        state: &str,
    ) -> Result<Resource, ApiError> {
        account.resource.set_state(state);
        (account.task, account.has_begun) = (Some(task), false);
        let resource = account.shown();
        ledger.save(account).await?;
        self.start(resource.id.clone());
        Ok(resource)
    }

    async fn preview(&self, request: &Request, is_import: bool) -> Result<Value, ApiError> {
        let mut body: Value = Value::Object(request.json()?);
        let current = self.ledger.lock().await.live(&request.id).map(|account| json!(account.resource));
        for field in ["properties", "tags"].into_iter().filter(|field| body.get(field).is_none()).collect::<Vec<_>>() {
            body[field] = current.as_ref().map_or(json!({}), |current| current[field].clone());
        }
        for name in ["imports", "skipSafetyChecks"] {
            if let Some(value) = body.get(name).cloned() {
                json_patch::merge(&mut body["properties"], &json!({name: value}));
            }
        }
        let (mut account, _) = self
            .wanted(&request.with_body(
                &json!({"location": body["location"], "tags": body["tags"], "properties": body["properties"]}),
            ))
            .await?;
        let home = {
            let ledger = self.ledger.lock().await;
            ledger.check_state(&request.id, &account.inputs)?;
            ledger.folder_of(&request.id)
        };
        let _worker = self.previews.acquire().await.map_err(ApiError::internal)?;
        let scratch = tempfile::tempdir_in(self.config.data_dir.join("previews")).map_err(ApiError::internal)?;
        let run = self.run(&mut account, scratch.path().to_owned())?;
        let planned = self.runs.track_future(run.preview(&home, is_import)).await;
        planned.map_err(|error| ApiError { status: http::StatusCode::BAD_REQUEST, detail: error.into() })
    }

    async fn update_acl(self: &Arc<Self>, request: &Request) -> Result<Resource, ApiError> {
        if self.type_of(&request.id)?.1.acl.is_none() {
            return Err(ApiError::bad_request("This type's module has no acl folder."));
        }
        let mut body: Value = request.json()?;
        let given: Vec<String> = match body.get_mut("principals") {
            Some(principals) => convert(principals.take(), "principals")?,
            None => convert(body, "").map_err(|_| invalid("It must be {\"principals\": [\"name\", …]}."))?,
        };
        let (translated, mut ledger) = (translate(&self.config, &given).await?, self.ledger.lock().await);
        let account = idle(&ledger, &request.id)?.ok_or_else(|| ApiError::not_found(&request.id))?.clone();
        if !account.resource.properties.contains_key("outputs") {
            return Err(ApiError::conflict("Conflict", "The resource has not been applied yet."));
        }
        self.begin(&mut ledger, account, Task::Acl(given, translated), "Updating").await
    }
}

impl Provider for Arc<Terraform> {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        Ok(self.ledger.lock().await.live(&request.id).map(Account::shown))
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        let ledger = self.ledger.lock().await;
        let rest =
            ledger.accounts.range(after.to_owned()..).filter(|(key, account)| *key != after && !account.is_dropped);
        Ok(rest
            .filter(|(_, account)| request.id.contains(&account.resource.id))
            .take(limit)
            .map(|(_, account)| account.shown())
            .collect())
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        let ((account, etag), mut ledger) = (self.wanted(request).await?, self.ledger.lock().await);
        if idle(&ledger, &request.id)?.and_then(|current| current.resource.etag.as_ref()) != etag.as_ref() {
            return Err(ApiError::conflict("Conflict", "The resource changed meanwhile."));
        }
        ledger.check_state(&request.id, &account.inputs)?;
        let task = Task::Apply { may_destroy: !self.type_of(&request.id)?.0.stateful || request.is_removal_allowed() };
        let resource =
            self.begin(&mut ledger, account, task, if etag.is_some() { "Updating" } else { "Accepted" }).await?;
        Ok(Written { resource, is_new: etag.is_none() })
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        let (removes_data, mut ledger) = (request.flag("removeData")? != Some(false), self.ledger.lock().await);
        let Some(account) = idle(&ledger, &request.id)?.cloned() else { return Ok(Deleted::Absent) };
        request.check(Some(&account.resource))?;
        if !removes_data {
            ledger.save(Account { is_dropped: true, ..account }).await?;
            return Ok(Deleted::Now);
        }
        if self.type_of(&request.id)?.0.stateful && !request.is_removal_allowed() {
            return Err(ApiError::conflict(
                PROTECTED,
                format!("{} is stateful. To confirm, add allowRemoval={{id}}.", request.id),
            ));
        }
        Ok(Deleted::Later(self.begin(&mut ledger, account, Task::Destroy, "Deleting").await?.into()))
    }

    async fn action(&self, request: &Request, name: &str) -> Result<Acted, ApiError> {
        match name {
            "listsecrets" => {
                let secrets = self.ledger.lock().await.live(&request.id).map(|account| account.outputs(true));
                Ok(Acted::Now(secrets.ok_or_else(|| ApiError::not_found(&request.id))?.into()))
            }
            "updateacl" => Ok(Acted::Later(self.update_acl(request).await?.into())),
            // `ucp` takes an action whose name begins with "list" to change nothing.
            "plan" | "listplan" => self.preview(request, false).await.map(Acted::Now),
            "planimport" => self.preview(request, true).await.map(Acted::Now),
            _ => Err(no_such_action(request, name)),
        }
    }
}
