//! Sending the DELETEs of a cascade, down the same path as a client's.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};

use super::Deletion;
use super::absences::Absences;
use super::survey::Occupant;
use crate::arm::message::{self, Reply};
use crate::arm::query::{API_VERSION, escape};
use crate::arm::reply::retry_after;
use crate::arm::time::Millis;
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::server::jobs::removal;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Staple;
use crate::server::model::record::Kind;
use crate::server::proxy::gateway::{self, Write};
use crate::server::proxy::{Call, Proxy, staples};
use crate::server::store::{Batch, Needs};

const DELETES_AT_ONCE: usize = 64;

pub struct Refusal {
    /// Of the resource.
    pub key: String,
    status: StatusCode,
    pub error: ErrorDetail,
    /// The wait that a provider in trouble asks for, or 0; nothing if it plainly said no.
    pub trouble: Option<Millis>,
}

enum Attempt<'a> {
    Sent(Option<Refusal>),
    Missing(&'a ResourceId),
}

pub struct Sender<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub deletion: &'a Deletion,
}

impl Sender<'_> {
    /// Deletes resources of one provider. Those that it says are missing go last, if the brake allows.
    pub async fn delete_all(
        &self,
        absences: Option<&Absences<'_>>,
        occupants: Vec<&Occupant>,
    ) -> Result<Vec<Refusal>, ApiError> {
        let attempts: Vec<_> = occupants.into_iter().map(|occupant| self.attempt(absences, occupant)).collect();
        let attempts: Vec<_> = stream::iter(attempts).buffer_unordered(DELETES_AT_ONCE).collect().await;
        let mut refusals = Vec::new();
        let mut postponed = Vec::new();
        for attempt in attempts {
            match attempt {
                Attempt::Sent(refusal) => refusals.extend(refusal),
                Attempt::Missing(id) => postponed.push(self.delete(id)),
            }
        }
        if let Some(absences) = absences {
            // The address may have gone wrong between the GET and the DELETE.
            for refusal in &refusals {
                if refusal.status == StatusCode::NOT_FOUND {
                    absences.note(&refusal.key);
                }
            }
            absences.check_midway().await?;
        }
        let late: Vec<_> = stream::iter(postponed).buffer_unordered(DELETES_AT_ONCE).collect().await;
        refusals.extend(late.into_iter().flatten());
        Ok(refusals)
    }

    async fn attempt<'o>(&self, absences: Option<&Absences<'_>>, occupant: &'o Occupant) -> Attempt<'o> {
        if let Some(absences) = absences
            && occupant.should_exist()
            && absences.is_missing(&occupant.id).await == Ok(true)
        {
            return Attempt::Missing(&occupant.id);
        }
        Attempt::Sent(self.delete(&occupant.id).await)
    }

    async fn delete(&self, id: &ResourceId) -> Option<Refusal> {
        let is_spared = self.proxy.store.catalog().is_spared_staple(id);
        let deleted = if is_spared { id.clone() } else { self.proxy.store.catalog().resource_behind(id).clone() };
        let outcome = if is_spared { self.detach(id).await } else { self.send(id, &deleted).await };
        let reply = outcome.unwrap_or_else(Into::into);
        let status = reply.status();
        tracing::info!(
            target: "audit",
            principal = self.deletion.origin.principal,
            method = "DELETE",
            path = &*deleted.url_path(),
            status = status.as_u16(),
            correlation = self.deletion.origin.correlation,
        );
        if status.is_success() {
            return None;
        }
        let is_in_trouble = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let wait = retry_after(reply.headers()).unwrap_or(0);
        let error = ErrorDetail::from_reply(status, reply.body()).brief();
        Some(Refusal { key: id.key().to_owned(), status, error, trouble: is_in_trouble.then_some(wait) })
    }

    /// Deletes a staple, and leaves its resource alone.
    async fn detach(&self, id: &ResourceId) -> Result<Reply, ApiError> {
        let staple = id.clone();
        let operation = self.deletion.report.status.name.clone();
        let origin = self.deletion.origin.clone();
        let detach = move |batch: &mut Batch, catalog: &Catalog| {
            let running = catalog.require_scope(&staple)?.and_then(|group| group.deletion.as_ref());
            if running != Some(&operation) {
                return Err(ApiError::conflict("OperationCanceled", "The group's deletion has ended."));
            }
            catalog.check_locks(&staple, Verb::Delete)?;
            removal::remove(batch, catalog, &origin, Kind::Staple, &staple);
            Ok(())
        };
        self.proxy.store.change(Needs::records(id), detach).await??;
        staples::reconcile(&self.proxy.store, id, &self.deletion.origin).await?;
        Ok(message::empty(StatusCode::OK))
    }

    /// `resource` differs from `id` if that is a staple.
    async fn send(&self, id: &ResourceId, resource: &ResourceId) -> Result<Reply, ApiError> {
        let Deletion { caller, origin, confirmed, report, .. } = self.deletion;
        let route = self.proxy.store.catalog().route_operation(id)?;
        let stapled_version = self.proxy.store.catalog().get::<Staple>(id.key()).map(|it| it.api_version.clone());
        let version = route.version_for(id, stapled_version.as_deref().unwrap_or_default());
        let call = Call {
            method: Method::DELETE,
            written_target: None,
            query: format!("{API_VERSION}={}", escape(version)),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            caller: caller.clone(),
            origin: origin.clone(),
            root: self.proxy.url.clone(),
        };
        let mut write = Write::new(&call, resource)?;
        if resource != id {
            write = write.under_staple(id.clone());
        }
        write.confirmed = confirmed.within(id);
        write.for_deletion = Some(report.status.name.clone());
        let proxy = self.proxy.clone();
        let task = self.proxy.tasks.spawn(async move { gateway::write(&proxy, call, write).await });
        task.await.map_err(ApiError::internal)?
    }
}
