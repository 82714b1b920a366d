//! The guard on stateful resources. It judges by what the provider has now, as a row may be stale or missing.
//! But a 404 may come from any gateway, so it never lifts the protection of a listed row.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderValue, Request};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::Proxy;
use crate::arm::message::{parse, set};
use crate::arm::reply::sighting;
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb, header, is_terminal, precondition};
use crate::schema::fields::FieldRules;
use crate::sdk::registration::ApiVersion;
use crate::sdk::stateful::{
    DELETION_REASON, PROTECTED, UNSEEN_REASON, is_retained, is_retained_by, loss, omission_reason, removal_reason,
};
use crate::server::model::catalog::Catalog;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::routing::type_key;
use crate::server::model::tracking::{Intent, Origin};
use crate::server::store::KeyRange;

const READS_AT_ONCE: usize = 16;
const PAGE: usize = 1000;

pub fn applies(catalog: &Catalog, id: &ResourceId, verb: Verb) -> bool {
    match verb {
        Verb::Put | Verb::Patch => catalog.stateful(id).is_some(),
        // A resource of any type may have stateful extensions below it.
        Verb::Delete => catalog.has_stateful_types(id.plane_key()),
        Verb::Action | Verb::Refresh => false,
    }
}

pub fn write_in_flight(id: &ResourceId) -> ApiError {
    ApiError::conflict(
        "Conflict",
        format!("Another write to {id} is in flight, and it is stateful. Retry when that ends."),
    )
    .about(id)
}

/// Refuses a write that would destroy what was not confirmed, and ties it to the state that was judged.
pub async fn check(
    proxy: &Proxy,
    id: &ResourceId,
    intent: &Intent,
    confirmed: &Confirmed,
    is_changing: bool,
    request: &mut Request<Bytes>,
    deadline: Instant,
) -> Result<(), ApiError> {
    let replaced_if = proxy.store.catalog().stateful(id).map(<[String]>::to_vec);
    let (mut losses, mut removable) = (Vec::new(), confirmed.names(id));
    if let Some(replaced_if) = replaced_if.filter(|_| !removable) {
        let body = if intent.verb == Verb::Delete { Value::Null } else { parse::<Map<_, _>>(request.body())?.into() };
        let found = current(proxy, id, &intent.version, &intent.origin, deadline).await?;
        // What a running write will leave cannot be judged, unless it has visibly ended with the resource retained.
        let is_settled = |resource: &Value| {
            is_retained(resource) && resource["properties"]["provisioningState"].as_str().is_none_or(is_terminal)
        };
        if is_changing && !found.as_ref().is_some_and(|(resource, _)| is_settled(resource)) {
            return Err(write_in_flight(id));
        }
        match found {
            Some((resource, etag)) => {
                removable = !is_retained(&resource);
                let reason = judge(&proxy.store.catalog(), id, intent, resource, body, &replaced_if)?;
                losses.extend(reason.map(|reason| loss(id, reason)));
                if let Some(etag) = etag.filter(|_| losses.is_empty()) {
                    precondition::check(request.headers(), Some(&etag))?;
                    set(request.headers_mut(), IF_MATCH, etag);
                }
            }
            None if is_listed_as_retained(proxy, id).await? => losses.push(loss(id, UNSEEN_REASON)),
            None => set(request.headers_mut(), IF_NONE_MATCH, "*"),
        }
    }
    if intent.verb == Verb::Delete {
        let below = stateful_below(proxy, id, confirmed, false).await?;
        losses.extend(retained_among(proxy, below, confirmed, &intent.origin).await?);
    }
    if removable {
        request.headers_mut().insert(header::REMOVAL_ALLOWED, HeaderValue::from_static("true"));
    }
    refuse(losses)
}

/// Why a write to a resource that its provider shows needs confirmation, if it does.
fn judge(
    catalog: &Catalog,
    id: &ResourceId,
    intent: &Intent,
    mut current: Value,
    mut body: Value,
    replaced_if: &[String],
) -> Result<Option<String>, ApiError> {
    let version = intent.version.to_lowercase();
    let is_built_in = catalog.built_in_schema(id, &version).is_some();
    let version = catalog.get::<ApiVersion>(&format!("{}/apiversions/{version}", type_key(id)));
    if let Some(version) = version.filter(|_| intent.verb == Verb::Put) {
        let schema = json!(version.schema);
        fill_defaults(&schema, &mut body)?;
        // An outside provider may or may not show the defaults that it applies.
        if !is_built_in {
            fill_defaults(&schema, &mut current)?;
        }
    }
    let reason = removal_reason(intent.verb, &current, &body, replaced_if);
    let may_replace = intent.verb == Verb::Patch && !is_built_in;
    Ok(if reason.is_none() && may_replace { omission_reason(&current, &body, replaced_if) } else { reason })
}

