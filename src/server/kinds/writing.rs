//! What a PUT, PATCH, DELETE or operator's action makes of a resource. Nothing here reads or writes the database.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::versions::Versions;
use super::{read, too_large};
use crate::arm::envelope::{Envelope, Shortlist};
use crate::arm::message::{invalid, to_json};
use crate::arm::references::References;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::server::model::references::is_usable;

const MAX_FINALIZERS: usize = 32;
const MAX_DEPTH: usize = 64;

/// One write, given the stored object.
pub struct Writing {
    pub versions: Versions,
    pub is_completed_by_operator: bool,
    pub current: Option<Arc<String>>,
    pub stored: Mutex<Option<Stored>>,
}

pub struct Stored {
    pub body: Body,
    pub resource: Option<Envelope>,
    pub error: Option<ErrorDetail>,
}

pub enum Body {
    Gone,
    /// The reply shows all of it, so it need not be written out twice.
    AsReplied,
    Text(String),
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

fn depth(value: &Value) -> usize {
    let inner = match value {
        Value::Object(fields) => fields.values().map(depth).max(),
        Value::Array(items) => items.iter().map(depth).max(),
        _ => None,
    };
    1 + inner.unwrap_or(0)
}

fn error_depth(error: &ErrorDetail) -> usize {
    2 + error.details.iter().map(error_depth).max().unwrap_or(0)
}

fn envelope_of(resource: &Resource) -> Envelope {
    let location = resource.location.as_deref().filter(|location| !location.is_empty());
    Envelope::fit(location, Shortlist::of(&resource.tags), Some(resource.state()), resource.etag.as_deref())
}

fn being_deleted(id: &ResourceId) -> ApiError {
    ApiError::conflict("Conflict", format!("{id} is being deleted, and waits for its finalizers."))
}

fn update_status(update: StatusUpdate, versions: &Versions, resource: &mut Resource) -> Result<(), ApiError> {
    if update.generation.is_some_and(|generation| generation != resource.generation) {
        let message = format!("The resource is at generation {} now.", resource.generation);
        return Err(ApiError::conflict("GenerationChanged", message));
    }
    if update.error.is_some() && !matches!(update.provisioning_state, Some(Outcome::Failed)) {
        return Err(invalid("error goes only with the provisioningState Failed.").about("error"));
    }
    if let Some(status) = update.status {
        versions.set_status(&mut resource.properties, status)?;
    }
    match update.provisioning_state {
        Some(Outcome::Succeeded) if resource.deletion_time.is_some() => return Err(being_deleted(&resource.id)),
        Some(Outcome::Succeeded) => resource.finish(Ok(())),
        Some(Outcome::Failed) => {
            let unexplained = || ErrorDetail::new("OperatorFailed", "The operator reported a failure.");
            resource.finish(Err(update.error.unwrap_or_else(unexplained)));
        }
        None => {}
    }
    Ok(())
}

fn add_finalizer(Finalizer { name }: Finalizer, resource: &mut Resource) -> Result<(), ApiError> {
    if resource.finalizers.contains(&name) {
        return Ok(());
    }
    if resource.deletion_time.is_some() {
        return Err(being_deleted(&resource.id));
    }
    if resource.finalizers.len() >= MAX_FINALIZERS || !(1..=256).contains(&name.len()) {
        return Err(invalid("A resource may have 32 finalizers of 1 to 256 bytes."));
    }
    resource.finalizers.push(name);
    Ok(())
}

impl Writing {
    fn current(&self) -> Result<Option<Resource>, ApiError> {
        self.current.as_ref().map(|body| read(body)).transpose()
    }

