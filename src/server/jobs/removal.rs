//! Removing a record, with the records and jobs that go with it.

use super::leftovers::Leftovers;
use super::staples::StapleCheck;
use super::webhooks::Delivery;
use crate::arm::ResourceId;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::removal::Removal;
use crate::server::store::Batch;

pub fn remove(batch: &mut Batch, catalog: &Catalog, kind: Kind, id: &ResourceId) {
    Delivery::end(catalog, id, batch);
    if kind == Kind::Group {
        Leftovers::schedule(id, batch);
    }
    if kind == Kind::Staple {
        StapleCheck::schedule(id, batch);
    }
    let removal = Removal::of(catalog, kind, id);
    for id in &removal.removed {
        batch.remove_record(id);
    }
    for record in removal.changed {
        batch.put_record(record);
    }
}
