//! Ending the syncs of a provider that has been deleted.

use futures_util::TryStreamExt;

use super::Sweep;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::jobs::queue::Lease;
use crate::server::jobs::reports::{Report, ReportKind};
use crate::server::store::{Batch, Job, KeyRange, Needs};

pub fn cancel(mut report: Report, batch: &mut Batch) {
    report.end(Some(ErrorDetail::new("OperationCanceled", "The provider was deleted.")), batch);
}

/// The first run of a new provider's job. That job may have taken the place of an earlier provider's,
/// whose requests are now known only by their reports.
pub async fn cancel_earlier(lease: &Lease) -> Result<(), ApiError> {
    let proxy = &lease.proxy;
    let provider: ResourceId = lease.name.parse()?;
    let mut open = Vec::new();
    let mut reports = proxy.store.expiring::<Report>(KeyRange::below(provider.plane_key()));
    while let Some(report) = reports.try_next().await? {
        let is_own = report.activity == ReportKind::Sweep && report.subject.key() == provider.key();
        if is_own && report.status.end_time.is_none() {
            open.push(report);
        }
    }

    let interval = lease.schedule.sweep_interval;
    let end = move |Job { data: mut sweep, .. }: Job<Sweep>, batch: &mut Batch, _: &_| {
        for report in &open {
            let is_waiting = sweep.requests.iter().any(|request| request.report.status.name == report.status.name);
            if !is_waiting {
                cancel(report.clone(), batch);
            }
        }
        sweep.is_new = false;
        sweep.save(&provider, interval, batch);
    };
    lease.commit(Needs::default(), end).await
}
