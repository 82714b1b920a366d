//! The built-in provider: resource types that are only a schema, stored in `ucp`'s own database.

mod versions;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use versions::{Compiled, Versions};

use crate::arm::message::{invalid, to_json};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Service, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::server::model::catalog::Catalog;
use crate::server::proxy::upstream::BuiltIn;
use crate::server::store::{Batch, KeyRange, Store};

const MAX_FINALIZERS: usize = 32;
/// Patches could otherwise grow a resource past what can be read back.
const MAX_STORED: usize = 5 << 20;
const MAX_DEPTH: usize = 64;
/// How many resources of a list are read at once, as each may be large.
const READ_AT_ONCE: usize = 101;

pub fn provider(store: Arc<Store>) -> BuiltIn {
    let service = Arc::new(Service::without_token(Kinds { store, compiled: Compiled::default() }));
    Box::new(move |request| {
        let service = service.clone();
        Box::pin(async move { service.route(request).await.unwrap_or_else(Into::into) })
    })
}

struct Kinds {
    store: Arc<Store>,
    compiled: Compiled,
}

/// The type comes first, so that its resources in a plane or group lie together.
fn object_key(id: &ResourceId, key: &str) -> Result<String, ApiError> {
    if id.is_child() {
        return Err(ApiError::bad_request("The built-in provider has no child resources; register a type for them."));
    }
    let (namespace, type_name) = id.route_key();
    Ok([namespace, "/", type_name, key].concat())
}

fn read(body: &str) -> Result<Resource, ApiError> {
    serde_json::from_str(body).map_err(ApiError::internal)
}

fn depth(value: &Value) -> usize {
    let inner =
        value.as_object().into_iter().flat_map(|fields| fields.values()).chain(value.as_array().into_iter().flatten());
    1 + inner.map(depth).max().unwrap_or(0)
}

fn being_deleted(id: &ResourceId) -> ApiError {
    ApiError::conflict("Conflict", format!("{id} is being deleted, and waits for its finalizers."))
}

impl Kinds {
    fn versions(&self, request: &Request) -> Result<Versions, ApiError> {
        self.compiled.versions(&self.store.catalog(), &request.id, &request.api_version)
    }

    async fn load(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        let key = object_key(&request.id, request.id.key())?;
        self.store.reader().await?.object(&key).await?.as_deref().map(read).transpose()
    }

    /// Changes one resource in one commit. Returns whether it existed, and what it is now, without its secrets.
    async fn change(
        &self,
        request: &Request,
        change: impl FnOnce(&Request, &Versions, Option<Resource>, &Catalog) -> Result<Option<Resource>, ApiError>
        + Send
        + 'static,
    ) -> Result<(bool, Option<Resource>), ApiError> {
        let (key, versions, request) =
            (object_key(&request.id, request.id.key())?, self.versions(request)?, request.clone());
        let own = key.clone();
        let commit = move |batch: &mut Batch, catalog: &Catalog| {
            let current = batch.object(&own).map(read).transpose()?;
            let existed = current.is_some();
            let mut next = change(&request, &versions, current, catalog)?;
            let body = next.as_ref().map(to_json);
            if body.as_ref().is_some_and(|body| body.len() > MAX_STORED)
                || next.iter().flat_map(|next| next.properties.values()).any(|value| depth(value) > MAX_DEPTH)
            {
                return Err(invalid("A resource may have 5 MiB, nested 64 deep."));
            }
            if !request.is_dry_run() {
                batch.put_object(&own, body);
            }
            next.iter_mut().for_each(|next| versions.hide_secrets(&mut next.properties));
            Ok((existed, next))
        };
        self.store.update_object(&key, commit).await?
    }

    /// An operator's change to a resource that exists.
    async fn amend(
        &self,
        request: &Request,
        amend: impl FnOnce(&Versions, &mut Resource) -> Result<(), ApiError> + Send + 'static,
    ) -> Result<Acted, ApiError> {
        let change = |request: &Request, versions: &Versions, current: Option<Resource>, _: &Catalog| {
            let mut resource = current.ok_or_else(|| ApiError::not_found(&request.id))?;
            request.check(Some(&resource))?;
            amend(versions, &mut resource)?;
            resource.touch();
            Ok(Some(resource).filter(|resource| resource.deletion_time.is_none() || !resource.finalizers.is_empty()))
        };
        Ok(Acted::Now(self.change(request, change).await?.1.map_or(json!({}), |resource| json!(resource))))
    }
}

/// The body of `updateStatus`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct StatusUpdate {
    status: Option<Value>,
    provisioning_state: Option<Outcome>,
    error: Option<ErrorDetail>,
    /// The generation that the operator acted on.
    generation: Option<u64>,
}

#[derive(Deserialize)]
enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Finalizer {
    name: String,
}

