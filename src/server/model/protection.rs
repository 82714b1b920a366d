//! What may not be destroyed: whatever is locked, and stateful resources that were not named.

mod paths;

pub use paths::uncomparable_path;

use super::catalog::Catalog;
use super::properties::{Lock, LockLevel};
use super::record::{Kind, Record};
use crate::arm::query::{ALLOW_REMOVAL, Query};
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb, is_within};
use crate::sdk::registration::ResourceType;
use crate::sdk::stateful::PROTECTED;

const MAX_NAMED_LOCKS: usize = 20;

impl Catalog {
    /// The locks that forbid a write. A staple that binds puts its resource under its group's locks too.
    pub fn locks_against(&self, id: &ResourceId, verb: Verb) -> Vec<(&Record, &Lock)> {
        if !self.has_any(Kind::Lock) {
            return Vec::new();
        }
        let mut staples: Vec<_> = self.stapled.at_or_above(id).collect();
        if reaches_below(id, verb) {
            staples.extend(self.stapled.below(id));
        }
        if verb == Verb::Delete {
            staples.extend(self.staples_deleted_with_parents(id));
        }
        let mut touched = vec![id.clone()];
        touched.extend(staples.iter().map(|staple| &staple.id).filter(|id| self.is_bound_by_group(id)).cloned());
        if verb == Verb::Delete {
            touched.extend(self.staples_to_delete(id).iter().map(|staple| self.resource_behind(staple).clone()));
        }
        touched.iter().flat_map(|id| self.locks_in_line_with(id, verb)).collect()
    }

    /// Those above it and, if the write reaches there, those below it.
    fn locks_in_line_with(&self, id: &ResourceId, verb: Verb) -> Vec<(&Record, &Lock)> {
        let mut locks = Vec::new();
        for scope in id.lineage() {
            for (record, lock) in self.each::<Lock>(&format!("{scope}/providers/system.authorization/locks")) {
                let locked_key = record.id.scope_key();
                let is_over_it = is_within(id.key(), locked_key);
                // For a DELETE, the resource's own locks come with those below it.
                let forbids =
                    if verb == Verb::Delete { locked_key != id.key() } else { lock.level == LockLevel::ReadOnly };
                if is_over_it && forbids {
                    locks.push((record, lock));
                }
            }
        }
        if reaches_below(id, verb) {
            let below = self.each::<Lock>(id.key());
            locks.extend(below.filter(|(_, lock)| verb == Verb::Delete || lock.level == LockLevel::ReadOnly));
        }
        locks
    }

    pub fn check_locks(&self, id: &ResourceId, verb: Verb) -> Result<(), ApiError> {
        self.check_locks_but(id, verb, &[])
    }

    /// Refuses with the outermost lock that is not `exempt`, and with the others as details.
    pub fn check_locks_but(&self, id: &ResourceId, verb: Verb, exempt: &[ResourceId]) -> Result<(), ApiError> {
        let binding = self.locks_against(id, verb).into_iter().filter(|(record, _)| !exempt.contains(&record.id));
        let mut refusals = binding.map(|(record, lock)| locked(record, lock)).take(MAX_NAMED_LOCKS);
        let Some(first) = refusals.next() else { return Ok(()) };
        Err(ApiError::conflict("ScopeLocked", first.message).about(id).with_details(refusals))
    }

    /// The `replacedIf` paths of a resource's type, if that is stateful. A child is retained but has no paths.
    pub fn stateful(&self, id: &ResourceId) -> Option<&[String]> {
        let declared = self.declared(id)?;
        if declared.stateful != Some(true) {
            return None;
        }
        if id.is_child() {
            return Some(&[]);
        }
        Some(declared.replaced_if.as_deref().unwrap_or_default())
    }

    pub fn has_stateful_types(&self, plane_key: &str) -> bool {
        self.each::<ResourceType>(plane_key).any(|(_, declared)| declared.stateful == Some(true))
    }
}

/// A write of a whole collection, such as AWS's `:put`, may change any resource in it.
fn reaches_below(id: &ResourceId, verb: Verb) -> bool {
    verb == Verb::Delete || (verb == Verb::Put && id.is_collection())
}

pub fn locked(record: &Record, lock: &Lock) -> ErrorDetail {
    let message = format!("The {:?} lock {} forbids this. Delete the lock first.", lock.level, record.id);
    ErrorDetail::new("ScopeLocked", message).about(&record.id)
}

/// The IDs whose removal the caller has confirmed, in lower case.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Confirmed(std::collections::BTreeSet<String>);

impl Confirmed {
    pub fn from_query(query: Query) -> Self {
        let ids = query.all(ALLOW_REMOVAL).filter_map(|id| id.parse::<ResourceId>().ok());
        Self(ids.map(|id| id.key().to_owned()).collect())
    }

    pub fn with(mut self, more: &[ResourceId]) -> Self {
        self.0.extend(more.iter().map(|id| id.key().to_owned()));
        self
    }

    pub fn names(&self, id: &ResourceId) -> bool {
        self.0.contains(id.key())
    }

    /// The part that concerns `id` and what is below it.
    pub fn within(&self, id: &ResourceId) -> Self {
        let following = self.0.range(id.key().to_owned()..).take_while(|key| key.starts_with(id.key()));
        Self(following.filter(|key| is_within(key, id.key())).cloned().collect())
    }
}

/// The refusal for a list of losses, if there are any.
pub fn refuse(losses: Vec<ErrorDetail>) -> Result<(), ApiError> {
    let Some(first) = losses.first() else { return Ok(()) };
    let target = first.target.clone().unwrap_or_default();
    let others = if losses.len() > 1 { format!(", and {} more", losses.len() - 1) } else { String::new() };
    let message =
        format!("{target} is protected: {}{others}. To confirm, add {ALLOW_REMOVAL}={{id}} for each.", first.message);
    Err(ApiError::conflict(PROTECTED, message).about(target).with_details(losses))
}

/// Why a change of a type's declaration needs confirmation, if it does.
pub fn weakening(old: &ResourceType, new: &ResourceType) -> Option<String> {
    if old.stateful != Some(true) {
        return None;
    }
    if new.stateful != Some(true) {
        return Some("it would no longer be stateful".into());
    }
    let kept = new.replaced_if.as_deref().unwrap_or_default();
    let dropped = old.replaced_if.iter().flatten().find(|path| !kept.contains(path))?;
    Some(format!("{dropped} would be taken from replacedIf"))
}
