//! Staples, which put resources of forwarded planes into groups.
//!
//! Such a resource is tracked under the ID of its staple. So its row lies in the group's range of keys, and lists,
//! feeds, rights and cascades take it as they take any other. Only its item, and calls to its plane, have its own ID.

use super::access::Caller;
use super::catalog::Catalog;
use super::properties::Staple;
use super::record::Record;
use crate::arm::{ResourceId, is_within};

impl Catalog {
    /// The ID of a resource's staple, unless the caller may not know of it.
    pub fn visible_staple(&self, caller: &Caller, resource: &ResourceId) -> Option<&ResourceId> {
        self.stapled.of(resource).filter(|staple| caller.may(self, staple, "read"))
    }

    /// Whether what is tracked under `id` must obey its group: all but the resource of a staple that does not bind.
    pub fn is_bound_by_group(&self, id: &ResourceId) -> bool {
        self.get::<Staple>(id.key()).is_none_or(|staple| staple.binds)
    }

    /// The ID by which a provider knows what is tracked under `id`.
    pub fn resource_behind<'a>(&'a self, id: &'a ResourceId) -> &'a ResourceId {
        self.get::<Staple>(id.key()).map_or(id, |staple| &staple.resource_id)
    }

    /// Whether `id` is that of a staple whose resource outlives the group.
    pub fn is_spared_staple(&self, id: &ResourceId) -> bool {
        let is_staple = id.route_key() == ("system.resources", "staples");
        is_staple && self.get::<Staple>(id.key()).is_none_or(|staple| !staple.delete_with_group)
    }

    /// The staples in a group whose resources are deleted with it.
    pub fn staples_to_delete(&self, group: &ResourceId) -> Vec<ResourceId> {
        let staples = self.each::<Staple>(group.key()).filter(|(_, staple)| staple.delete_with_group);
        staples.map(|(record, _)| record.id.clone()).collect()
    }

    /// The other staples, of any group, whose resources are children of those.
    pub fn staples_deleted_with_parents(&self, group: &ResourceId) -> Vec<&Record> {
        let doomed = self.each::<Staple>(group.key()).filter(|(_, staple)| staple.delete_with_group);
        let mut below: Vec<_> = doomed.flat_map(|(_, staple)| self.stapled.below(&staple.resource_id)).collect();
        below.retain(|staple| self.is_spared_staple(&staple.id) || !is_within(staple.id.key(), group.key()));
        below.sort_by_key(|staple| staple.id.key());
        below.dedup_by_key(|staple| &staple.id);
        below
    }
}
