//! Which subscriptions want an event.

use std::collections::HashMap;
use std::sync::Arc;

use crate::arm::{ResourceId, is_within};
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Webhook;
use crate::server::model::record::{Kind, Record};
use crate::server::store::StoredEvent;

fn scope_of(record: &Record) -> &str {
    let narrowed = record.properties::<Webhook>().and_then(|subscription| subscription.scope.as_ref());
    narrowed.map_or(record.id.scope_key(), ResourceId::key)
}

pub fn wants(catalog: &Catalog, record: &Record, event: &StoredEvent) -> bool {
    let Some(Webhook { resource_types, event_types, .. }) = record.properties() else { return false };
    let is_in_scope = is_within(event.subject.key(), scope_of(record));
    let has_change = event_types.is_empty() || event_types.contains(&event.change);
    let has_type = resource_types.is_empty() || resource_types.cover(&event.resource.resource_type().to_lowercase());
    is_in_scope && has_change && has_type && !catalog.hides(event.subject.key())
}

/// The subscriptions, by the key of the scope that each follows.
#[derive(Default)]
pub struct ByScope(HashMap<String, Vec<Arc<Record>>>);

impl ByScope {
    pub fn of(catalog: &Catalog) -> Self {
        let mut index = Self::default();
        for record in catalog.below(Kind::Webhook, "", "") {
            index.0.entry(scope_of(record).to_owned()).or_default().push(record.clone());
        }
        index
    }

    /// Those whose scope holds this resource.
    pub fn around<'a>(&'a self, id: &'a ResourceId) -> impl Iterator<Item = &'a Arc<Record>> {
        id.lineage().filter_map(|scope| self.0.get(scope)).flatten()
    }
}
