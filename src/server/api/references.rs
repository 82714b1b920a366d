//! What uses what: around one resource, or in a whole scope.

use std::collections::{HashMap, HashSet};

use futures_util::TryStreamExt;

use super::inventory::{View, term_position};
use super::repair::named_resource;
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, ResourceId, is_within};
use crate::sdk::references::{Graph, Neighbours, Reference};
use crate::server::model::catalog::Catalog;
use crate::server::model::references::{add_visible, shows};
use crate::server::proxy::Call;
use crate::server::store::Store;

const ROWS_AT_ONCE: usize = 1000;
const DEFAULT_TOP: usize = 1000;
/// A page of a graph ends once it has this many references from its resources. It has as many to them at most.
const PAGE_REFERENCES: usize = 10_000;

pub async fn get(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    let query = call.query();
    let has_top = query.get("$top")?.or(query.get("top")?).is_some();
    let top = if has_top { query.top()? } else { DEFAULT_TOP };
    let url = call.url(scope) + "/references";
    if query.get("resourceId")?.is_none() && query.flag("dangling")? != Some(true) {
        return Ok(message::ok(&graph(store, call, scope, &url, top).await?));
    }
    let id = named_resource(store, call, &scope.plane()).await?;
    if !is_within(id.key(), scope.key()) {
        return Err(ApiError::bad_request(format!("'{id}' is not in {scope}.")));
    }
    store.look_up(|catalog| call.caller.require(catalog, &id, "read")).await?;
    if query.flag("dangling")? == Some(true) {
        return Ok(message::ok(&dangling(store, call, &id).await?));
    }
    Ok(message::ok(&neighbours(store, call, &id, &url, top).await?))
}

/// The references that would be left dangling if a resource went, with all below it.
async fn dangling(store: &Store, call: &Call, id: &ResourceId) -> Result<Graph, ApiError> {
    let references = store.references_below(id, id, |_| true, PAGE_REFERENCES).await?;
    let mut graph = Graph { truncated: references.len() > PAGE_REFERENCES, ..Graph::default() };
    add_visible(&mut graph, &store.catalog(), &call.caller, references);
    Ok(graph)
}

async fn neighbours(
    store: &Store,
    call: &Call,
    id: &ResourceId,
    url: &str,
    top: usize,
) -> Result<Neighbours, ApiError> {
    let position = call.query().position()?;
    let after = term_position(position.as_deref())?;
    let used = store.catalog().resource_behind(id).clone();
    let users = store.reader().await?.users(id, &used, after, top).await?;
    let mut found = Neighbours {
        next_link: users.rest.map(|(group, number)| call.query().next_link(url, &format!("{group},{number}"))),
        used_by: users.ids,
        ..Neighbours::default()
    };
    found.used_by.sort_by(|a, b| a.key().cmp(b.key()));
    if position.is_none() {
        let row = store.reader().await?.rows(std::slice::from_ref(id)).await?.remove(id.key());
        if row.is_none() && !found.used_by.is_empty() && would_be_listed(&store.catalog(), id) {
            found.missing.push(id.clone());
        }
        let references = row.map(|row| row.references).unwrap_or_default();
        found.truncated = references.truncated;
        let outgoing = references.ids.into_iter().map(|used| from(id, used)).collect();
        for Reference { used, missing, .. } in resolve(store, outgoing).await? {
            found.missing.extend(missing.then(|| used.clone()));
            found.uses.push(used);
        }
    }
    let all = found.uses.len() + found.used_by.len();
    let catalog = store.catalog();
    for ids in [&mut found.uses, &mut found.used_by, &mut found.missing] {
        ids.retain(|id| shows(&catalog, &call.caller, id));
    }
    found.hidden = all - found.uses.len() - found.used_by.len();
    Ok(found)
}

fn from(user: &ResourceId, used: ResourceId) -> Reference {
    Reference { user: user.clone(), used, missing: false }
}

/// An ID of another cloud has no row, though its resource may exist.
fn would_be_listed(catalog: &Catalog, id: &ResourceId) -> bool {
    catalog.declared(id).is_some()
}

/// Spells what is used as the inventory does, or marks it as missing.
async fn resolve(store: &Store, mut references: Vec<Reference>) -> Result<Vec<Reference>, ApiError> {
    let used: HashSet<_> = references.iter().map(|reference| reference.used.clone()).collect();
    let mut listed = HashMap::new();
    for ids in Vec::from_iter(used).chunks(ROWS_AT_ONCE) {
        listed.extend(store.reader().await?.listed(ids).await?);
    }
    let catalog = store.catalog();
    for reference in &mut references {
        match listed.get(reference.used.key()) {
            Some(id) => reference.used = id.clone(),
            None => reference.missing = would_be_listed(&catalog, &reference.used),
        }
    }
    Ok(references)
}

/// The references from the next `top` resources of the scope, and those to them from outside it.
async fn graph(store: &Store, call: &Call, scope: &ResourceId, url: &str, top: usize) -> Result<Graph, ApiError> {
    let view = View::open(store, &call.caller, scope).await?;
    let mut graph = Graph::default();
    let mut covered: Vec<ResourceId> = Vec::new();
    let mut last_home = None;
    let mut outgoing = Vec::new();
    'page: for range in view.ranges(call.query().position()?.as_deref()) {
        let mut rows = store.rows(range);
        while let Some(row) = rows.try_next().await? {
            if !shows(&store.catalog(), &call.caller, &row.item.id) {
                continue;
            }
            if covered.len() == top || outgoing.len() >= PAGE_REFERENCES {
                graph.next_link = last_home.map(|last: ResourceId| call.query().next_link(url, last.key()));
                break 'page;
            }
            graph.truncated |= row.references.truncated;
            outgoing.extend(row.references.ids.into_iter().map(|used| from(&row.item.id, used)));
            last_home = Some(row.item.home().clone());
            covered.push(row.item.id);
        }
    }
    let mut references = resolve(store, outgoing).await?;
    if scope.key() != scope.plane_key() {
        let incoming = store.references_into(scope, &covered, PAGE_REFERENCES).await?;
        graph.truncated |= incoming.len() > PAGE_REFERENCES;
        references.extend(incoming);
    }
    add_visible(&mut graph, &store.catalog(), &call.caller, references);
    Ok(graph)
}
