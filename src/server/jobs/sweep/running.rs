//! One run of a provider's sweep job: when it begins, and how its outcome is stored.

use std::sync::Arc;
use std::time::Duration;

use super::pass::{Findings, Pass};
use super::{Options, Sweep, abandoned, adoption, checking, children};
use crate::arm::time::{MINUTE, millis};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::jobs::queue::{Lease, LeasedJob};
use crate::server::jobs::reports::{Report, ReportKind};
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::store::{Batch, Job, Needs};

const CHECK_PROVIDER_EVERY: Duration = Duration::from_millis(200);

fn registration(lease: &Lease) -> Option<ResourceId> {
    lease.proxy.store.catalog().record(Kind::Provider, &lease.name).map(|record| record.id.clone())
}

async fn until_deleted(lease: &Lease) {
    while registration(lease).is_some() {
        tokio::time::sleep(CHECK_PROVIDER_EVERY).await;
    }
}

fn scheduled_origin() -> Origin {
    Origin { principal: "ucp:sweep".into(), correlation: uuid::Uuid::new_v4().to_string(), ..Origin::default() }
}

/// Returns why the sweep fell short, if it did. It ends as soon as its provider is deleted.
async fn sweep(
    lease: &Lease,
    origin: &Arc<Origin>,
    options: Options,
    findings: &mut Findings,
) -> Result<Option<ErrorDetail>, ApiError> {
    let proxy = &lease.proxy;
    let Some(route) = proxy.store.catalog().route_to(&lease.name) else { return Ok(None) };
    let Some(provider) = registration(lease) else { return Ok(None) };
    let pass = Pass { proxy, provider: &provider, route: &route, origin, options };
    let all_steps = async {
        adoption::read_listings(&pass, findings).await?;
        children::read_listings(&pass, findings).await?;
        checking::check_rows(&pass, findings).await
    };
    tokio::select! {
        outcome = all_steps => outcome,
        () = until_deleted(lease) => Ok(None),
    }
}

impl LeasedJob for Sweep {
    const CAPACITY: usize = 8;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        if self.is_new {
            return abandoned::cancel_earlier(lease).await;
        }
        let request = self.requests.first();
        // Providers may be starting too, and a half-started one answers 404.
        let warm_up = lease.schedule.sweep_interval.min(5 * MINUTE) - millis(lease.schedule.started.elapsed());
        if request.is_none() && warm_up > 0 {
            let next_run = move |sweep: &mut Self| Some(if sweep.requests.is_empty() { warm_up } else { 0 });
            return lease.finish(next_run).await;
        }
        let origin = match request {
            Some(request) => request.origin.clone(),
            None => Arc::new(scheduled_origin()),
        };
        let options = request.map(|request| request.options).unwrap_or_default();
        let mut findings = Findings::default();
        let outcome = sweep(lease, &origin, options, &mut findings).await;

        let id: ResourceId = lease.name.parse()?;
        let needs = Needs::around(&id).fresh();
        let was_requested = request.is_some();
        let interval = lease.schedule.sweep_interval;
        let findings = serde_json::json!(findings);
        let end = move |Job { data: mut sweep, .. }: Job<Self>, batch: &mut Batch, catalog: &Catalog| {
            let Some(provider) = catalog.record(Kind::Provider, id.key()) else {
                for request in sweep.requests {
                    abandoned::cancel(request.report, batch);
                }
                batch.remove_job::<Self>(id.key());
                return Ok(());
            };
            let error = outcome.clone()?;
            let mut report = if was_requested && !sweep.requests.is_empty() {
                sweep.requests.remove(0).report
            } else {
                Report::begin(ReportKind::Sweep, &provider.id, (&origin.principal, ""), batch)
            };
            report.status.properties = Some(findings.clone());
            report.end(error, batch);
            sweep.last = Some(report.status);
            sweep.save(&id, interval, batch);
            Ok(())
        };
        lease.commit(needs, end).await?
    }
}
