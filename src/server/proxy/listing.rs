//! Reading a provider's own collections. A listing only points at what to requery: it proves nothing by itself.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::links::Rewriter;
use super::{Proxy, settling};
use crate::arm::json::off_reactor;
use crate::arm::reply::{Envelope, Sighting};
use crate::arm::{ApiError, ErrorDetail, Page, Path, ResourceId, is_within};
use crate::sdk::crypto::fingerprint;
use crate::sdk::registration::ResourceType;
use crate::server::model::keys::provider_key;
use crate::server::model::routing::Route;
use crate::server::model::tracking::Origin;
use crate::server::store::KeyRange;

/// Links that never repeat may still never end.
const MAX_PAGES: usize = 100_000;
const MAX_PAGES_WITH_NOTHING_NEW: usize = 200;
const LISTINGS_AT_ONCE: usize = 16;
const UNUSABLE: &str = "InvalidListing";
/// Of the IDs that one provider lists in one group. A cascade asks again once those are gone.
const MAX_LISTED_BYTES: usize = 32 << 20;

/// The pages of one type's collection in a plane or group, or below a resource.
pub struct Listing<'a> {
    proxy: &'a Proxy,
    route: &'a Route,
    origin: &'a Origin,
    collection: ResourceId,
    next: Option<String>,
    /// Hashes of the links followed, and of the first ID on each page.
    visited: HashSet<i64>,
    stale_pages: usize,
}

impl<'a> Listing<'a> {
    pub fn new(
        proxy: &'a Proxy,
        route: &'a Route,
        origin: &'a Origin,
        scope: &ResourceId,
        type_name: &str,
    ) -> Result<Self, ApiError> {
        let collection = scope.join(&format!("providers/{}/{type_name}", route.namespace()))?;
        Ok(Self::of(proxy, route, origin, collection))
    }

    pub fn of(proxy: &'a Proxy, route: &'a Route, origin: &'a Origin, collection: ResourceId) -> Self {
        let next = Some(collection.target(route.version_for(&collection, "")));
        Self { proxy, route, origin, collection, next, visited: HashSet::new(), stale_pages: 0 }
    }

    /// The next page, less whatever does not belong in the collection; nothing after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<(ResourceId, Envelope)>>, ApiError> {
        let Some(target) = self.next.take() else { return Ok(None) };
        let unusable = |message: &str| ApiError::new(http::StatusCode::BAD_GATEWAY, UNUSABLE, message);
        let is_repeated = !self.visited.insert(fingerprint(&[&target]));
        let is_endless = self.visited.len() > 2 * MAX_PAGES || self.stale_pages > MAX_PAGES_WITH_NOTHING_NEW;
        if is_repeated || is_endless {
            return Err(unusable("Its nextLink goes round in a loop."));
        }
        let mut request = self.proxy.own_get(&target, self.origin)?;
        let reply = self.proxy.upstream.call(self.route, &mut request, self.proxy.deadline()).await?;
        if !reply.status().is_success() {
            return Err(ApiError {
                status: reply.status(),
                detail: ErrorDetail::from_reply(reply.status(), reply.body()).brief().into(),
            });
        }
        let page: Page<&RawValue> =
            crate::arm::json::decode(reply.body()).map_err(|_| unusable("It is not a page with a 'value' list."))?;
        let link = page.next_link.filter(|link| !link.is_empty());
        self.next = link.map(|link| Rewriter::new(self.proxy, self.route, &self.proxy.url, &target).target(&link));
        let members: Vec<_> =
            off_reactor(reply.body(), || page.value.iter().filter_map(|raw| Some((raw, self.member(raw)?))).collect());
        let mut found = Vec::with_capacity(members.len());
        for (raw, (id, mut resource)) in members {
            self.proxy.add_references(&id, raw.get().as_bytes(), Some(&mut resource)).await;
            found.push((id, resource));
        }
        let is_new = match found.first() {
            Some((id, _)) => self.visited.insert(fingerprint(&[id.key()])),
            None => false,
        };
        self.stale_pages = if is_new { 0 } else { self.stale_pages + 1 };
        Ok(Some(found))
    }

    /// An entry of a page, if it is a resource of this collection.
    fn member(&self, raw: &RawValue) -> Option<(ResourceId, Envelope)> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        let Named { id } = serde_json::from_str(raw.get()).ok()?;
        // Some providers give the path of the URL, with its escapes.
        let id: ResourceId = id.parse().or_else(|_| Path::decode(&id)?.try_into()).ok()?;
        let is_of_type = id.route_key() == self.collection.route_key() && !id.is_collection();
        let is_in_scope = is_within(id.key(), self.collection.scope_key());
        // Some providers answer with the children of every parent.
        let has_other_parent = self.collection.is_child() && !self.collection.contains(&id);
        if !is_of_type || !is_in_scope || has_other_parent {
            return None;
        }
        Some((id, Envelope::parse(raw.get().as_bytes())?))
    }
}