fn fill_defaults(schema: &Value, resource: &mut Value) -> Result<(), ApiError> {
    json_patch::merge(resource, &json!({"properties": {}}));
    FieldRules(schema).apply_defaults(&mut resource["properties"])
}

async fn is_listed_as_retained(proxy: &Proxy, id: &ResourceId) -> Result<bool, ApiError> {
    let rows = proxy.store.reader().await?.rows(std::slice::from_ref(id)).await?;
    Ok(rows.get(id.key()).is_some_and(|row| is_retained_by(&row.item.tags)))
}

fn is_at_risk(proxy: &Proxy, id: &ResourceId, confirmed: &Confirmed) -> bool {
    !confirmed.names(id) && proxy.store.catalog().stateful(id).is_some()
}

/// The stateful resources below `scope` that were not confirmed. Unless the caller `will_wait` for
/// writes in flight, one to such a resource is a conflict.
pub async fn stateful_below(
    proxy: &Proxy,
    scope: &ResourceId,
    confirmed: &Confirmed,
    will_wait: bool,
) -> Result<Vec<ResourceId>, ApiError> {
    if !proxy.store.catalog().has_stateful_types(scope.plane_key()) {
        return Ok(Vec::new());
    }
    let at_risk = |id: &ResourceId| is_at_risk(proxy, id, confirmed);
    let mut candidates = Vec::new();
    let mut reader = proxy.store.reader().await?;
    // Operations first: one that closes between the two reads has left a row.
    let mut range = KeyRange::below(scope.key());
    while let page @ [_, ..] = &reader.pending(&mut range, PAGE).await?[..] {
        for pending in page.iter().filter(|pending| at_risk(&pending.id)) {
            if pending.is_forwarding() && !will_wait {
                return Err(write_in_flight(&pending.id));
            }
            candidates.push(pending.id.clone());
        }
    }
    let mut range = KeyRange::below(scope.key());
    while let page @ [_, ..] = &reader.items(&mut range, PAGE).await?[..] {
        candidates.extend(page.iter().filter(|item| at_risk(&item.id)).map(|item| item.id.clone()));
    }
    Ok(candidates)
}

/// What deleting these resources would lose: those that are retained, and were not confirmed.
pub async fn retained_among(
    proxy: &Proxy,
    mut ids: Vec<ResourceId>,
    confirmed: &Confirmed,
    origin: &Arc<Origin>,
) -> Result<Vec<ErrorDetail>, ApiError> {
    ids.retain(|id| is_at_risk(proxy, id, confirmed));
    ids.sort_by(|a, b| a.key().cmp(b.key()));
    ids.dedup_by(|a, b| a.key() == b.key());
    let judge = async |id: ResourceId| {
        Ok(match current(proxy, &id, "", origin, proxy.deadline()).await? {
            Some((resource, _)) => is_retained(&resource).then(|| loss(&id, DELETION_REASON)),
            None => is_listed_as_retained(proxy, &id).await?.then(|| loss(&id, UNSEEN_REASON)),
        })
    };
    let judged = stream::iter(ids.into_iter().map(judge).collect::<Vec<_>>()).buffered(READS_AT_ONCE);
    judged.try_filter_map(|loss| std::future::ready(Ok(loss))).try_collect().await
}

/// The resource and its ETag, or nothing if the provider says that it is absent.
async fn current(
    proxy: &Proxy,
    id: &ResourceId,
    version: &str,
    origin: &Origin,
    deadline: Instant,
) -> Result<Option<(Value, Option<String>)>, ApiError> {
    let unsure = |cause: &ErrorDetail| {
        let message =
            format!("{id} is stateful, and could not be read to see what this would destroy. Retry later. {cause}");
        ApiError::conflict(PROTECTED, message).about(id)
    };
    let route = proxy.store.catalog().route_operation(id)?;
    let request = proxy.own_get(id.target(route.version_for(id, version)), origin)?;
    let reply =
        proxy.upstream.call(&route, request, deadline).await.map_err(|failure| unsure(&failure.error.detail))?;
    let Some(envelope) = sighting(&reply).map_err(|setback| unsure(&setback.error))? else { return Ok(None) };
    Ok(Some((parse(reply.body()).map_err(|error| unsure(&error.detail))?, envelope.etag)))
}
