//! The one job that reads every event, and wakes the deliveries that want it. It exists only while subscriptions do.
//!
//! It saves its cursor only after the wake-ups before it are committed, and a repeated wake-up does no harm.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::interest::{ByScope, wants};
use super::{Delivery, SAVE_EVERY, wake};
use crate::arm::ApiError;
use crate::server::jobs::queue::Lease;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::store::{Batch, Job, JobState, Needs, Store, StoredEvent};

/// The names of deliveries begin with a slash.
pub const NAME: &str = "dispatcher";
/// Lets the events of many commits share one round.
const BREATHER: Duration = Duration::from_millis(20);
const WAKE_AT_ONCE: usize = 256;

/// What one delivery has to read: the events after one number, and at least up to another.
#[derive(Clone, Copy)]
struct News {
    after: i64,
    last: i64,
}

/// Sees to it that every event from now on is dispatched, for the delivery that holds this lease.
pub async fn ensure(lease: &Lease) -> Result<(), ApiError> {
    let name = lease.name.clone();
    let ensure = move |mut job: Job<Delivery>, batch: &mut Batch, _: &Catalog| {
        let dispatcher = batch.job(NAME).unwrap_or_else(|| Job::new(batch.at.now, Delivery::after(batch.committed)));
        // Writing it even unchanged keeps it from retiring on the word of an older catalog.
        batch.put_job(NAME, &dispatcher);
        job.data.has_dispatcher = true;
        batch.put_job(&name, &job);
    };
    lease.commit(Needs::default().job::<Delivery>(NAME), ensure).await
}

pub async fn run(lease: &Lease, cursor: i64) -> Result<(), ApiError> {
    let store = &*lease.proxy.store;
    let mut dispatcher = Dispatcher { store, cursor, subscriptions: ByScope::default(), indexed: None };
    let mut newest = store.signals.events.subscribe();
    let mut saved_cursor = cursor;
    let mut saved_at = Instant::now();
    loop {
        let is_needed = store.catalog().has_any(Kind::Webhook);
        if !is_needed && lease.commit(Needs::default(), retire).await? {
            return Ok(());
        }
        let has_caught_up = dispatcher.dispatch().await?;
        let cursor = dispatcher.cursor;
        if cursor != saved_cursor && saved_at.elapsed() >= SAVE_EVERY {
            lease.save(move |stored: &mut Delivery| stored.status.cursor = cursor).await?;
            saved_cursor = cursor;
            saved_at = Instant::now();
        }
        if has_caught_up {
            sleep(BREATHER).await;
            drop(timeout(SAVE_EVERY, newest.wait_for(|newest| *newest > cursor)).await);
        }
    }
}

/// Removes the job, unless there is a subscription after all. Returns whether it did.
fn retire(_: Job<Delivery>, batch: &mut Batch, catalog: &Catalog) -> bool {
    let is_needless = !catalog.has_any(Kind::Webhook);
    if is_needless {
        batch.remove_job::<Delivery>(NAME);
    }
    is_needless
}

struct Dispatcher<'a> {
    store: &'a Store,
    cursor: i64,
    subscriptions: ByScope,
    /// The last change of a record that `subscriptions` is known to show.
    indexed: Option<i64>,
}

impl Dispatcher<'_> {
    /// Deals with the next stretch of the feed. Returns whether that was the last.
    async fn dispatch(&mut self) -> Result<bool, ApiError> {
        let Some(stretch) = self.store.follow(None, self.cursor).await? else {
            self.skip_lost_events().await?;
            return Ok(false);
        };
        if !stretch.events.is_empty() {
            self.update_index().await?;
            self.tell(self.news_in(&stretch.events)).await?;
        }
        self.cursor = stretch.end;
        Ok(stretch.is_last || stretch.events.is_empty())
    }

    async fn update_index(&mut self) -> Result<(), ApiError> {
        let counters = self.store.reader().await?.counters().await?;
        if self.indexed != Some(counters.records) {
            self.store.catch_up_with(counters).await?;
            self.subscriptions = ByScope::of(&self.store.catalog());
            self.indexed = Some(counters.records);
        }
        Ok(())
    }

    /// By the name of the delivery.
    fn news_in(&self, events: &[Arc<StoredEvent>]) -> HashMap<String, News> {
        let catalog = self.store.catalog();
        let mut all = HashMap::new();
        for event in events {
            let first = News { after: event.number - 1, last: event.number };
            for record in self.subscriptions.around(&event.subject) {
                if wants(&catalog, record, event) {
                    all.entry(Delivery::name(record)).or_insert(first).last = event.number;
                }
            }
        }
        all
    }

    /// Nobody knows who wanted them, so every delivery is woken to find the loss and report it.
    async fn skip_lost_events(&mut self) -> Result<(), ApiError> {
        let next = self.store.reader().await?.next_valid_cursor(self.cursor).await?;
        self.store.refresh().await?;
        let news = News { after: self.cursor, last: next };
        let names: Vec<_> = self.store.catalog().below(Kind::Webhook, "", "").map(|it| Delivery::name(it)).collect();
        self.tell(names.into_iter().map(|name| (name, news)).collect()).await?;
        self.cursor = next;
        Ok(())
    }

    /// Each is a change of its own, so that a delivery that is busy on another replica holds up no other.
    async fn tell(&self, all: HashMap<String, News>) -> Result<(), ApiError> {
        let told = stream::iter(all).map(|(name, news)| tell_one(self.store, name, news));
        told.buffer_unordered(WAKE_AT_ONCE).try_collect().await
    }
}

async fn tell_one(store: &Store, name: String, news: News) -> Result<(), ApiError> {
    let needs = Needs::default().job::<Delivery>(&name).on_behalf_of(Delivery::LANE);
    let tell = move |batch: &mut Batch, _: &Catalog| {
        let Some(mut job) = batch.job::<Delivery>(&name) else { return };
        // One that waits for its next try will then read the feed to its end anyway.
        let is_waiting = job.holder == 0 && !job.data.is_asleep;
        if is_waiting || job.data.status.cursor >= news.last {
            return;
        }
        job.data.wanted = job.data.wanted.max(news.last);
        wake(&mut job, news.after, batch.at.now);
        batch.put_job(&name, &job);
    };
    Ok(store.change(needs, tell).await?)
}
