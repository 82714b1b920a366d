//! An admin's ways out: ask the provider again, or drop rows that no provider will answer for.

use std::sync::Arc;

use http::StatusCode;
use serde_json::json;

use super::occupants::RoutedRows;
use super::validation::is_reserved_namespace;
use crate::arm::message::{self, Reply};
use crate::arm::reply::sighting;
use crate::arm::{ApiError, ErrorDetail, Item, ResourceId, Verb};
use crate::sdk::stateful::loss;
use crate::server::model::catalog::Catalog;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::Kind;
use crate::server::model::routing::provider_key;
use crate::server::model::tracking::{Entry, Origin, Phase};
use crate::server::proxy::{Call, Proxy, settling};
use crate::server::store::{self, Batch, KeyRange};

const PAGE: usize = 500;
/// Forgetting makes the inventory wrong on purpose, so it is for those who manage providers.
const FORGET: &str = "System.Resources/resourceProviders/forget/action";

/// The resource that the `resourceId` parameter names.
pub async fn named_resource(proxy: &Proxy, call: &Call, plane: &ResourceId) -> Result<ResourceId, ApiError> {
    proxy.store.look_up(|catalog| super::inventory::View::new(catalog, &call.caller, plane).map(drop)).await?;
    let id: ResourceId =
        call.query().get("resourceId")?.ok_or_else(|| ApiError::bad_request("Add ?resourceId={id}."))?.parse()?;
    if id.plane_key() != plane.key() || id.is_scope() || id.is_collection() || is_reserved_namespace(id.namespace()) {
        return Err(ApiError::bad_request(format!("'{id}' is not a provider's resource in {plane}.")));
    }
    Ok(id)
}

/// Requeries a resource and waits. Returns the row, or why the provider's answer settled nothing.
pub async fn requery(
    proxy: &Arc<Proxy>,
    id: &ResourceId,
    origin: &Arc<Origin>,
) -> Result<Result<Option<Item>, ErrorDetail>, store::Error> {
    let origin = origin.clone();
    let operation = proxy.store.update(id, move |entry, batch, _| entry.refresh(origin, "", &mut batch.at)).await?;
    settling::settled(proxy, id, operation).await?;
    let outcome = move |entry: &mut Entry, _: &mut Batch, _: &Catalog| {
        // The requery's own record may have been merged into an older one that is stuck in the same way.
        let own = |op: &&crate::server::model::tracking::Operation| {
            op.since >= operation && op.intent.verb == Verb::Refresh && op.phase != Phase::Watching
        };
        let error = entry.pending.operations.iter().filter(own).find_map(|op| op.error.clone());
        error.map_or_else(|| Ok(entry.row.as_ref().map(|row| row.item.clone())), Err)
    };
    proxy.store.update(id, outcome).await
}

/// A 404 may come from a gateway, so by itself it does not take a protected resource off the list.
async fn refuse_unconfirmed_loss(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<(), ApiError> {
    let is_retained = proxy.store.update(id, |entry, _, _| entry.is_retained()).await?;
    if !is_retained || Confirmed::from_query(call.query()).names(id) {
        return Ok(());
    }
    let route = proxy.store.catalog().route_operation(id)?;
    let reply = settling::get(proxy, "refresh", &route, id.target(route.version_for(id, "")), &call.origin).await;
    if reply.and_then(|reply| sighting(&reply)) != Ok(None) {
        return Ok(());
    }
    refuse(vec![loss(id, "it is stateful, and its provider answers 404, which a wrong address would do too")])
}

pub async fn refresh(proxy: &Arc<Proxy>, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let id = named_resource(proxy, call, plane).await?;
    proxy
        .store
        .look_up(|catalog| {
            call.caller.require(catalog, &id, "refresh/action")?;
            catalog.route(&id, catalog.route_operation(&id)?.version_for(&id, ""))
        })
        .await?;
    refuse_unconfirmed_loss(proxy, call, &id).await?;
    let item = requery(proxy, &id, &call.origin).await?.map_err(|error| {
        ApiError::new(
            StatusCode::BAD_GATEWAY,
            "RefreshFailed",
            "The provider's answer settled nothing; ucp will keep asking.",
        )
        .with_details([error])
    })?;
    Ok(message::ok(&json!({"exists": item.is_some(), "item": item})))
}

/// Drops one row, and those below it.
pub async fn forget(proxy: &Proxy, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let id = named_resource(proxy, call, plane).await?;
    proxy.store.look_up(|catalog| call.caller.require_at(catalog, &id, FORGET)).await?;
    proxy.store.refresh().await?;
    proxy.store.catalog().check_locks(&id, Verb::Delete)?;
    let (mut count, mut rows, mut pending) = (0, KeyRange::below(id.key()), KeyRange::below(id.key()));
    while let page @ [_, ..] = &proxy.store.reader().await?.items(&mut rows, PAGE).await?[..] {
        count += drop_rows(proxy, call, page.iter().map(|item| &item.id)).await?;
    }
    while let page @ [_, ..] = &proxy.store.reader().await?.pending(&mut pending, PAGE).await?[..] {
        count += drop_rows(proxy, call, page.iter().map(|pending| &pending.id)).await?;
    }
    Ok(message::ok(&json!({"forgotten": count + drop_rows(proxy, call, [&id].into_iter()).await?})))
}

/// Drops every row and operation of a provider.
pub async fn forget_provider(proxy: &Proxy, call: &Call, provider: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.refresh().await?;
    call.caller.require_at(&proxy.store.catalog(), &provider.plane(), FORGET)?;
    proxy.store.catalog().record(Kind::Provider, provider.key()).ok_or_else(|| ApiError::not_found(provider))?;
    let mut count = 0;
    // The first round only checks the locks, so that a refusal leaves everything as it was.
    for checking in [true, false] {
        let mut rows = RoutedRows::of_provider(&proxy.store.catalog(), provider);
        loop {
            let page = rows.next(&mut proxy.store.reader().await?, PAGE).await?;
            match &page[..] {
                [] => break,
                _ if checking => {
                    page.iter().try_for_each(|item| proxy.store.catalog().check_locks(&item.id, Verb::Delete))?
                }
                _ => count += drop_rows(proxy, call, page.iter().map(|item| &item.id)).await?,
            }
        }
    }
    let mut range = KeyRange::below(provider.plane_key());
    while let page @ [_, ..] = &proxy.store.reader().await?.pending(&mut range, PAGE).await?[..] {
        let own: Vec<_> =
            page.iter().map(|pending| &pending.id).filter(|id| provider_key(id) == provider.key()).collect();
        count += drop_rows(proxy, call, own.into_iter()).await?;
    }
    Ok(message::ok(&json!({"forgotten": count})))
}

/// Returns how many of them were listed.
fn drop_rows<'a>(
    proxy: &'a Proxy,
    call: &Call,
    ids: impl Iterator<Item = &'a ResourceId>,
) -> impl Future<Output = Result<usize, ApiError>> + Send + 'a {
    let forget = |id: &'a ResourceId| {
        let origin = call.origin.clone();
        proxy.store.update(id, move |entry, batch, catalog| {
            catalog.check_locks(entry.id(), Verb::Delete)?;
            let was_listed = entry.row.is_some();
            entry.forget(&origin, &mut batch.at);
            Ok(usize::from(was_listed))
        })
    };
    let all = futures_util::future::try_join_all(ids.map(forget).collect::<Vec<_>>());
    async { all.await?.into_iter().sum() }
}
