//! The one leased work queue. Each provider's monitors, and each kind of job, have a lane with its own
//! capacity, so a dead provider or receiver delays no other.
//!
//! Work is found by its due time alone, and a claim only moves that time on. So the takeover of a dead
//! replica's work is the everyday path, and a holder that stalls finds that it holds nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::arm::ApiError;
use crate::arm::time::{Millis, SECOND, duration};
use crate::server::model::catalog::Catalog;
use crate::server::proxy::{Proxy, settling};
use crate::server::store::{self, Batch, Job, JobState, QUEUE_TICK};

const MONITORS_PER_PROVIDER: usize = 64;
const LEASE: Millis = 6 * SECOND;
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Lets work that falls due at nearly the same time share a commit.
const BREATHER: Duration = Duration::from_millis(2);

/// What decides when a provider is next swept.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub sweep_interval: Millis,
    pub started: tokio::time::Instant,
}

type Claimed = Option<BoxFuture<'static, ()>>;

/// How the queue starts one kind of work.
#[derive(Clone, Copy)]
pub struct Lane {
    name: &'static str,
    capacity: usize,
    claim: fn(Arc<Proxy>, Schedule, String) -> BoxFuture<'static, Claimed>,
}

const MONITORS: Lane = Lane {
    name: "",
    capacity: MONITORS_PER_PROVIDER,
    claim: |proxy, _, key| {
        Box::pin(async move {
            let claims = settling::claim(&proxy, &key.parse().ok()?).await.ok()?;
            Some(settling::perform(proxy, claims).boxed())
        })
    },
};

/// A kind of job that runs under a lease. It must be safe to run again from its stored state.
pub trait LeasedJob: JobState + Clone + Sync {
    /// How many one replica runs at once.
    const CAPACITY: usize;

    /// Runs to a call of [`Lease::finish`]. After an error it is run again when the lease ends.
    fn run(self, lease: &Lease) -> impl Future<Output = Result<(), ApiError>> + Send;
}

impl Lane {
    pub fn of<T: LeasedJob>() -> Self {
        Self {
            name: T::LANE,
            capacity: T::CAPACITY,
            claim: |proxy, schedule, key| claim::<T>(proxy, schedule, key).boxed(),
        }
    }

    /// A lane of records that are only kept until they are due.
    pub fn expiring<T: JobState>() -> Self {
        let claim = |proxy: Arc<Proxy>, _, key: String| {
            let expire = async move {
                let name = key[T::LANE.len() + 1..].to_owned();
                let own = name.clone();
                let expire = move |batch: &mut Batch, _: &Catalog| {
                    if batch.job::<T>(&own).is_none_or(|job| job.due <= batch.at.now) {
                        batch.remove_job::<T>(&own);
                    }
                };
                proxy.store.update_job::<T, _>(&name, expire).await.ok().and(None)
            };
            expire.boxed()
        };
        Self { name: T::LANE, capacity: 256, claim }
    }
}

pub async fn run(proxy: Arc<Proxy>, schedule: Schedule, jobs: Vec<Lane>) {
    let mut slots = HashMap::new();
    loop {
        let wait = dispatch(&proxy, schedule, &jobs, &mut slots).await.unwrap_or(QUEUE_TICK);
        sleep(BREATHER).await;
        let woken = timeout(duration(wait).saturating_sub(BREATHER), proxy.store.signals.work_due.notified());
        if proxy.stopping.run_until_cancelled(woken).await.is_none() {
            return;
        }
    }
}

/// Starts what is due, as far as each lane has room. Returns how long until more is.
async fn dispatch(
    proxy: &Arc<Proxy>,
    schedule: Schedule,
    jobs: &[Lane],
    slots: &mut HashMap<String, Arc<Semaphore>>,
) -> Result<Millis, store::Error> {
    let (mut reader, mut wait, mut claims, mut taken) =
        (proxy.store.reader().await?, QUEUE_TICK, Vec::new(), Vec::new());
    for (name, due) in reader.lanes().await? {
        let now = proxy.store.clock.now();
        let due_in = due - now;
        let lane = if name.starts_with('/') { Some(&MONITORS) } else { jobs.iter().find(|lane| lane.name == name) };
        let Some(lane) = lane else { continue };
        let slots = slots.entry(name.clone()).or_insert_with(|| Arc::new(Semaphore::new(lane.capacity)));
        // A full lane wakes the queue when it has room again.
        if slots.available_permits() > 0 {
            wait = wait.min(due_in);
        }
        if due_in <= 0 && slots.available_permits() > 0 {
            for key in reader.due(&name, now, slots.available_permits()).await? {
                let Ok(slot) = slots.clone().try_acquire_owned() else { break };
                claims.push((lane.claim)(proxy.clone(), schedule, key));
                taken.push(slot);
            }
        }
    }
    drop(reader);
    for (work, slot) in join_all(claims).await.into_iter().zip(taken) {
        let Some(work) = work else { continue };
        let store = proxy.store.clone();
        proxy.tasks.spawn(async move {
            work.await;
            if slot.semaphore().available_permits() == 0 {
                store.signals.work_due.notify_one();
            }
        });
    }
    Ok(wait)
}

