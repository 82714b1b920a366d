//! One run of a delivery: from its cursor to the end of the feed, or to the first event that is not taken.

use jiff::Timestamp;
use tokio::time::Instant;

use super::{Delivery, SAVE_EVERY, Status, interest, sending};
use crate::arm::reply::Setback;
use crate::arm::time::{NEVER, backoff};
use crate::arm::{ApiError, ErrorDetail};
use crate::server::jobs::queue::Lease;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
use crate::server::store::StoredEvent;

/// The tries that each event gets once the subscription has gone with its group: about ten minutes.
const LAST_ATTEMPTS: u32 = 28;
/// They are held for as long as the receiver takes.
const EVENTS_AT_ONCE: usize = 64;

pub struct Run<'a> {
    pub lease: &'a Lease,
    pub record: Record,
    pub until: Option<i64>,
    pub status: Status,
}

impl Run<'_> {
    pub async fn deliver(mut self) -> Result<(), ApiError> {
        let lease = self.lease;
        let store = &lease.proxy.store;
        let group = self.record.id.group_key().and_then(|_| self.record.id.parent());
        let mut saved = Instant::now();
        loop {
            let Some(stretch) = store.events(group.as_ref(), self.status.cursor, EVENTS_AT_ONCE).await? else {
                self.status.cursor = store.reader().await?.next_valid_cursor(self.status.cursor).await?;
                self.note(ErrorDetail::new("EventsLost", "Some events expired before they could be delivered."));
                saved = self.save().await?;
                continue;
            };
            // The catalog is now as new as these events, so it knows whether the group has gone.
            let is_orphaned = self.is_orphaned(&store.catalog());
            if is_orphaned && self.until.is_none() {
                self.until = store.reader().await?.job::<Delivery>(&lease.name).await?.and_then(|job| job.data.until);
            }
            for event in &stretch.events {
                if let Err(setback) = self.offer(event).await {
                    return self.put_off(event, setback).await;
                }
                self.status.cursor = event.number;
                if saved.elapsed() >= SAVE_EVERY {
                    saved = self.save().await?;
                }
            }
            self.status.cursor = stretch.end;
            let is_over = match self.until {
                Some(until) => stretch.end >= until,
                None => stretch.is_last && is_orphaned,
            };
            if is_over {
                return lease.finish::<Delivery>(|_| None).await;
            }
            if stretch.is_last {
                return self.fall_asleep().await;
            }
        }
    }

    /// Sends the event, if it is wanted.
    async fn offer(&mut self, event: &StoredEvent) -> Result<(), Setback> {
        let proxy = &self.lease.proxy;
        let Some(subscription) = self.record.properties() else { return Ok(()) };
        if !self.wants(&proxy.store.catalog(), event) {
            return Ok(());
        }
        let allows_private = sending::allows_private(&proxy.store.catalog(), &self.record, subscription);
        let sent = sending::send(&self.record, subscription, allows_private, event).await;
        proxy.metrics.delivery(sent.is_ok());
        sent?;
        self.status.failed_attempts = 0;
        self.status.last_delivery_time = Some(Timestamp::now());
        Ok(())
    }

    fn note(&mut self, error: ErrorDetail) {
        self.status.last_error = Some(error);
        self.status.last_error_time = Some(Timestamp::now());
    }

    fn is_orphaned(&self, catalog: &Catalog) -> bool {
        let current = catalog.record(Kind::Webhook, self.record.id.key());
        current.is_none_or(|current| current.born != self.record.born)
    }

    fn wants(&self, catalog: &Catalog, event: &StoredEvent) -> bool {
        interest::wants(catalog, &self.record, event) && self.is_of_own_group(catalog, event)
    }

    fn is_of_own_group(&self, catalog: &Catalog, event: &StoredEvent) -> bool {
        match self.until {
            Some(until) => event.number <= until,
            // Release 0.1.0 did not note where a group ended.
            None if self.is_orphaned(catalog) => {
                let successor = catalog.record(Kind::Group, self.record.id.scope_key());
                successor.is_none_or(|group| !group.was_there_for(event.number, event.time))
            }
            None => true,
        }
    }

    async fn save(&self) -> Result<Instant, ApiError> {
        let status = self.status.clone();
        self.lease.save(move |stored: &mut Delivery| stored.status = status.clone()).await?;
        Ok(Instant::now())
    }

    /// Ends this run at the end of the feed. Another follows at once if there has been news meanwhile.
    async fn fall_asleep(self) -> Result<(), ApiError> {
        let status = self.status;
        let finish = move |stored: &mut Delivery| {
            stored.status = status.clone();
            stored.is_asleep = stored.wanted <= status.cursor && stored.until.is_none();
            Some(if stored.is_asleep { NEVER } else { 0 })
        };
        self.lease.finish(finish).await
    }

    /// Ends this run at an event that was not delivered.
    async fn put_off(mut self, event: &StoredEvent, setback: Setback) -> Result<(), ApiError> {
        let wait = setback.retry_after.unwrap_or(backoff(self.status.failed_attempts, event.number));
        self.status.failed_attempts = self.status.failed_attempts.saturating_add(1);
        self.status.stopped = setback.error.code == sending::GONE;
        self.note(setback.error);
        let is_hopeless = self.status.stopped || self.status.failed_attempts >= LAST_ATTEMPTS;
        let has_given_up = is_hopeless && self.is_orphaned(&self.lease.proxy.store.catalog());
        let status = self.status;
        let finish = move |stored: &mut Delivery| {
            stored.status = status.clone();
            if has_given_up { None } else { Some(if status.stopped { NEVER } else { wait }) }
        };
        self.lease.finish(finish).await
    }
}
