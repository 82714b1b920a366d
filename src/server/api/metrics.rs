//! The gauges that take a look at the database.

use crate::arm::time::SECOND;
use crate::server::jobs::reports::Report;
use crate::server::model::tracking::Phase;
use crate::server::store::{self, KeyRange, Store};
use crate::server::telemetry::Metrics;
use futures_util::TryStreamExt;

pub async fn measure(store: &Store, metrics: &Metrics) -> Result<(), store::Error> {
    let now = store.clock.now();
    let mut open = 0;
    let mut failed = 0;
    let mut oldest = now;

    let mut resources = store.pending(KeyRange::below(""));
    while let Some(pending) = resources.try_next().await? {
        for operation in &pending.operations {
            if operation.phase == Phase::Failed {
                failed += 1;
            } else {
                open += 1;
                oldest = oldest.min(operation.started);
            }
        }
    }

    let mut reports = store.expiring::<Report>(KeyRange::below(""));
    while let Some(Report { status, .. }) = reports.try_next().await? {
        if status.end_time.is_none() {
            let started = status.start_time.unwrap_or_default().as_millisecond() + store.clock.skew();
            open += 1;
            oldest = oldest.min(started);
        } else if status.status == "Failed" {
            failed += 1;
        }
    }

    metrics.open_operations.set(open);
    metrics.failed_operations.set(failed);
    metrics.oldest_operation_age.set((now - oldest) / SECOND);
    Ok(())
}
