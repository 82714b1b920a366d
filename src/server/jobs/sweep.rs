//! The sweep finds what changed behind the proxy's back.
//!
//! It first reads the provider's listings, those of declared children too, and adopts what has no row.
//! Then it GETs each row that no listing confirmed, without storing anything, to learn how much would be removed.
//! Every change is made by the ordinary requery, so a sweep cannot undo a write that runs beside it.

mod abandoned;
mod adoption;
mod checking;
mod children;
mod pass;
mod running;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reports::{Report, ReportKind};
use crate::arm::time::Millis;
use crate::arm::{ApiError, OperationStatus, ResourceId};
use crate::sdk::summary::Health;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::store::{Batch, Job, JobState, Needs, Store};

/// One provider's sweeps, and how it has been doing. Named by the provider's key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub health: Health,
    pub last: Option<OperationStatus>,
    requests: Vec<Request>,
    /// Whether the syncs of an earlier provider of this name have yet to be ended.
    #[serde(default)]
    is_new: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    report: Report,
    origin: Arc<Origin>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Believe any number of 404s.
    pub force: bool,
    /// Create the groups that unknown resources are in.
    pub create_groups: bool,
}

impl JobState for Sweep {
    const LANE: &'static str = "sweep";
}

impl Sweep {
    pub fn schedule(provider: &ResourceId, batch: &mut Batch) {
        batch.put_job(provider.key(), &Job::new(batch.at.now, Self { is_new: true, ..Self::default() }));
    }

    /// Asks for a sweep now, unless one like it is waiting. Returns the operation's name.
    pub async fn enqueue(
        store: &Store,
        provider: &ResourceId,
        caller: Arc<Caller>,
        origin: Arc<Origin>,
        options: Options,
    ) -> Result<String, ApiError> {
        let id = provider.clone();
        let needs = Needs::around(provider).job::<Self>(provider.key()).on_behalf_of(caller.identity());
        let enqueue = move |batch: &mut Batch, catalog: &Catalog| {
            let id = &catalog.record(Kind::Provider, id.key()).ok_or_else(|| ApiError::not_found(&id))?.id;
            let mut job = batch.job::<Self>(id.key()).unwrap_or(Job::new(0, Self::default()));
            let is_alike =
                |waiting: &&Request| waiting.options == options && waiting.report.identity == caller.identity();
            // The first may have begun before whatever this caller wants found.
            if let Some(waiting) = job.data.requests.iter().skip(1).find(is_alike) {
                return Ok(waiting.report.status.name.clone());
            }
            let report = Report::begin(ReportKind::Sweep, id, (&caller.name, caller.identity()), batch);
            let name = report.status.name.clone();
            job.data.requests.push(Request { report, origin: origin.clone(), options });
            if job.holder == 0 {
                job.due = batch.at.now;
            }
            batch.put_job(id.key(), &job);
            Ok(name)
        };
        store.change(needs, enqueue).await?
    }

    /// Ends a run: the next is due at once if a request is waiting.
    fn save(self, provider: &ResourceId, interval: Millis, batch: &mut Batch) {
        let wait = if self.requests.is_empty() { interval } else { 0 };
        batch.put_job(provider.key(), &Job::new(batch.at.now + wait, self));
    }
}
