//! The right to run one job, which lasts for as long as it is renewed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::arm::ApiError;
use crate::arm::time::{Millis, SECOND};
use crate::server::model::catalog::Catalog;
use crate::server::proxy::Proxy;
use crate::server::store::{Batch, Job, JobState, Needs};

const LEASE: Millis = 6 * SECOND;
const RENEW_EVERY: Duration = Duration::from_secs(2);

/// What decides when a provider is next swept.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub sweep_interval: Millis,
    pub started: Instant,
}

/// A kind of job that runs under a lease. It must be safe to run again from its stored state.
pub trait LeasedJob: JobState + Clone + Sync {
    /// How many one replica runs at once.
    const CAPACITY: usize;

    /// Runs to a call of [`Lease::finish`]. After an error it is run again when the lease ends.
    fn run(self, lease: &Lease) -> impl Future<Output = Result<(), ApiError>> + Send;
}

pub struct Lease {
    pub proxy: Arc<Proxy>,
    pub schedule: Schedule,
    pub name: String,
    holder: i64,
}

pub(super) async fn claim<T: LeasedJob>(
    proxy: Arc<Proxy>,
    schedule: Schedule,
    key: String,
) -> Option<BoxFuture<'static, ()>> {
    let name = key.strip_prefix(&T::key(""))?.to_owned();
    let own = name.clone();
    let take = move |batch: &mut Batch, _: &Catalog| {
        let Some(mut job) = batch.job::<T>(&own) else {
            // One that is unreadable would be due for ever.
            batch.remove_job::<T>(&own);
            return None;
        };
        if job.due > batch.at.now {
            return None;
        }
        job.holder = batch.at.next();
        job.due = batch.at.now + LEASE;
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
    /// Commits whatever `decide` does, if this lease still holds the job.
    pub async fn commit<T: JobState, R: Send + 'static>(
        &self,
        needs: Needs,
        mut decide: impl FnMut(Job<T>, &mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, ApiError> {
        let name = self.name.clone();
        let holder = self.holder;
        let if_held = move |batch: &mut Batch, catalog: &Catalog| {
            let job = batch.job::<T>(&name).filter(|job| job.holder == holder)?;
            Some(decide(job, batch, catalog))
        };
        let held = self.proxy.store.change(needs.job::<T>(&self.name).on_behalf_of(T::LANE), if_held).await?;
        held.ok_or_else(|| ApiError::conflict("LeaseLost", "The job has ended, or another replica has taken it over."))
    }

    /// Saves progress, and renews the lease.
    pub async fn save<T: JobState>(&self, mut change: impl FnMut(&mut T) + Send + 'static) -> Result<(), ApiError> {
        let name = self.name.clone();
        let save = move |mut job: Job<T>, batch: &mut Batch, _: &Catalog| {
            change(&mut job.data);
            job.due = batch.at.now + LEASE;
            batch.put_job(&name, &job);
        };
        self.commit(Needs::default(), save).await
    }

    /// Ends this run. `change` returns how long until the next, or nothing to remove the job.
    pub async fn finish<T: JobState>(
        &self,
        mut change: impl FnMut(&mut T) -> Option<Millis> + Send + 'static,
    ) -> Result<(), ApiError> {
        let name = self.name.clone();
        let finish = move |mut job: Job<T>, batch: &mut Batch, _: &Catalog| match change(&mut job.data) {
            Some(wait) => batch.put_job(&name, &Job::new(batch.at.now + wait, job.data)),
            None => batch.remove_job::<T>(&name),
        };
        self.commit(Needs::default(), finish).await
    }

    /// Returns when a renewal fails.
    async fn renew<T: JobState>(&self) {
        loop {
            sleep(RENEW_EVERY).await;
            if self.save::<T>(|_| ()).await.is_err() {
                return;
            }
        }
    }
}
