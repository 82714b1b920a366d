//! The guard on stateful resources. It judges by what the provider has now, as a row may be stale or missing.
//! But a 404 may come from any gateway, so it never lifts the protection of a listed row.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::Proxy;
use super::current::Shown;
use super::write::Write;
use crate::arm::json::off_reactor;
use crate::arm::message::{parse, set};
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb, header, is_terminal, precondition};
use crate::schema::fields::FieldRules;
use crate::schema::sent::is_alike;
use crate::sdk::registration::ApiVersion;
use crate::sdk::stateful::{
    DELETION_REASON, PROTECTED, UNSEEN_REASON, is_retained, is_retained_by, loss, omission_reason, removal_reason,
};
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::type_key;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::tracking::{Intent, Origin};
use crate::server::store::KeyRange;

const READS_AT_ONCE: usize = 16;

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

/// Refuses a write that would destroy what was not confirmed. Returns headers that tie it to the state that was judged.
pub(super) async fn check(
    proxy: &Proxy,
    write: &Write,
    is_changing: bool,
    headers: &HeaderMap,
    body: &[u8],
    deadline: Instant,
) -> Result<HeaderMap, ApiError> {
    let Write { resource: id, intent, confirmed, .. } = write;
    let mut ties = HeaderMap::new();
    let replaced_if = proxy.store.catalog().stateful(id).map(<[String]>::to_vec);
    let mut losses = Vec::new();
    let is_confirmed = confirmed.names(id);
    let mut removable = is_confirmed;
    if !is_confirmed && let Some(replaced_if) = replaced_if {
        let body = if intent.verb == Verb::Delete { Value::Null } else { parse::<Map<_, _>>(body)?.into() };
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
                if let Some(reason) = reason {
                    losses.push(loss(id, reason));
                } else if let Some(etag) = etag.filter(precondition::is_strong) {
                    precondition::check(headers, Some(&etag))?;
                    set(&mut ties, IF_MATCH, etag);
                }
            }
            None if is_listed_as_retained(proxy, id).await? => losses.push(loss(id, UNSEEN_REASON)),
            None => set(&mut ties, IF_NONE_MATCH, "*"),
        }
    }
    if intent.verb == Verb::Delete {
        let below = stateful_below(proxy, id, confirmed, false).await?;
        losses.extend(retained_among(proxy, below, confirmed, &intent.origin).await?);
    } else if removable {
        losses.extend(children_lost_by_replacement(proxy, write, body, deadline).await?);
    }
    if removable {
        ties.insert(header::REMOVAL_ALLOWED, HeaderValue::from_static("true"));
    }
    refuse(losses)?;
    Ok(ties)
}

/// A resource that may be built anew could still take retained children with it.
async fn children_lost_by_replacement(
    proxy: &Proxy,
    Write { resource: id, intent, confirmed, .. }: &Write,
    body: &[u8],
    deadline: Instant,
) -> Result<Vec<ErrorDetail>, ApiError> {
    let replaced_if = proxy.store.catalog().stateful(id).unwrap_or_default().to_vec();
    let below = if replaced_if.is_empty() { Vec::new() } else { stateful_below(proxy, id, confirmed, true).await? };
    if below.is_empty() {
        return Ok(Vec::new());
    }
    let Some((mut resource, _)) = current(proxy, id, &intent.version, &intent.origin, deadline).await? else {
        return Ok(Vec::new());
    };
    let mut body = parse::<Map<_, _>>(body)?.into();
    // Without its own policy, it is judged as a retained one would be.
    forget_policy(&mut resource);
    forget_policy(&mut body);
    let reason = judge(&proxy.store.catalog(), id, intent, resource, body, &replaced_if)?;
    let Some(reason) = reason else { return Ok(Vec::new()) };
    let mut losses = retained_among(proxy, below, confirmed, &intent.origin).await?;
    for loss in &mut losses {
        loss.message = format!("its parent {} may be built anew: {reason}", id.name());
    }
    Ok(losses)
}

fn forget_policy(resource: &mut Value) {
    let fields = resource.as_object_mut().into_iter().flatten();
    for tags in fields.filter(|(name, _)| is_alike(name, "tags")).filter_map(|(_, tags)| tags.as_object_mut()) {
        tags.retain(|name, _| !is_alike(name, "removalPolicy"));
    }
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
    if let Some(version) = version
        && intent.verb == Verb::Put
    {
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
    // Operations first: one that closes between the two reads has left a row.
    let mut operations = proxy.store.pending(KeyRange::below(scope.key()));
    while let Some(pending) = operations.try_next().await? {
        if !at_risk(&pending.id) {
            continue;
        }
        if pending.is_forwarding() && !will_wait {
            return Err(write_in_flight(&pending.id));
        }
        candidates.push(pending.id);
    }
    let mut items = proxy.store.items(KeyRange::below(scope.key()));
    while let Some(item) = items.try_next().await? {
        if at_risk(&item.id) {
            candidates.push(item.id);
        }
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
    let reads: Vec<_> = ids.iter().map(|id| loss_by_deletion(proxy, id, origin)).collect();
    let losses: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(losses.into_iter().flatten().collect())
}

async fn loss_by_deletion(proxy: &Proxy, id: &ResourceId, origin: &Origin) -> Result<Option<ErrorDetail>, ApiError> {
    match current(proxy, id, "", origin, proxy.deadline()).await? {
        Some((resource, _)) if is_retained(&resource) => Ok(Some(loss(id, DELETION_REASON))),
        None if is_listed_as_retained(proxy, id).await? => Ok(Some(loss(id, UNSEEN_REASON))),
        _ => Ok(None),
    }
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
    let shown = proxy.read_resource(id, version, origin, deadline).await.map_err(|cause| unsure(&cause))?;
    let Some(Shown { body, etag }) = shown else { return Ok(None) };
    let resource = off_reactor(&body, || parse(&body)).map_err(|error| unsure(&error.detail))?;
    Ok(Some((resource, etag)))
}
