//! A write to the built-in provider. It has no unknown outcome, so object, row and event are one commit.

use std::sync::Arc;

use tokio::time::Instant;

use super::policies::{self, Proposal};
use super::write::{Admitted, Write};
use super::{Call, Proxy, settling};
use crate::arm::ApiError;
use crate::arm::message::Reply;
use crate::arm::reply::{Shown, Verdict, classify_with};
use crate::server::kinds::{self, Decided};
use crate::server::model::catalog::Catalog;
use crate::server::model::tracking::Outcome;
use crate::server::store::{ABSENT, Batch, Store};

/// What a write is decided by.
struct Current {
    admitted: Admitted,
    /// What the quotas say, which is told only of a body that passes.
    place: Result<(), ApiError>,
    version: i64,
    body: Option<String>,
}

pub(super) fn route_changed() -> ApiError {
    ApiError::unavailable("RouteChanged", "The registration has just changed.")
}

async fn read(store: &Store, write: &Arc<Write>, key: &str) -> Result<Current, ApiError> {
    let own = write.clone();
    let own_key = key.to_owned();
    let look = move |batch: &mut Batch, catalog: &Catalog| {
        let (admitted, place) = batch.with_entry(&own.resource, catalog, |entry, batch| {
            Ok::<_, ApiError>((own.admit_but_for_quotas(entry, catalog)?, own.claim_place(entry, batch, catalog)))
        })?;
        batch.keep(&own.resource);
        let body = batch.small_object(&own_key).map(str::to_owned);
        Ok::<_, ApiError>((admitted, place, batch.object_version(&own_key), body))
    };
    let (admitted, place, version, body) = store.change(write.needs().object(key), look).await??;
    if !admitted.route.is_built_in() {
        return Err(route_changed());
    }
    if let Some(version) = version.filter(|version| *version == ABSENT || body.is_some()) {
        return Ok(Current { admitted, place, version, body });
    }
    Ok(match store.reader().await?.object(key).await? {
        Some(object) => Current { admitted, place, version: object.version, body: Some(object.body) },
        None => Current { admitted, place, version: ABSENT, body: None },
    })
}

pub async fn write(proxy: &Arc<Proxy>, mut call: Call, write: Arc<Write>) -> Result<Reply, ApiError> {
    let request = Arc::new(call.for_built_in(&write));
    let call = &call;
    let key = kinds::object_key(&write.resource, write.resource.key())?;
    let deadline = proxy.deadline();
    let turn = proxy.built_in_turns.of(write.resource.key());
    let turn = turn.lock().await;
    while Instant::now() < deadline {
        let current = read(&proxy.store, &write, &key).await?;
        let decided = proxy.kinds.decide(write.share(), request.clone(), current.body).await?;
        let judged = current
            .admitted
            .policies
            .clone()
            .and_then(|policies| Some((policies, Proposal::Decided(decided.body.clone()?.into()))));
        if let Some((policies, proposal)) = &judged {
            policies::enforce(call, policies, proposal).await?;
        }
        current.place?;
        // The commit checks the object's version, so the guard's preconditions are not needed.
        write.guard(proxy, &current.admitted, &request.headers, &request.body, deadline).await?;
        if write.is_dry_run {
            return Ok(decided.reply);
        }
        let attempt =
            Attempt { proxy, call, write: &write, admitted: current.admitted, key: &key, version: current.version };
        let Some((reply, is_deleted)) = attempt.commit(decided).await? else { continue };
        drop(turn);
        if let Some((policies, proposal)) = &judged {
            policies::audit(call, &write.resource, policies, proposal).await;
        }
        if is_deleted {
            Box::pin(settling::wait_for(proxy, &write.resource, None, true)).await;
        }
        return Ok(reply);
    }
    Err(ApiError::conflict("Conflict", format!("{} keeps changing. Try again.", write.resource)))
}

struct Attempt<'a> {
    proxy: &'a Proxy,
    call: &'a Call,
    write: &'a Arc<Write>,
    admitted: Admitted,
    key: &'a str,
    version: i64,
}

impl Attempt<'_> {
    /// Returns the reply and whether the resource is gone; or nothing, if it has changed since it was read.
    async fn commit(self, decided: Decided) -> Result<Option<(Reply, bool)>, ApiError> {
        let Decided { mut reply, body, resource, error, schemas } = decided;
        let write = self.write.clone();
        let shown = || Some(Shown { resource: resource.clone()?, is_own: true });
        let mut verdict = classify_with(&self.call.method, &reply, shown);
        let links = write.rewrite(self.proxy, &self.admitted.route, self.call, &mut reply, &mut verdict);
        let is_deleted = body.is_none() && !matches!(verdict, Verdict::Running { .. });
        let outcome = Outcome { verdict, resource, error };
        let key = self.key.to_owned();
        let version = self.version;
        let policies = self.admitted.policies;
        let commit = move |batch: &mut Batch, catalog: &Catalog| {
            let has_same_rules = schemas.are_current(catalog, &write.resource) && write.policies(catalog) == policies;
            if batch.object_version(&key) != Some(version) || !has_same_rules {
                return Ok(false);
            }
            batch.with_entry(&write.resource, catalog, |entry, batch| {
                if !write.admit(entry, batch, catalog)?.route.is_built_in() {
                    return Err(route_changed());
                }
                if version != ABSENT || body.is_some() {
                    batch.put_object(&key, body.clone());
                }
                let operation = entry.apply(&write.resource, &write.intent, &outcome, &mut batch.at);
                links.save(operation, batch);
                Ok(true)
            })
        };
        let is_committed = self.proxy.store.change(self.write.needs().object(self.key), commit).await??;
        Ok(is_committed.then_some((reply, is_deleted)))
    }
}