    /// Notes what `change` makes of the resource. Returns that without its secrets.
    fn change(
        &self,
        request: &Request,
        change: impl FnOnce(&Versions, Option<Resource>) -> Result<Option<Resource>, ApiError>,
    ) -> Result<Option<Resource>, ApiError> {
        let versions = &self.versions;
        let Some(mut next) = change(versions, self.current()?)? else {
            *self.stored.lock() = Some(Stored { body: Body::Gone, resource: None, error: None });
            return Ok(None);
        };
        let deepest = next.properties.values().map(depth).chain(next.provisioning_error.iter().map(error_depth)).max();
        if deepest.is_some_and(|depth| depth > MAX_DEPTH) {
            return Err(too_large());
        }
        let is_replied = matches!(request.method, Method::PUT | Method::PATCH) && !versions.may_have_secrets();
        let body = if is_replied { Body::AsReplied } else { Body::Text(to_json(&next)) };
        let error = next.provisioning_error.as_ref().map(ErrorDetail::brief);
        let mut envelope = envelope_of(&next);
        versions.hide_secrets(&mut next.properties);
        envelope.references = References::find(next.properties.values(), |id| is_usable(id, &next.id));
        *self.stored.lock() = Some(Stored { body, resource: Some(envelope), error });
        Ok(Some(next))
    }

    /// An operator's change to a resource that exists.
    fn amend(
        &self,
        request: &Request,
        amend: impl FnOnce(&Versions, &mut Resource) -> Result<(), ApiError>,
    ) -> Result<Acted, ApiError> {
        let amended = self.change(request, |versions, current| {
            let mut resource = current.ok_or_else(|| ApiError::not_found(&request.id))?;
            request.check(Some(&resource))?;
            amend(versions, &mut resource)?;
            resource.touch();
            let is_released = resource.deletion_time.is_some() && resource.finalizers.is_empty();
            Ok(if is_released { None } else { Some(resource) })
        })?;
        Ok(Acted::Now(amended.map_or(json!({}), |resource| json!(resource))))
    }
}

impl Provider for Writing {
    async fn get(&self, _: &Request) -> Result<Option<Resource>, ApiError> {
        self.current()
    }

    async fn list(&self, request: &Request, _: &str, _: usize) -> Result<Vec<Resource>, ApiError> {
        Err(ApiError::not_found(&request.id))
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        let written = self.change(request, |versions, current| {
            let current = current.as_ref();
            if current.is_some_and(|current| current.deletion_time.is_some()) {
                return Err(being_deleted(&request.id));
            }
            let mut next = request.apply_whole(current)?;
            let stored = current.map(|current| &current.properties);
            versions.complete(request.id.name(), &mut next.properties, stored, request.is_patch())?;
            next.count_generation(current);
            if let Some(current) = current
                && versions.has_writable_status()
                && current.properties.get("status") != next.properties.get("status")
            {
                next.generation = current.generation + 1;
            }
            let is_done = current.is_some_and(|it| it.generation == next.generation && it.state() == "Succeeded");
            if !is_done && self.is_completed_by_operator {
                next.set_state(if current.is_some() { "Updating" } else { "Accepted" });
            }
            Ok(Some(next))
        })?;
        let resource = written.ok_or_else(|| ApiError::not_found(&request.id))?;
        Ok(Written { resource, is_new: self.current.is_none() })
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        let held = self.change(request, |_, current| {
            let Some(mut resource) = current else { return Ok(None) };
            request.check(Some(&resource))?;
            if resource.finalizers.is_empty() {
                return Ok(None);
            }
            resource.deletion_time.get_or_insert_with(jiff::Timestamp::now);
            resource.set_state("Deleting");
            Ok(Some(resource))
        })?;
        Ok(match held {
            Some(resource) => Deleted::Later(resource.into()),
            None if self.current.is_some() => Deleted::Now,
            None => Deleted::Absent,
        })
    }

    async fn action(&self, request: &Request, name: &str) -> Result<Acted, ApiError> {
        match name {
            "updatestatus" => {
                self.amend(request, |versions, resource| update_status(request.json()?, versions, resource))
            }
            "addfinalizer" => self.amend(request, |_, resource| add_finalizer(request.json()?, resource)),
            "removefinalizer" => self.amend(request, |_, resource| {
                let Finalizer { name } = request.json()?;
                resource.finalizers.retain(|other| *other != name);
                Ok(())
            }),
            _ => Err(no_such_action(request, name)),
        }
    }
}
