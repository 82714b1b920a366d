//! Removing a record, with the records and jobs that go with it.

use std::sync::Arc;

use super::leftovers::Leftovers;
use super::webhooks::Delivery;
use crate::arm::ResourceId;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::removal::Removal;
use crate::server::model::tracking::Origin;
use crate::server::proxy::staples::StapleCheck;
use crate::server::store::Batch;

pub fn remove(batch: &mut Batch, catalog: &Catalog, origin: &Arc<Origin>, kind: Kind, id: &ResourceId) {
    Delivery::end(catalog, id, batch);
    if kind == Kind::Group {
        Leftovers::schedule(id, batch);
    }
    if kind == Kind::Staple {
        StapleCheck::schedule(id, batch);
    }
    let removal = Removal::of(catalog, kind, id);
    for id in &removal.removed {
        batch.remove_record(catalog, origin, id);
    }
    for record in removal.changed {
        batch.put_record(catalog, origin, record);
    }
}
