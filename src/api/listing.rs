//! Reading a provider's own collections. A listing only points at what to requery: it proves nothing by itself.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::arm::reply::Envelope;
use crate::arm::{ApiError, ErrorDetail, Page, ResourceId, is_within};
use crate::model::routing::Route;
use crate::model::term;
use crate::model::tracking::Origin;
use crate::proxy::Core;
use crate::proxy::links::Rewriter;

/// Links that never repeat may still never end.
const MAX_PAGES: usize = 100_000;
const MAX_PAGES_WITH_NOTHING_NEW: usize = 200;

/// The pages of one type's collection in a plane or group.
pub struct Listing<'a> {
    core: &'a Core,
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
        core: &'a Core,
        route: &'a Route,
        origin: &'a Origin,
        scope: &ResourceId,
        type_name: &str,
    ) -> Result<Self, ApiError> {
        let collection = scope.join(&format!("providers/{}/{type_name}", route.namespace()))?;
        let next = Some(collection.target(route.version_for(&collection, "")));
        Ok(Self { core, route, origin, collection, next, visited: HashSet::new(), stale_pages: 0 })
    }

    /// The next page, less whatever does not belong in the collection; nothing after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<(ResourceId, Envelope)>>, ApiError> {
        #[derive(Deserialize)]
        struct Named {
            id: ResourceId,
        }
        let Some(target) = self.next.take() else { return Ok(None) };
        let unusable = |message: &str| ApiError::new(http::StatusCode::BAD_GATEWAY, "InvalidListing", message);
        if !self.visited.insert(term::hash(&[&target]))
            || self.visited.len() > 2 * MAX_PAGES
            || self.stale_pages > MAX_PAGES_WITH_NOTHING_NEW
        {
            return Err(unusable("Its nextLink goes round in a loop."));
        }
        let request = self.core.own_get(target.clone(), self.origin)?;
        let reply = self.core.upstream.call(self.route, request, self.core.deadline()).await?;
        if !reply.status().is_success() {
            return Err(ApiError {
                status: reply.status(),
                detail: ErrorDetail::from_reply(reply.status(), reply.body()).brief().into(),
            });
        }
        let page: Page<&RawValue> =
            serde_json::from_slice(reply.body()).map_err(|_| unusable("It is not a page with a 'value' list."))?;
        let link = page.next_link.filter(|link| !link.is_empty());
        self.next = link.map(|link| Rewriter::new(self.core, self.route, &self.core.url, &target).target(&link));
        let belongs = |id: &ResourceId| {
            id.route_key() == self.collection.route_key()
                && !id.is_collection()
                && is_within(id.key(), self.collection.scope_key())
        };
        let read = |raw: &RawValue| {
            let Named { id } = serde_json::from_str(raw.get()).ok()?;
            belongs(&id).then_some((id, Envelope::parse(raw.get().as_bytes())?))
        };
        let found: Vec<_> = page.value.into_iter().filter_map(read).collect();
        let is_new = found.first().is_some_and(|(id, _)| self.visited.insert(term::hash(&[id.key()])));
        self.stale_pages = if is_new { 0 } else { self.stale_pages + 1 };
        Ok(Some(found))
    }
}
