//! The guard on stateful resources. It judges by what the provider has now, as a row may be stale or missing.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderValue, Request};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::Core;
use crate::arm::message::{parse, set};
use crate::arm::reply::sighting;
use crate::arm::{ApiError, ErrorDetail, ResourceId, header, is_terminal, precondition};
use crate::model::catalog::Catalog;
use crate::model::protection::{Confirmed, DELETION_REASON, PROTECTED, is_retained, loss, refuse, removal_reason};
use crate::model::shape::Shape;
use crate::model::tracking::{Intent, Origin, Verb};
use crate::store::KeyRange;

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
    core: &Core,
    id: &ResourceId,
    intent: &Intent,
    confirmed: &Confirmed,
    is_changing: bool,
    request: &mut Request<Bytes>,
    deadline: Instant,
) -> Result<(), ApiError> {
    let replaced_if = core.store.catalog().stateful(id).map(<[String]>::to_vec);
    let (mut losses, mut removable) = (Vec::new(), confirmed.names(id));
    if let Some(replaced_if) = replaced_if.filter(|_| !removable) {
        let mut body =
            if intent.verb == Verb::Delete { Value::Null } else { parse::<Map<_, _>>(request.body())?.into() };
        if let Some(schema) =
            core.store.catalog().built_in_schema(id, &intent.version).filter(|_| intent.verb == Verb::Put)
        {
            json_patch::merge(&mut body, &json!({"properties": {}}));
            Shape(&json!(schema)).apply_defaults(&mut body["properties"])?;
        }
        let found = current(core, id, &intent.version, &intent.origin, deadline).await?;
        // What a running write will leave cannot be judged, unless it has visibly ended with the resource retained.
        let is_settled = |resource: &Value| {
            is_retained(resource) && resource["properties"]["provisioningState"].as_str().is_none_or(is_terminal)
        };
        if is_changing && !found.as_ref().is_some_and(|(resource, _)| is_settled(resource)) {
            return Err(write_in_flight(id));
        }
        match found {
            Some((resource, etag)) => {
                losses
                    .extend(removal_reason(intent.verb, &resource, &body, &replaced_if).map(|reason| loss(id, reason)));
                removable = !is_retained(&resource);
                if let Some(etag) = etag.filter(|_| losses.is_empty()) {
                    precondition::check(request.headers(), Some(&etag))?;
                    set(request.headers_mut(), IF_MATCH, etag);
                }
            }
            None => set(request.headers_mut(), IF_NONE_MATCH, "*"),
        }
    }
    if intent.verb == Verb::Delete {
        losses.extend(retained_below(core, id, confirmed, &intent.origin, false).await?);
    }
    if removable {
        request.headers_mut().insert(header::REMOVAL_ALLOWED, HeaderValue::from_static("true"));
    }
    refuse(losses)
}

/// The retained resources below `scope` that were not confirmed. Unless the caller `will_wait` for
/// writes in flight, one to a stateful resource is a conflict.
pub async fn retained_below(
    core: &Core,
    scope: &ResourceId,
    confirmed: &Confirmed,
    origin: &Arc<Origin>,
    will_wait: bool,
) -> Result<Vec<ErrorDetail>, ApiError> {
    if !core.store.catalog().has_stateful_types(scope.plane_key()) {
        return Ok(Vec::new());
    }
    let at_risk = |id: &ResourceId| !confirmed.names(id) && core.store.catalog().stateful(id).is_some();
    let mut candidates = std::collections::BTreeMap::new();
    let mut reader = core.store.reader().await?;
    // Operations first: one that closes between the two reads has left a row.
    let mut range = KeyRange::below(scope.key());
    while let page @ [_, ..] = &reader.pending(&mut range, PAGE).await?[..] {
        for pending in page.iter().filter(|pending| at_risk(&pending.id)) {
            if pending.is_forwarding() && !will_wait {
                return Err(write_in_flight(&pending.id));
            }
            candidates.insert(pending.id.key().to_owned(), pending.id.clone());
        }
    }
    let mut range = KeyRange::below(scope.key());
    while let page @ [_, ..] = &reader.items(&mut range, PAGE).await?[..] {
        candidates.extend(
            page.iter().filter(|item| at_risk(&item.id)).map(|item| (item.id.key().to_owned(), item.id.clone())),
        );
    }
    drop(reader);
    let judge = async |id: ResourceId| {
        let found = current(core, &id, "", origin, core.deadline()).await?;
        Ok(found.filter(|(resource, _)| is_retained(resource)).map(|_| loss(&id, DELETION_REASON)))
    };
    let judged = stream::iter(candidates.into_values().map(judge).collect::<Vec<_>>()).buffered(READS_AT_ONCE);
    judged.try_filter_map(|loss| std::future::ready(Ok(loss))).try_collect().await
}

/// The resource and its ETag, or nothing if the provider says that it is absent.
async fn current(
    core: &Core,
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
    let route = core.store.catalog().route_operation(id)?;
    let request = core.own_get(id.target(route.version_for(id, version)), origin)?;
    let reply = core.upstream.call(&route, request, deadline).await.map_err(|failure| unsure(&failure.error.detail))?;
    let Some(envelope) = sighting(&reply).map_err(|setback| unsure(&setback.error))? else { return Ok(None) };
    Ok(Some((parse(reply.body()).map_err(|error| unsure(&error.detail))?, envelope.etag)))
}