/// The right to run one job.
pub struct Lease {
    pub proxy: Arc<Proxy>,
    pub schedule: Schedule,
    pub name: String,
    holder: i64,
}

async fn claim<T: LeasedJob>(proxy: Arc<Proxy>, schedule: Schedule, key: String) -> Claimed {
    let name = key[T::LANE.len() + 1..].to_owned();
    let own = name.clone();
    let take = move |batch: &mut Batch, _: &Catalog| {
        let mut job = batch.job::<T>(&own).filter(|job| job.due <= batch.at.now)?;
        (job.holder, job.due) = (batch.at.next(), batch.at.now + LEASE);
        batch.put_job(&own, &job);
        Some(job)
    };
    let Job { holder, data, .. } = proxy.store.update_job::<T, _>(&name, take).await.ok()??;
    let lease = Lease { proxy, schedule, name, holder };
    Some(Box::pin(async move {
        tokio::select! {
            result = data.run(&lease) => if let Err(error) = result {
                tracing::warn!(job = key, code = error.detail.code, "a job was interrupted, and will be resumed");
            },
            () = lease.renew::<T>() => {}
            () = lease.proxy.stopping.cancelled() => drop(lease.finish::<T>(|_| Some(0)).await),
        }
    }))
}

impl Lease {
    /// The job, if this lease still holds it.
    pub fn held<T: JobState>(&self, batch: &Batch) -> Option<Job<T>> {
        batch.job(&self.name).filter(|job| job.holder == self.holder)
    }

    /// Saves progress.
    pub async fn save<T: JobState>(&self, change: impl FnOnce(&mut T) + Send + 'static) -> Result<(), ApiError> {
        self.update(|job: &mut Job<T>, _| {
            change(&mut job.data);
            true
        })
        .await
    }

    /// Makes some other change, if the job is still held.
    pub async fn write<T: JobState>(&self, change: impl FnOnce(&mut Batch) + Send + 'static) -> Result<(), ApiError> {
        self.update(|_: &mut Job<T>, batch| {
            change(batch);
            true
        })
        .await
    }

    /// Ends this run. `change` returns how long until the next, or nothing to remove the job.
    pub async fn finish<T: JobState>(
        &self,
        change: impl FnOnce(&mut T) -> Option<Millis> + Send + 'static,
    ) -> Result<(), ApiError> {
        self.update(|job: &mut Job<T>, batch| {
            let next = change(&mut job.data);
            (job.holder, job.due) = (0, batch.at.now + next.unwrap_or_default());
            next.is_some()
        })
        .await
    }

    async fn update<T: JobState>(
        &self,
        keep: impl FnOnce(&mut Job<T>, &mut Batch) -> bool + Send + 'static,
    ) -> Result<(), ApiError> {
        let (name, holder) = (self.name.clone(), self.holder);
        let update = move |batch: &mut Batch, _: &Catalog| {
            let mut job = batch.job::<T>(&name).filter(|job| job.holder == holder)?;
            if keep(&mut job, batch) {
                batch.put_job(&name, &job)
            } else {
                batch.remove_job::<T>(&name)
            };
            Some(())
        };
        let held = self.proxy.store.update_job::<T, _>(&self.name, update).await?;
        held.ok_or_else(|| ApiError::conflict("LeaseLost", "The job has ended, or another replica has taken it over."))
    }

    /// Returns only when the lease is lost.
    async fn renew<T: JobState>(&self) {
        let extend = |job: &mut Job<T>, batch: &mut Batch| {
            job.due = batch.at.now + LEASE;
            true
        };
        loop {
            sleep(RENEW_EVERY).await;
            if self.update(extend).await.is_err() {
                return;
            }
        }
    }
}