/// The names of the types that a provider offers in some version.
pub fn offered_types(proxy: &Proxy, route: &Route) -> Vec<String> {
    let catalog = proxy.store.catalog();
    let names = catalog.each::<ResourceType>(route.provider_key()).map(|(record, _)| record.id.name());
    names.filter(|name| route.versions(name).next().is_some()).map(str::to_owned).collect()
}

/// What a provider lists in a group, as far as it can.
#[derive(Default)]
pub struct InGroup {
    pub ids: Vec<ResourceId>,
    /// Whether any of its listings works.
    pub can_list: bool,
    /// Why one that it may well have was not read to its end.
    pub trouble: Option<ErrorDetail>,
    /// Whether one of those was of retained children.
    pub may_lack_children: bool,
}

impl InGroup {
    async fn read(mut listing: Listing<'_>, bytes: &AtomicUsize) -> Self {
        let mut found = Self::default();
        while bytes.load(Relaxed) <= MAX_LISTED_BYTES {
            match listing.next().await {
                Ok(Some(page)) => {
                    bytes.fetch_add(page.iter().map(|(id, _)| id.as_str().len()).sum(), Relaxed);
                    found.ids.extend(page.into_iter().map(|(id, _)| id));
                    found.can_list = true;
                }
                Err(error) if may_pass(&error) => {
                    found.may_lack_children = listing.collection.is_child();
                    found.trouble = Some(error.detail.about(&listing.collection));
                    break;
                }
                _ => break,
            }
        }
        found
    }
}

/// Any other failure says that the provider has no such listing, or none that is of use.
fn may_pass(error: &ApiError) -> bool {
    let is_unusable = error.status == 501 || error.detail.code == UNUSABLE;
    error.status == 429 || (error.status.is_server_error() && !is_unusable)
}

/// Children go with their parents, so only those that the guard protects are listed.
pub async fn in_group(proxy: &Proxy, provider: &str, group: &ResourceId, origin: &Origin) -> Result<InGroup, ApiError> {
    let mut all = InGroup::default();
    let Some(route) = proxy.store.catalog().route_to(provider) else { return Ok(all) };
    let bytes = AtomicUsize::new(0);
    let of_type = |name: String| Listing::new(proxy, &route, origin, group, &name);
    let mut listings = offered_types(proxy, &route).into_iter().map(of_type).collect::<Result<Vec<_>, _>>()?;
    let mut parents = listed_parents(proxy, provider, group).await?;
    let mut asked = HashSet::new();
    while !listings.is_empty() {
        let reads: Vec<_> = listings.into_iter().map(|listing| InGroup::read(listing, &bytes)).collect();
        let level: Vec<_> = stream::iter(reads).buffer_unordered(LISTINGS_AT_ONCE).collect().await;
        for found in level {
            parents.extend(found.ids.iter().cloned());
            all.ids.extend(found.ids);
            all.can_list |= found.can_list;
            all.may_lack_children |= found.may_lack_children;
            all.trouble = all.trouble.or(found.trouble);
        }
        let catalog = proxy.store.catalog();
        let stateful = parents.drain(..).filter(|id| catalog.stateful(id).is_some());
        let below = stateful.flat_map(|parent| catalog.child_collections(&parent));
        let unasked = below.filter(|collection| asked.insert(collection.clone()));
        listings = unasked.map(|collection| Listing::of(proxy, &route, origin, collection)).collect();
    }
    Ok(all)
}

/// A provider's rows in a group, if any of its types has children that the guard protects.
async fn listed_parents(proxy: &Proxy, provider: &str, group: &ResourceId) -> Result<Vec<ResourceId>, ApiError> {
    let protects_children =
        |declared: &ResourceType| declared.stateful == Some(true) && !declared.child_types.is_empty();
    if !proxy.store.catalog().each::<ResourceType>(provider).any(|(_, declared)| protects_children(declared)) {
        return Ok(Vec::new());
    }
    let mut ids: Vec<_> = proxy.store.items(KeyRange::below(group.key())).map_ok(|item| item.id).try_collect().await?;
    ids.retain(|id| provider_key(id) == provider);
    Ok(ids)
}

/// Reads one resource, and stores nothing.
pub async fn probe(
    proxy: &Proxy,
    purpose: &'static str,
    route: &Route,
    id: &ResourceId,
    version: &str,
    origin: &Origin,
) -> Sighting {
    let target = id.target(route.version_for(id, version));
    let reply = settling::get(proxy, purpose, route, target, origin).await?;
    proxy.sighting(id, &reply).await
}
