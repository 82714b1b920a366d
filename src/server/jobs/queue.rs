//! The one leased work queue. Each provider's monitors, and each kind of job, have a lane with its own
//! capacity, so a dead provider or receiver delays no other.
//!
//! Work is found by its due time alone, and a claim only moves that time on. So the takeover of a dead
//! replica's work is the everyday path, and a holder that stalls finds that it holds nothing.

mod lease;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

pub use self::lease::{Lease, LeasedJob, Schedule};
use crate::arm::time::{Millis, duration};
use crate::server::proxy::{Proxy, settling};
use crate::server::store::{self, QUEUE_TICK};

const MONITORS_PER_PROVIDER: usize = 64;
/// Lets work that falls due at nearly the same time share a commit.
const BREATHER: Duration = Duration::from_millis(2);

/// The work itself, unless another replica has claimed it first.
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

impl Lane {
    pub fn of<T: LeasedJob>() -> Self {
        Self {
            name: T::LANE,
            capacity: T::CAPACITY,
            claim: |proxy, schedule, key| lease::claim::<T>(proxy, schedule, key).boxed(),
        }
    }
}

struct Queue {
    proxy: Arc<Proxy>,
    schedule: Schedule,
    jobs: Vec<Lane>,
    /// What is free of each lane's capacity, by its name.
    slots: HashMap<String, Arc<Semaphore>>,
}

pub async fn run(proxy: Arc<Proxy>, schedule: Schedule, jobs: Vec<Lane>) {
    let mut queue = Queue { proxy: proxy.clone(), schedule, jobs, slots: HashMap::new() };
    loop {
        let wait = queue.dispatch().await.unwrap_or(QUEUE_TICK);
        sleep(BREATHER).await;
        let woken = timeout(duration(wait).saturating_sub(BREATHER), proxy.store.signals.work_due.notified());
        if proxy.stopping.run_until_cancelled(woken).await.is_none() {
            return;
        }
    }
}

impl Queue {
    /// Starts what is due, as far as each lane has room. Returns how long until more is.
    async fn dispatch(&mut self) -> Result<Millis, store::Error> {
        let store = &self.proxy.store;
        let mut reader = store.reader().await?;
        let mut wait = QUEUE_TICK;
        let mut claims = Vec::new();
        let mut taken_slots = Vec::new();
        for (name, due) in reader.lanes().await? {
            let is_of_provider = name.starts_with('/');
            let lane = if is_of_provider { Some(&MONITORS) } else { self.jobs.iter().find(|lane| lane.name == name) };
            let Some(lane) = lane else { continue };
            let slots = self.slots.entry(name.clone()).or_insert_with(|| Arc::new(Semaphore::new(lane.capacity)));
            // A full lane wakes the queue when it has room again.
            if slots.available_permits() == 0 {
                continue;
            }
            let now = store.clock.now();
            wait = wait.min(due - now);
            if due > now {
                continue;
            }
            for key in reader.due(&name, now, slots.available_permits()).await? {
                let Ok(slot) = slots.clone().try_acquire_owned() else { break };
                claims.push((lane.claim)(self.proxy.clone(), self.schedule, key));
                taken_slots.push(slot);
            }
        }
        drop(reader);
        let claimed = join_all(claims).await;
        for (work, slot) in claimed.into_iter().zip(taken_slots) {
            if let Some(work) = work {
                self.start(work, slot);
            }
        }
        Ok(wait)
    }

    fn start(&self, work: BoxFuture<'static, ()>, slot: OwnedSemaphorePermit) {
        let store = self.proxy.store.clone();
        self.proxy.tasks.spawn(async move {
            work.await;
            if slot.semaphore().available_permits() == 0 {
                store.signals.work_due.notify_one();
            }
        });
    }
}
