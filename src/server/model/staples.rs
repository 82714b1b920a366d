//! Staples, which put resources of forwarded planes into groups.
//!
//! Such a resource is tracked under the ID of its staple. So its row lies in the group's range of keys, and lists,
//! feeds, rights and cascades take it as they take any other. Only its item, and calls to its plane, have its own ID.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::Caller;
use super::catalog::Catalog;
use super::record::Record;
use crate::arm::{ResourceId, is_within};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Staple {
    pub resource_id: ResourceId,
    /// For the calls that `ucp` makes by itself.
    pub api_version: String,
    #[serde(default)]
    pub delete_with_group: bool,
    /// Whether the group's locks and quotas hold for the resource. The server sets it if the staple's maker may delete
    /// the resource, so that a mere reader cannot get in the way of its owners.
    #[serde(default)]
    pub binds: bool,
}

/// The records of staples, by the key of their resource.
#[derive(Default)]
pub struct Stapled(BTreeMap<String, Arc<Record>>);

impl Stapled {
    pub fn add(&mut self, record: &Arc<Record>) {
        if let Some(staple) = record.properties::<Staple>() {
            self.0.insert(staple.resource_id.key().to_owned(), record.clone());
        }
    }

    pub fn remove(&mut self, record: &Record) {
        let Some(staple) = record.properties::<Staple>() else { return };
        // A replica that catches up may hear of the resource's next staple first.
        if self.of(&staple.resource_id) == Some(&record.id) {
            self.0.remove(staple.resource_id.key());
        }
    }

    /// The ID of a resource's staple.
    pub fn of(&self, resource: &ResourceId) -> Option<&ResourceId> {
        self.0.get(resource.key()).map(|record| &record.id)
    }

    /// The staples of a resource, and of those that it is a child of.
    pub fn at_or_above(&self, id: &ResourceId) -> impl Iterator<Item = &Record> {
        id.lineage().filter_map(|key| self.0.get(key)).map(|record| &**record)
    }

    /// The staples of what lies below a scope, a collection or a resource.
    pub fn below(&self, id: &ResourceId) -> impl Iterator<Item = &Record> {
        let following = self.0.range(format!("{}/", id.key())..);
        following.take_while(|(key, _)| is_within(key, id.key())).map(|(_, record)| &**record)
    }
}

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
}
