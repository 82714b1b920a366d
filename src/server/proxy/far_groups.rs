//! The roles in a group of a forwarded plane are kept here, but must not pass to a later group of its name.
//!
//! Only the far side knows when a deletion ends. So it is noted here when it is asked for, and looked into when a
//! reply shows its end, or else when the name is next written.

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::gateway::being_deleted;
use super::{Call, Proxy};
use crate::arm::reply::sighting;
use crate::arm::time::{Millis, NEVER};
use crate::arm::{ApiError, ResourceId, Verb};
use crate::server::model::catalog::Catalog;
use crate::server::model::forwarding::FarRequest;
use crate::server::model::record::Kind;
use crate::server::model::routing::Route;
use crate::server::store::{Batch, Expiring, Needs};

/// Named by the group's key.
#[derive(Serialize, Deserialize)]
struct AskedDeletion {
    time: Millis,
}

impl Expiring for AskedDeletion {
    const KIND: &'static str = "far-deletion";
}

/// Comes before any write that is forwarded.
pub async fn prepare(proxy: &Proxy, call: &Call, far: &FarRequest, route: &Route) -> Result<(), ApiError> {
    let group = &far.subject;
    let is_group = far.is_understood && Kind::of(group) == Some(Kind::Group);
    if !is_group || access_in(&proxy.store.catalog(), group, NEVER).is_empty() {
        return Ok(());
    }
    match far.effect {
        Some(Verb::Delete) => note_deletion(proxy, call, group).await,
        Some(Verb::Put) => {
            end_access_if_gone(proxy, call, group, route).await?;
            proxy.store.look_up(|catalog| far.check_rights(catalog, &call.caller)).await
        }
        _ => Ok(()),
    }
}

/// Comes after any reply that shows the end of a deletion. If it fails, the next write of the name makes up for it.
pub async fn confirm_deletion(proxy: &Proxy, call: &Call, deleted: &ResourceId, route: &Route) {
    if route.is_forwarded() && Kind::of(deleted) == Some(Kind::Group) {
        let _ = end_access_if_gone(proxy, call, deleted, route).await;
    }
}

/// The roles in a group that were last written no later than `time`.
fn access_in(catalog: &Catalog, group: &ResourceId, time: Millis) -> Vec<ResourceId> {
    let records = [Kind::Assignment, Kind::Role].into_iter().flat_map(|kind| catalog.below(kind, group.key(), ""));
    let earlier = records.filter(|record| record.system.last_modified_at.as_millisecond() <= time);
    earlier.map(|record| record.id.clone()).collect()
}

async fn note_deletion(proxy: &Proxy, call: &Call, group: &ResourceId) -> Result<(), ApiError> {
    let name = group.key().to_owned();
    let needs = Needs::default().value::<AskedDeletion>(&name).on_behalf_of(call.caller.identity());
    let note = move |batch: &mut Batch, _: &Catalog| {
        let deletion = AskedDeletion { time: batch.at.now };
        batch.put_value(&name, &deletion, NEVER);
    };
    Ok(proxy.store.change(needs, note).await?)
}

async fn end_access_if_gone(proxy: &Proxy, call: &Call, group: &ResourceId, route: &Route) -> Result<(), ApiError> {
    if proxy.store.value::<AskedDeletion>(group.key()).await?.is_none() {
        return Ok(());
    }
    let mut request = proxy.own_get(&call.target(group), &call.origin)?;
    let reply = proxy.upstream.call(route, &mut request, proxy.deadline()).await?;
    match sighting(&reply) {
        Ok(None) => end_access(proxy, call, group).await,
        // It could go before this write arrives, which would then make it again.
        Ok(Some(found)) if found.state.as_deref() == Some("Deleting") => Err(being_deleted(group)),
        Ok(Some(_)) => Ok(()),
        Err(_) => {
            let message = format!("Asked whether {group} still exists, its server answered {}.", reply.status());
            Err(ApiError::new(StatusCode::BAD_GATEWAY, "BadGateway", message))
        }
    }
}

async fn end_access(proxy: &Proxy, call: &Call, group: &ResourceId) -> Result<(), ApiError> {
    let needs = Needs::records(group).and_all_below().value::<AskedDeletion>(group.key());
    let group = group.clone();
    let origin = call.origin.clone();
    let end = move |batch: &mut Batch, catalog: &Catalog| {
        let Some(AskedDeletion { time }) = batch.value(group.key()) else { return };
        for id in access_in(catalog, &group, time) {
            batch.remove_record(catalog, &origin, &id);
        }
        batch.remove_value::<AskedDeletion>(group.key());
    };
    Ok(proxy.store.change(needs.on_behalf_of(call.caller.identity()), end).await?)
}
