//! An admin's ways out: ask the provider again, or drop rows that no provider will answer for.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use crate::arm::message::{self, Reply};
use crate::arm::reply::sighting;
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::sdk::registration::FORGET_ACTION;
use crate::sdk::stateful::loss;
use crate::server::model::keys::{is_reserved_namespace, provider_key};
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy, settling};
use crate::server::store::{self, KeyRange, Scan, Store, next_chunk};

const DROPS_AT_ONCE: usize = 500;

/// The resource that the `resourceId` parameter names.
pub async fn named_resource(store: &Store, call: &Call, plane: &ResourceId) -> Result<ResourceId, ApiError> {
    store.look_up(|catalog| super::inventory::View::new(catalog, &call.caller, plane).map(drop)).await?;
    let id: ResourceId =
        call.query().get("resourceId")?.ok_or_else(|| ApiError::bad_request("Add ?resourceId={id}."))?.parse()?;
    if let Some(staple) =
        store.catalog().visible_staple(&call.caller, &id).filter(|staple| staple.plane_key() == plane.key())
    {
        return Ok(staple.clone());
    }
    if id.plane_key() != plane.key() || id.is_scope() || id.is_collection() || is_reserved_namespace(id.namespace()) {
        return Err(ApiError::bad_request(format!("'{id}' is not a provider's resource in {plane}.")));
    }
    Ok(id)
}

fn failed(sequel: &str, cause: ErrorDetail) -> ApiError {
    let message = format!("The provider's answer settled nothing. {sequel}");
    ApiError::new(StatusCode::BAD_GATEWAY, "RefreshFailed", message).with_details([cause])
}

/// A 404 may come from a gateway, so by itself it does not take a protected resource off the list.
async fn refuse_unconfirmed_loss(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<(), ApiError> {
    let is_retained = proxy.store.update(id, |entry, _, _| entry.is_retained()).await?;
    if !is_retained || Confirmed::from_query(call.query()).names(id) {
        return Ok(());
    }
    let route = proxy.store.catalog().route_operation(id)?;
    let reply = settling::get(proxy, "refresh", &route, id.target(route.version_for(id, "")), &call.origin).await;
    // A refresh that began now would go on asking, and believe a later 404.
    let seen = reply.and_then(|reply| sighting(&reply)).map_err(|setback| failed("Try again.", setback.error))?;
    if seen.is_some() {
        return Ok(());
    }
    refuse(vec![loss(id, "it is stateful, and its provider answers 404, which a wrong address would do too")])
}

pub async fn refresh(proxy: &Arc<Proxy>, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let id = named_resource(&proxy.store, call, plane).await?;
    proxy
        .store
        .look_up(|catalog| {
            call.caller.require(catalog, &id, "refresh/action")?;
            catalog.route(&id, catalog.route_operation(&id)?.version_for(&id, ""))
        })
        .await?;
    refuse_unconfirmed_loss(proxy, call, &id).await?;
    let item = settling::requery(proxy, &id, &call.origin).await?;
    let item = item.map_err(|error| failed("ucp will keep asking.", error))?;
    Ok(message::ok(&json!({"exists": item.is_some(), "item": item})))
}

/// Drops one row, and those below it.
pub async fn forget(store: &Store, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let id = named_resource(store, call, plane).await?;
    store.look_up(|catalog| call.caller.require_at(catalog, &id, FORGET_ACTION)).await?;
    store.refresh().await?;
    store.catalog().check_locks(&id, Verb::Delete)?;

    let listed = store.items(KeyRange::below(id.key())).map_ok(|item| item.id);
    let mut count = drop_all(store, call, Box::pin(listed)).await?;
    let pending = store.pending(KeyRange::below(id.key())).map_ok(|pending| pending.id);
    count += drop_all(store, call, Box::pin(pending)).await?;
    count += usize::from(drop_row(store, call, &id).await??);
    Ok(message::ok(&json!({"forgotten": count})))
}

/// Drops every row and operation of a provider.
pub async fn forget_provider(store: &Store, call: &Call, provider: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    call.caller.require_at(&store.catalog(), &provider.plane(), FORGET_ACTION)?;
    if store.catalog().record(Kind::Provider, provider.key()).is_none() {
        return Err(ApiError::not_found(provider));
    }
    // The locks are checked first, so that a refusal leaves everything as it was.
    let mut items = store.routed_items(provider);
    while let Some(item) = items.try_next().await? {
        store.catalog().check_locks(&item.id, Verb::Delete)?;
    }

    let listed = store.routed_items(provider).map_ok(|item| item.id);
    let mut count = drop_all(store, call, Box::pin(listed)).await?;
    let key = provider.key().to_owned();
    let pending = store
        .pending(KeyRange::below(provider.plane_key()))
        .map_ok(|pending| pending.id)
        .try_filter(move |id| std::future::ready(provider_key(id) == key));
    count += drop_all(store, call, Box::pin(pending)).await?;
    Ok(message::ok(&json!({"forgotten": count})))
}

/// Returns how many of them were listed.
async fn drop_all(store: &Store, call: &Call, mut ids: Scan<ResourceId>) -> Result<usize, ApiError> {
    let mut count = 0;
    loop {
        let chunk = next_chunk(&mut ids, DROPS_AT_ONCE).await?;
        if chunk.is_empty() {
            return Ok(count);
        }
        let drops: Vec<_> = chunk.iter().map(|id| drop_row(store, call, id)).collect();
        for was_listed in try_join_all(drops).await? {
            count += usize::from(was_listed?);
        }
    }
}

/// Returns whether it was listed, or the lock that keeps it.
async fn drop_row(store: &Store, call: &Call, id: &ResourceId) -> Result<Result<bool, ApiError>, store::Error> {
    let origin = call.origin.clone();
    store
        .update(id, move |entry, batch, catalog| {
            catalog.check_locks(entry.id(), Verb::Delete)?;
            let was_listed = entry.row.is_some();
            entry.forget(&origin, &mut batch.at);
            Ok(was_listed)
        })
        .await
}
