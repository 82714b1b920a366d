//! The sweep of one staple. It also finishes a stapling or unstapling that a crash cut short, and looks more often
//! while something above the resource is being deleted.

use std::sync::Arc;

use super::queue::{Lease, LeasedJob};
use crate::arm::ApiError;
use crate::arm::time::{DAY, NEVER, SECOND};
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::proxy::staples::{self, StapleCheck};

impl LeasedJob for StapleCheck {
    const CAPACITY: usize = 16;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let store = &lease.proxy.store;
        let interval = lease.schedule.sweep_interval;
        store.refresh().await?;
        let id = store.catalog().record(Kind::Staple, &lease.name).map(|record| record.id.clone());
        let exists = id.is_some();
        let origin = Arc::new(Origin { principal: "ucp:sweep".into(), ..Origin::default() });
        let mut is_listed = false;
        match id {
            None => staples::drop_if_unstapled(store, &lease.name.parse()?, origin).await?,
            Some(id) if self.follows_change || interval != NEVER => {
                staples::reconcile(store, &id, &origin).await?;
                is_listed = !store.reader().await?.listed(&[id]).await?.is_empty();
            }
            Some(_) => {}
        }
        // At least daily, so that a new interval takes effect.
        let usual_wait = interval.min(DAY);
        let now = store.clock.now();
        let again = move |check: &mut Self| {
            let shorter_wait = check.deleted_since.map(|since| SECOND.max((now - since) / 4));
            let shorter_wait = shorter_wait.filter(|wait| is_listed && *wait < usual_wait);
            check.follows_change = shorter_wait.is_some();
            check.deleted_since = shorter_wait.and(check.deleted_since);
            exists.then_some(shorter_wait.unwrap_or(usual_wait))
        };
        lease.finish(again).await
    }
}
