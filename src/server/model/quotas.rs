//! Limits on how many resources a scope may hold.

use std::sync::Arc;

use super::catalog::Catalog;
use super::counting::counted_type;
use super::properties::Quota;
use super::record::{Kind, Record};
use crate::arm::{ApiError, ResourceId, is_within};

impl Catalog {
    /// The quotas that count a resource, outermost first.
    pub fn quotas_over(&self, id: &ResourceId) -> Vec<Arc<Record>> {
        if !self.has_any(Kind::Quota) {
            return Vec::new();
        }
        let resource_type = counted_type(id);
        self.rules_above(Kind::Quota, id).filter(|quota| counts(quota, id, &resource_type)).cloned().collect()
    }
}

fn counts(quota: &Record, id: &ResourceId, resource_type: &str) -> bool {
    let covers_type = |quota: &Quota| quota.resource_types.cover(resource_type);
    is_within(id.key(), quota.id.scope_key()) && quota.properties().is_some_and(covers_type)
}

/// The use of one quota during a turn of the writer.
///
/// What the turn frees is not taken off, since that part of it may fail to commit.
#[derive(Clone)]
pub struct Tally {
    pub quota: Arc<Record>,
    /// As it was read from the database.
    pub stored: i64,
    added: i64,
}

impl Tally {
    pub fn new(quota: Arc<Record>) -> Self {
        Self { quota, stored: 0, added: 0 }
    }

    fn limit(&self) -> i64 {
        self.quota.properties::<Quota>().map_or(0, |quota| quota.limit.into())
    }

    /// Notes that a resource has begun to count.
    pub fn add(&mut self, id: &ResourceId, resource_type: &str) {
        self.added += i64::from(counts(&self.quota, id, resource_type));
    }

    /// Admits one more resource. Returns the most that the stored use may have grown to by the commit.
    pub fn admit(&self, id: &ResourceId) -> Result<i64, ApiError> {
        let limit = self.limit();
        let used = self.stored + self.added;
        if used < limit {
            return Ok(limit - self.added - 1);
        }
        let quota = &self.quota.id;
        let message = format!(
            "The quota {quota} has a limit of {limit}, with {used} in use, so '{}' cannot be created. \
             Delete a resource that it counts, or ask an Owner to raise it.",
            id.name()
        );
        Err(ApiError::conflict("QuotaExceeded", message).about(quota))
    }
}
