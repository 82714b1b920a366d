//! Where policies and quotas stand, and how many a scope may have.

use std::sync::Arc;

use super::catalog::Catalog;
use super::record::{Content, Kind, Record};
use super::wildcard::TypePatterns;
use crate::arm::{ApiError, ResourceId};

// The writer looks at each of them for every write in the scope, while others wait.
const MAX_POLICIES: usize = 1000;
const MAX_QUOTAS: usize = 100;
const MAX_PATTERNS: usize = 2000;

fn pattern_count(rule: &Content) -> usize {
    let types: &TypePatterns = match rule {
        Content::Policy(policy) => &policy.resource_types,
        Content::Quota(quota) => &quota.resource_types,
        _ => return 0,
    };
    types.iter().count()
}

fn plural(kind: Kind) -> &'static str {
    if kind == Kind::Policy { "policies" } else { "quotas" }
}

impl Catalog {
    fn rules_at<'a>(&'a self, kind: Kind, scope: &str) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        self.below(kind, &[scope, "/providers/system.authorization/", plural(kind)].concat(), "")
    }

    /// The policies or the quotas of every scope that `id` lies in, outermost first.
    pub fn rules_above<'a>(&'a self, kind: Kind, id: &'a ResourceId) -> impl Iterator<Item = &'a Arc<Record>> {
        id.scope_keys().flat_map(move |scope| self.rules_at(kind, scope))
    }

    /// Refuses a policy or a quota for which its scope has no room.
    pub fn require_room_for_rule(&self, id: &ResourceId, rule: &Content) -> Result<(), ApiError> {
        let kind = rule.kind();
        let others: Vec<_> = self.rules_at(kind, id.scope_key()).filter(|other| other.id != *id).collect();
        let patterns = pattern_count(rule) + others.iter().map(|other| pattern_count(&other.content)).sum::<usize>();
        let most = if kind == Kind::Policy { MAX_POLICIES } else { MAX_QUOTAS };
        if others.len() < most && patterns <= MAX_PATTERNS {
            return Ok(());
        }
        let message = format!("A scope may have {most} {}, with {MAX_PATTERNS} resourceTypes in all.", plural(kind));
        Err(ApiError::conflict("Conflict", message).about(id))
    }
}
