//! Finding the staple of a resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::properties::Staple;
use super::record::Record;
use crate::arm::{ResourceId, is_within};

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