fn update_status(report: StatusUpdate, versions: &Versions, resource: &mut Resource) -> Result<(), ApiError> {
    if report.generation.is_some_and(|generation| generation != resource.generation) {
        return Err(ApiError::conflict(
            "GenerationChanged",
            format!("The resource is at generation {} now.", resource.generation),
        ));
    }
    if let Some(status) = report.status {
        resource.properties.insert("status".into(), status);
        versions.check_status(&resource.properties)?;
    }
    match report.provisioning_state {
        Some(Outcome::Succeeded) if resource.deletion_time.is_some() => return Err(being_deleted(&resource.id)),
        Some(Outcome::Succeeded) => resource.finish(Ok(())),
        Some(Outcome::Failed) => resource.finish(Err(report
            .error
            .unwrap_or(ErrorDetail::new("OperatorFailed", "The operator reported a failure.")))),
        None => {}
    }
    Ok(())
}

impl Provider for Kinds {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        let (mut resource, versions) = (self.load(request).await?, self.versions(request)?);
        resource.iter_mut().for_each(|resource| versions.hide_secrets(&mut resource.properties));
        Ok(resource)
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        let mut range = KeyRange::below(&object_key(&request.id, request.id.scope_key())?);
        range.after = range.after.max(object_key(&request.id, after)?);
        let (versions, mut found, mut bytes) = (self.versions(request)?, Vec::new(), 0);
        // The kit ends a page that is this large, and links to the next.
        while found.len() < limit && bytes < 3 * MAX_STORED {
            let wanted = READ_AT_ONCE.min(limit - found.len());
            let objects = self.store.reader().await?.objects(&range, wanted).await?;
            let is_last = objects.len() < wanted;
            for (key, body) in objects {
                let mut resource = read(&body)?;
                versions.hide_secrets(&mut resource.properties);
                (range.after, bytes) = (key, bytes + body.len());
                found.push(resource);
            }
            if is_last {
                break;
            }
        }
        Ok(found)
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        let write = |request: &Request, versions: &Versions, current: Option<Resource>, catalog: &Catalog| {
            let current = current.as_ref();
            if current.is_some_and(|current| current.deletion_time.is_some()) {
                return Err(being_deleted(&request.id));
            }
            let mut next = request.apply(current)?;
            versions.complete(&mut next.properties, current.map(|current| &current.properties), !request.is_patch())?;
            next.count_generation(current);
            let is_done =
                current.is_some_and(|current| current.generation == next.generation && current.state() == "Succeeded");
            if !is_done && catalog.declared(&request.id).is_some_and(|declared| declared.completed_by_operator) {
                next.set_state(if current.is_some() { "Updating" } else { "Accepted" });
            }
            Ok(Some(next))
        };
        let (existed, resource) = self.change(request, write).await?;
        Ok(Written { resource: resource.ok_or_else(|| ApiError::not_found(&request.id))?, is_new: !existed })
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        let delete = |request: &Request, _: &Versions, current: Option<Resource>, _: &Catalog| {
            let Some(mut resource) = current else { return Ok(None) };
            request.check(Some(&resource))?;
            resource.deletion_time.get_or_insert_with(jiff::Timestamp::now);
            resource.set_state("Deleting");
            Ok(Some(resource).filter(|resource| !resource.finalizers.is_empty()))
        };
        Ok(match self.change(request, delete).await? {
            (_, Some(resource)) => Deleted::Later(resource.into()),
            (true, None) => Deleted::Now,
            (false, None) => Deleted::Absent,
        })
    }

    async fn action(&self, request: &Request, name: &str) -> Result<Acted, ApiError> {
        match name {
            "listsecrets" => {
                let resource = self.load(request).await?.ok_or_else(|| ApiError::not_found(&request.id))?;
                Ok(Acted::Now(self.versions(request)?.secrets(resource.properties)))
            }
            "updatestatus" => {
                let report = request.json()?;
                self.amend(request, |versions, resource| update_status(report, versions, resource)).await
            }
            "addfinalizer" => {
                let Finalizer { name } = request.json()?;
                let add = |_: &Versions, resource: &mut Resource| match resource.finalizers.len() {
                    _ if resource.finalizers.contains(&name) => Ok(()),
                    _ if resource.deletion_time.is_some() => Err(being_deleted(&resource.id)),
                    count if count >= MAX_FINALIZERS || !(1..=256).contains(&name.len()) => {
                        Err(invalid("A resource may have 32 finalizers of 1 to 256 bytes."))
                    }
                    _ => {
                        resource.finalizers.push(name);
                        Ok(())
                    }
                };
                self.amend(request, add).await
            }
            "removefinalizer" => {
                let Finalizer { name } = request.json()?;
                let remove = move |_: &Versions, resource: &mut Resource| {
                    resource.finalizers.retain(|other| *other != name);
                    Ok(())
                };
                self.amend(request, remove).await
            }
            _ => Err(no_such_action(request, name)),
        }
    }
}
