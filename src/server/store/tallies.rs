//! The quotas in a turn: their use as it was loaded, and the places that its commands have taken.

use std::collections::HashMap;
use std::sync::Arc;

use super::counts::Count;
use super::needs::Needs;
use crate::arm::{ApiError, ResourceId};
use crate::server::model::catalog::Catalog;
use crate::server::model::counting::counted_type;
use crate::server::model::properties::Quota;
use crate::server::model::quotas::Tally;
use crate::server::model::record::Record;

/// A place in a quota, which holds if the stored use is no more than `most` at the commit.
pub(super) struct Claim {
    pub command: usize,
    pub quota: Arc<Record>,
    pub most: i64,
}

#[derive(Default)]
pub(super) struct Tallies {
    /// By the quota's ID.
    all: HashMap<ResourceId, Tally>,
    pub claims: Vec<Claim>,
}

fn quotas_of(needs: &Needs, catalog: &Catalog) -> Vec<Arc<Record>> {
    match &needs.entry {
        Some(id) if needs.may_create => catalog.quotas_over(id),
        _ => Vec::new(),
    }
}

impl Tallies {
    pub fn reserve(&mut self, needs: &Needs, catalog: &Catalog) {
        for quota in quotas_of(needs, catalog) {
            self.all.entry(quota.id.clone()).or_insert_with(|| Tally::new(quota));
        }
    }

    /// The scopes whose counts are to be loaded.
    pub fn scopes(&self) -> Vec<String> {
        self.all.keys().map(|quota| quota.scope_key().to_owned()).collect()
    }

    pub fn load(&mut self, scope: &str, count: &Count) {
        for tally in self.all.values_mut() {
            let covers_type = |quota: &Quota| quota.resource_types.cover(&count.resource_type);
            if tally.quota.id.scope_key() == scope && tally.quota.properties().is_some_and(covers_type) {
                tally.stored += count.total;
            }
        }
    }

    /// Whether a command's quotas are still those whose use was loaded.
    pub fn suffice_for(&self, needs: &Needs, catalog: &Catalog) -> bool {
        let is_loaded = |quota: &Arc<Record>| self.all.get(&quota.id).is_some_and(|it| it.quota.etag == quota.etag);
        quotas_of(needs, catalog).iter().all(is_loaded)
    }

    pub fn claim(&mut self, id: &ResourceId, catalog: &Catalog, command: usize) -> Result<(), ApiError> {
        let mut claims = Vec::new();
        for quota in catalog.quotas_over(id) {
            let tally = self.all.get(&quota.id).ok_or_else(|| ApiError::internal("A quota's use was not loaded."))?;
            claims.push(Claim { command, most: tally.admit(id)?, quota });
        }
        self.claims.extend(claims);
        Ok(())
    }

    /// Notes that a resource has begun to count, with or without a claim.
    pub fn add(&mut self, id: &ResourceId) {
        if self.all.is_empty() {
            return;
        }
        let resource_type = counted_type(id);
        for tally in self.all.values_mut() {
            tally.add(id, &resource_type);
        }
    }
}
