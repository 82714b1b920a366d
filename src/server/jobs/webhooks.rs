//! Delivering the change feed to subscriptions: at least once, and in order.
//!
//! A delivery that has caught up sleeps. One dispatcher reads the feed for all, and wakes those that want an event.

mod delivering;
mod dispatcher;
mod interest;
mod sending;
pub mod targets;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use sending::{may_reach_private_networks, signing_key};
use serde::{Deserialize, Serialize};

use super::queue::{Lease, LeasedJob};
use crate::arm::time::{Millis, NEVER};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
use crate::server::store::{Batch, Job, JobState};

/// After a crash, what was done since the last save is done again.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// How far one subscription, or the dispatcher, has got.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// A copy, so that a group's subscription can still tell of the group's end. The dispatcher has none.
    subscription: Option<Record>,
    /// Once it has gone with its group: the last number of that group's life.
    #[serde(default)]
    until: Option<i64>,
    /// It wants nothing between its own cursor and the dispatcher's, so its own may grow old.
    #[serde(default)]
    is_asleep: bool,
    /// The last event that the dispatcher has told it of. It may not sleep before it has got there.
    #[serde(default)]
    wanted: i64,
    /// It has seen to it that there is a dispatcher, which stays for as long as there are subscriptions.
    #[serde(default)]
    has_dispatcher: bool,
    pub status: Status,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    cursor: i64,
    failed_attempts: u32,
    last_delivery_time: Option<Timestamp>,
    last_error_time: Option<Timestamp>,
    last_error: Option<ErrorDetail>,
    /// The receiver has asked for no more.
    #[serde(default)]
    stopped: bool,
}

impl JobState for Delivery {
    const LANE: &'static str = "delivery";
}

fn subscriptions<'a>(catalog: &'a Catalog, id: &ResourceId) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
    catalog.record(Kind::Webhook, id.key()).into_iter().chain(catalog.below(Kind::Webhook, id.key(), ""))
}

/// Whether the webhooks in this scope, when it is removed, first deliver what is left.
fn delivers_to_the_end(id: &ResourceId) -> bool {
    matches!(Kind::of(id), Some(Kind::Subscription | Kind::Group))
}

impl Delivery {
    /// The job's name, which a later subscription with the same ID does not share.
    pub fn name(subscription: &Record) -> String {
        match subscription.born {
            0 => subscription.id.key().to_owned(),
            born => format!("{}#{born}", subscription.id.key()),
        }
    }

    /// The jobs that a change of the subscriptions at and below a record needs.
    pub fn names_at(catalog: &Catalog, id: &ResourceId) -> Vec<String> {
        let mut names: Vec<_> = subscriptions(catalog, id).map(|record| Self::name(record)).collect();
        if !names.is_empty() && delivers_to_the_end(id) {
            names.push(dispatcher::NAME.to_owned());
        }
        names
    }

    /// A new subscription gets the changes that are committed after it. A changed one goes on from where it was.
    pub fn start(subscription: &Record, batch: &mut Batch) {
        let name = Self::name(subscription);
        let mut delivery = batch.job::<Self>(&name).map_or_else(|| Self::after(batch.committed), |job| job.data);
        delivery.subscription = Some(subscription.clone());
        delivery.until = None;
        delivery.status.stopped = false;
        let due = if delivery.is_asleep { NEVER } else { batch.at.now };
        batch.put_job(&name, &Job::new(due, delivery));
    }

    /// Ends the deliveries at and below a record that is removed.
    pub fn end(catalog: &Catalog, removed: &ResourceId, batch: &mut Batch) {
        let dispatched = batch.job::<Self>(dispatcher::NAME).map_or(0, |job| job.data.status.cursor);
        for subscription in subscriptions(catalog, removed) {
            let name = Self::name(subscription);
            match batch.job::<Self>(&name) {
                Some(mut job) if delivers_to_the_end(removed) && !job.data.status.stopped => {
                    job.data.until = Some(batch.committed);
                    job.data.status.failed_attempts = 0;
                    // The dispatcher knows of it no longer.
                    wake(&mut job, dispatched, batch.at.now);
                    batch.put_job(&name, &job);
                }
                _ => batch.remove_job::<Self>(&name),
            }
        }
    }

    fn after(cursor: i64) -> Self {
        Self { status: Status { cursor, ..Status::default() }, ..Self::default() }
    }
}

/// Has a sleeping delivery go on after `skipped`, up to which it wanted nothing.
fn wake(job: &mut Job<Delivery>, skipped: i64, now: Millis) {
    if job.data.is_asleep {
        job.data.is_asleep = false;
        job.data.status.cursor = job.data.status.cursor.max(skipped);
        job.due = now;
    }
}

impl LeasedJob for Delivery {
    const CAPACITY: usize = 10_000;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let Some(record) = self.subscription else { return dispatcher::run(lease, self.status.cursor).await };
        if !self.has_dispatcher {
            dispatcher::ensure(lease).await?;
        }
        delivering::Run { lease, record, until: self.until, status: self.status }.deliver().await
    }
}
