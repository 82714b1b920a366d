//! The sweep of one staple. It also finishes a stapling or unstapling that a crash cut short.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::queue::{Lease, LeasedJob};
use crate::arm::time::{DAY, Millis, NEVER, SECOND};
use crate::arm::{ApiError, ResourceId};
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::proxy::staples;
use crate::server::store::{Batch, Job, JobState};

/// The request that changed the staple goes first, so that the event names its caller.
const HEAD_START: Millis = 5 * SECOND;

/// Named by the staple's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct StapleCheck {
    follows_change: bool,
}

impl JobState for StapleCheck {
    const LANE: &'static str = "staple";
}

impl StapleCheck {
    pub fn schedule(staple: &ResourceId, batch: &mut Batch) {
        batch.put_job(staple.key(), &Job::new(batch.at.now + HEAD_START, Self { follows_change: true }));
    }
}

impl LeasedJob for StapleCheck {
    const CAPACITY: usize = 16;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let store = &lease.proxy.store;
        let interval = lease.schedule.sweep_interval;
        store.refresh().await?;
        let id = store.catalog().record(Kind::Staple, &lease.name).map(|record| record.id.clone());
        let exists = id.is_some();
        let origin = Arc::new(Origin { principal: "ucp:sweep".into(), ..Origin::default() });
        match id {
            None => staples::drop_if_unstapled(store, &lease.name.parse()?, origin).await?,
            Some(id) if self.follows_change || interval != NEVER => {
                staples::reconcile(store, &id, &origin).await?;
            }
            Some(_) => {}
        }
        // At least daily, so that a new interval takes effect.
        let again = move |check: &mut Self| {
            check.follows_change = false;
            exists.then_some(interval.min(DAY))
        };
        lease.finish(again).await
    }
}
