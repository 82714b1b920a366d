//! Calling `reconcile` for each resource that has changed.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::api::{Action, Api};
use super::lease::Lease;
use super::watcher::{Cache, WatchEvent, Watcher};
use crate::arm::ResourceId;
use crate::arm::time::{backoff, duration};
use crate::sdk::resource::Resource;

/// Runs `reconcile` for each resource at the start, and again whenever it changes.
///
/// It never runs twice at once for one ID. Changes that arrive meanwhile lead to one more call, with the
/// latest state. After an error or a panic it is called again, with back-off. It is not called for a
/// resource that is gone; use [`Api::with_finalizer`] to clean up. To run several processes, give it
/// a [`Lease`].
pub struct Controller<P> {
    api: Api<P>,
    cache: Cache<P>,
    concurrency: usize,
    lease: Option<Lease>,
}

#[derive(Default)]
struct Schedule {
    due: HashMap<ResourceId, Instant>,
    order: BTreeSet<(Instant, String)>,
    /// Those being reconciled, and whether they have changed since that began.
    running: HashMap<ResourceId, bool>,
    failures: HashMap<ResourceId, u32>,
}

impl Schedule {
    fn add(&mut self, id: ResourceId, wait: Duration) {
        if let Some(changed) = self.running.get_mut(&id) {
            *changed = true;
            return;
        }
        let Some(time) = Instant::now().checked_add(wait) else { return };
        let is_due_by_then = self.due.get(&id).is_some_and(|due| *due <= time);
        if is_due_by_then {
            return;
        }
        self.order.insert((time, id.key().to_owned()));
        if let Some(later) = self.due.insert(id.clone(), time) {
            self.order.remove(&(later, id.key().to_owned()));
        }
    }

    fn take(&mut self) -> Option<ResourceId> {
        let (_, key) = self.order.pop_first()?;
        let id = key.parse().ok()?;
        self.due.remove_entry(&id).map(|(id, _)| id)
    }

    fn finish(&mut self, id: ResourceId, outcome: Result<Action, String>) {
        let failures = self.failures.remove(&id).unwrap_or(0);
        let wait = match outcome {
            Ok(Action::Done) => None,
            Ok(Action::RequeueAfter(wait)) => Some(wait),
            Err(error) => {
                tracing::warn!(%id, error, "reconcile failed");
                self.failures.insert(id.clone(), failures + 1);
                Some(duration(backoff(failures, fastrand::i64(..))))
            }
        };
        let has_changed = self.running.remove(&id) == Some(true);
        if has_changed {
            self.add(id, Duration::ZERO);
        } else if let Some(wait) = wait {
            self.add(id, wait);
        }
    }
}

impl<P: DeserializeOwned + Send + Sync + 'static> Controller<P> {
    /// A controller that reconciles up to 16 resources at once.
    pub fn new(api: Api<P>) -> Self {
        Self { api, cache: Cache::empty(), concurrency: 16, lease: None }
    }

    /// Sets how many resources are reconciled at once.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// Makes it work only while this process holds the lease. Each time it gets it, it reconciles every resource.
    pub fn lease(self, lease: Lease) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// The resources that it knows.
    pub fn cache(&self) -> Cache<P> {
        self.cache.clone()
    }

    /// Runs until the future is dropped, which also stops the calls in progress.
    /// Join several to run them in one process.
    pub async fn run<F, E: Display>(self, reconcile: impl Fn(Arc<Resource<P>>) -> F)
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        // So that the future is `Send` even if `reconcile` is not `Sync`.
        let reconcile = parking_lot::Mutex::new(reconcile);
        let work = || self.work(|resource| reconcile.lock()(resource));
        match &self.lease {
            Some(lease) => lease.hold(work).await,
            None => work().await,
        }
    }

    async fn work<F, E: Display>(&self, reconcile: impl Fn(Arc<Resource<P>>) -> F)
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let cache = self.cache();
        let (changes, mut changed) = mpsc::channel(256);
        let mut watching = JoinSet::new();
        watching.spawn(watch(Watcher::refilling(self.api.clone(), self.cache()), changes));
        let mut schedule = Schedule::default();
        let mut calls = JoinSet::new();
        let mut ids = HashMap::new();
        loop {
            let has_room = calls.len() < self.concurrency;
            let next_due = schedule.order.first().map(|(time, _)| *time);
            tokio::select! {
                Some(id) = changed.recv() => schedule.add(id, Duration::ZERO),
                Some(joined) = calls.join_next_with_id() => {
                    let (task, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.to_string())));
                    if let Some(id) = ids.remove(&task) {
                        schedule.finish(id, outcome);
                    }
                }
                () = until(next_due), if has_room && next_due.is_some() => {
                    let Some(id) = schedule.take() else { continue };
                    let Some(resource) = cache.get(&id) else {
                        schedule.failures.remove(&id);
                        continue;
                    };
                    schedule.running.insert(id.clone(), false);
                    let call = reconcile(resource);
                    let task = calls.spawn(async move { call.await.map_err(|error| format!("{error:#}")) });
                    ids.insert(task.id(), id);
                }
                else => return,
            }
        }
    }
}

/// Ends at once if the time has come, where a timer would wait for its next tick.
async fn until(time: Option<Instant>) {
    if let Some(time) = time
        && time > Instant::now()
    {
        sleep_until(time).await;
    }
}

async fn watch<P: DeserializeOwned>(mut watcher: Watcher<P>, changes: mpsc::Sender<ResourceId>) {
    loop {
        match watcher.next().await {
            Ok(WatchEvent::Added(resource) | WatchEvent::Updated(resource)) => {
                let _ = changes.send(resource.id.clone()).await;
            }
            Ok(WatchEvent::Deleted(_) | WatchEvent::Synced) => {}
            Err(error) => tracing::warn!(%error, "the watch failed, and will be tried again"),
        }
    }
}
