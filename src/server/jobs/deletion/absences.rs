//! The sweep's brake, in a cascade. A DELETE that is answered with 404 drops the row, so a GET goes first.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::jobs::brake::brake;
use crate::server::model::tracking::Origin;
use crate::server::proxy::{Proxy, listing};

const READS_AT_ONCE: usize = 16;

/// The rows of one provider in the group for which it answers 404, though nothing has deleted them.
pub struct Absences<'a> {
    proxy: &'a Proxy,
    origin: &'a Arc<Origin>,
    group: &'a ResourceId,
    provider: String,
    /// How many rows it had when this run began.
    rows: usize,
    missing: Mutex<HashSet<String>>,
}

impl<'a> Absences<'a> {
    pub fn new(
        proxy: &'a Proxy,
        origin: &'a Arc<Origin>,
        group: &'a ResourceId,
        provider: String,
        rows: usize,
    ) -> Self {
        Self { proxy, origin, group, provider, rows, missing: Mutex::default() }
    }

    /// Asks for one resource, unless the provider has too few rows for the brake ever to hold.
    pub async fn is_missing(&self, id: &ResourceId) -> Result<bool, ErrorDetail> {
        if self.brake(self.rows).is_ok() {
            return Ok(false);
        }
        let Some(route) = self.proxy.store.catalog().route_to(&self.provider) else { return Ok(false) };
        let sighting = listing::probe(self.proxy, "deletion", &route, id, "", self.origin).await;
        let is_missing = sighting.map_err(|setback| setback.error)?.is_none();
        if is_missing {
            self.note(id.key());
        }
        Ok(is_missing)
    }

    pub fn note(&self, key: &str) {
        self.missing.lock().insert(key.to_owned());
    }

    /// Applies the brake before anything is deleted.
    pub async fn check_at_start(&self, ids: Vec<&ResourceId>) -> Result<(), ApiError> {
        let probes: Vec<_> = ids.into_iter().map(|id| self.is_missing(id)).collect();
        let mut probes = stream::iter(probes).buffer_unordered(READS_AT_ONCE);
        // A provider in trouble must not hold up the others. Each of its rows is asked for again before its DELETE.
        while let Some(Ok(_)) = probes.next().await {}
        self.check()
    }

    /// Applies it later on. Resources may go with others, so a provider that still lists the group is believed.
    pub async fn check_midway(&self) -> Result<(), ApiError> {
        let Err(refusal) = self.check() else { return Ok(()) };
        let listing = listing::in_group(self.proxy, &self.provider, self.group, self.origin).await?;
        if listing.can_list { Ok(()) } else { Err(refusal) }
    }

    fn check(&self) -> Result<(), ApiError> {
        self.brake(self.missing.lock().len())
    }

    fn brake(&self, missing: usize) -> Result<(), ApiError> {
        let route = self.proxy.store.catalog().route_to(&self.provider);
        brake(route.as_ref().map_or("", |route| route.namespace()), missing, self.rows)
    }
}
