//! Delivering the change feed to subscriptions: at least once, and in order.

mod sending;
pub mod targets;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use sending::{may_reach_private_networks, signing_key};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::queue::{Lease, LeasedJob};
use crate::arm::reply::Setback;
use crate::arm::time::{NEVER, backoff};
use crate::arm::{ApiError, ErrorDetail, ResourceId, is_within};
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Webhook;
use crate::server::model::record::{Kind, Record};
use crate::server::store::{Batch, Job, JobState, StoredEvent};

const LOOK_EVERY: Duration = Duration::from_secs(15);
/// After a crash, what was delivered since the last save is delivered again.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The tries that each event gets once the subscription has gone with its group: about ten minutes.
const LAST_ATTEMPTS: u32 = 28;

/// How far one subscription has got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    /// A copy, so that a group's subscription can still tell of the group's end.
    subscription: Record,
    /// Once it has gone with its group: the last number of that group's life.
    #[serde(default)]
    until: Option<i64>,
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

impl Delivery {
    /// The job's name, which a later subscription with the same ID does not share.
    pub fn name(subscription: &Record) -> String {
        match subscription.born {
            0 => subscription.id.key().to_owned(),
            born => format!("{}#{born}", subscription.id.key()),
        }
    }

    /// The jobs of the subscriptions at and below a record.
    pub fn names_at(catalog: &Catalog, id: &ResourceId) -> Vec<String> {
        subscriptions(catalog, id).map(|record| Self::name(record)).collect()
    }

    /// A new subscription gets the changes that are committed after it. A changed one goes on from where it was.
    pub fn start(subscription: &Record, batch: &mut Batch) {
        let name = Self::name(subscription);
        let status = match batch.job::<Self>(&name) {
            Some(job) => Status { stopped: false, ..job.data.status },
            None => Status { cursor: batch.committed, ..Status::default() },
        };
        batch.put_job(&name, &Job::new(batch.at.now, Self { subscription: subscription.clone(), until: None, status }));
    }

    /// Ends the deliveries at and below a record that is removed. Those of a group first deliver what is left.
    pub fn end(catalog: &Catalog, removed: &ResourceId, batch: &mut Batch) {
        for name in Self::names_at(catalog, removed) {
            match batch.job::<Self>(&name) {
                Some(mut job) if Kind::of(removed) == Some(Kind::Group) && !job.data.status.stopped => {
                    job.data.until = Some(batch.committed);
                    batch.put_job(&name, &job);
                }
                _ => batch.remove_job::<Self>(&name),
            }
        }
    }

    fn note(&mut self, error: ErrorDetail) {
        self.status.last_error = Some(error);
        self.status.last_error_time = Some(Timestamp::now());
    }

    fn is_orphaned(&self, catalog: &Catalog) -> bool {
        let current = catalog.record(Kind::Webhook, self.subscription.id.key());
        current.is_none_or(|current| current.born != self.subscription.born)
    }

    fn wants(&self, catalog: &Catalog, event: &StoredEvent) -> Option<&Webhook> {
        let record = &self.subscription;
        let subscription @ Webhook { scope, resource_types, event_types, .. } = record.properties()?;
        let is_in_scope = is_within(event.subject.key(), scope.as_ref().map_or(record.id.scope_key(), ResourceId::key));
        let has_change = event_types.is_empty() || event_types.contains(&event.change);
        let has_type = resource_types.is_empty()
            || resource_types.iter().any(|name| name.eq_ignore_ascii_case(&event.subject.resource_type()));
        let is_wanted = is_in_scope && has_change && has_type && !catalog.hides(event.subject.key());
        (is_wanted && self.is_of_own_group(catalog, event)).then_some(subscription)
    }

    fn is_of_own_group(&self, catalog: &Catalog, event: &StoredEvent) -> bool {
        match self.until {
            Some(until) => event.number <= until,
            // Release 0.1.0 did not note where a group ended.
            None if self.is_orphaned(catalog) => {
                let successor = catalog.record(Kind::Group, self.subscription.id.scope_key());
                successor.is_none_or(|group| !group.was_there_for(event.number, event.time))
            }
            None => true,
        }
    }

    async fn save(&self, lease: &Lease) -> Result<Instant, ApiError> {
        let status = self.status.clone();
        lease.save(move |stored: &mut Self| stored.status = status.clone()).await?;
        Ok(Instant::now())
    }

    /// Ends this run at an event that was not delivered.
    async fn put_off(mut self, lease: &Lease, event: &StoredEvent, setback: Setback) -> Result<(), ApiError> {
        let wait = setback.retry_after.unwrap_or(backoff(self.status.failed_attempts, event.number));
        self.status.failed_attempts = self.status.failed_attempts.saturating_add(1);
        self.status.stopped = setback.error.code == sending::GONE;
        self.note(setback.error);
        let is_hopeless = self.status.stopped || self.status.failed_attempts >= LAST_ATTEMPTS;
        let has_given_up = is_hopeless && self.is_orphaned(&lease.proxy.store.catalog());
        let finish = move |stored: &mut Self| {
            stored.status = self.status.clone();
            if has_given_up { None } else { Some(if stored.status.stopped { NEVER } else { wait }) }
        };
        lease.finish(finish).await
    }
}

impl LeasedJob for Delivery {
    const CAPACITY: usize = 10_000;

    async fn run(mut self, lease: &Lease) -> Result<(), ApiError> {
        let store = &lease.proxy.store;
        let mut saved = Instant::now();
        let mut newest = store.signals.events.subscribe();
        loop {
            let Some(stretch) = store.follow(None, self.status.cursor).await? else {
                self.status.cursor = store.reader().await?.next_valid_cursor(self.status.cursor).await?;
                self.note(ErrorDetail::new("EventsLost", "Some events expired before they could be delivered."));
                saved = self.save(lease).await?;
                continue;
            };
            // The catalog is now as new as these events, so it knows whether the group has gone.
            let is_orphaned = self.is_orphaned(&store.catalog());
            if is_orphaned && self.until.is_none() {
                self.until = store.reader().await?.job::<Self>(&lease.name).await?.and_then(|job| job.data.until);
            }
            let mut has_delivered = false;
            for event in &stretch.events {
                let Some(subscription) = self.wants(&store.catalog(), event) else { continue };
                let allows_private = sending::allows_private(&store.catalog(), &self.subscription, subscription);
                let sent = sending::send(&self.subscription, subscription, allows_private, event).await;
                lease.proxy.metrics.delivery(sent.is_ok());
                if let Err(setback) = sent {
                    return self.put_off(lease, event, setback).await;
                }
                has_delivered = true;
                self.status.cursor = event.number;
                self.status.failed_attempts = 0;
                self.status.last_delivery_time = Some(Timestamp::now());
                if saved.elapsed() >= SAVE_EVERY {
                    saved = self.save(lease).await?;
                }
            }
            self.status.cursor = stretch.end;
            let is_over = match self.until {
                Some(until) => stretch.end >= until,
                None => stretch.is_last && is_orphaned,
            };
            if is_over {
                return lease.finish::<Self>(|_| None).await;
            }
            if has_delivered || (!stretch.events.is_empty() && saved.elapsed() >= SAVE_EVERY) {
                saved = self.save(lease).await?;
            }
            drop(timeout(LOOK_EVERY, newest.wait_for(|newest| *newest > self.status.cursor)).await);
        }
    }
}
