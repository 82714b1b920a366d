//! Dropping the stacks of a deleted group, a few at a time. Nobody sees them meanwhile.

use serde::{Deserialize, Serialize};

use super::queue::{Lease, LeasedJob};
use crate::arm::{ApiError, ResourceId};
use crate::server::model::documents;
use crate::server::model::record::Kind;
use crate::server::store::{Batch, Job, JobState, KeyRange};

/// Named by the group's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leftovers {}

impl JobState for Leftovers {
    const LANE: &'static str = "leftovers";
}

impl Leftovers {
    pub fn schedule(group: &ResourceId, batch: &mut Batch) {
        batch.put_job(group.key(), &Job::new(batch.at.now, Self {}));
    }
}

impl LeasedJob for Leftovers {
    const CAPACITY: usize = 2;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let store = &lease.proxy.store;
        let last_version = {
            let catalog = store.catalog();
            catalog.record(Kind::Group, &lease.name).map_or(catalog.version, |successor| successor.born)
        };
        for key in [documents::object_key(&lease.name), documents::revisions_key(&lease.name)] {
            store.drop_objects(&KeyRange::below(&key), last_version).await?;
        }
        lease.finish::<Self>(|_| None).await
    }
}
