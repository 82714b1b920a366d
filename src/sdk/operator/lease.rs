//! Letting one of several processes work at a time.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::arm::{ApiError, ResourceId};
use crate::sdk::client::{Client, Error};

const DEFAULT_SECONDS: u16 = 15;

/// The right to work, which `ucp` gives to one process at a time.
///
/// A holder that cannot renew it stops after two thirds of its length, before another can get it. As with any lease, a
/// process that was frozen may go on for a moment when it wakes.
#[derive(Clone)]
pub struct Lease {
    client: Client,
    id: ResourceId,
    seconds: u16,
}

/// One bid for a lease, and the time for which it is then held.
#[derive(Clone)]
struct Term {
    lease: Lease,
    holder: String,
}

/// Gives the lease up when it is dropped, if the runtime lives long enough. Otherwise the lease runs out.
struct Release(Term);

impl Lease {
    /// The lease `name` of a plane or group. It lasts 15 seconds.
    pub fn new(client: &Client, scope: &ResourceId, name: &str) -> Result<Self, ApiError> {
        let id = scope.resource("System.Resources/leases", name)?;
        Ok(Self { client: client.clone(), id, seconds: DEFAULT_SECONDS })
    }

    /// Sets for how long the others wait after its holder has died: from 1 to 600.
    pub fn seconds(self, seconds: u16) -> Self {
        Self { seconds: seconds.max(1), ..self }
    }

    /// Waits for the lease, and runs `work` while it is held. If it is lost, the work is dropped, and begun afresh
    /// when the lease is won again. Returns what the work returns.
    pub async fn hold<F: Future>(&self, mut work: impl FnMut() -> F) -> F::Output {
        loop {
            // A new holder for each term, so that a late release cannot end the next.
            let term = Release(Term { lease: self.clone(), holder: format!("{:x}", fastrand::u128(..)) });
            let won = term.0.win().await;
            tracing::info!(lease = %self.id, "this process holds the lease");
            tokio::select! {
                biased;
                () = term.0.keep(won) => tracing::warn!(lease = %self.id, "the lease is lost, and the work stops"),
                outcome = work() => return outcome,
            }
        }
    }

    fn length(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

impl Term {
    /// Returns when the request that worked was sent.
    async fn win(&self) -> Instant {
        loop {
            let sent = Instant::now();
            match timeout(self.lease.length() / 3, self.ask(self.lease.seconds)).await {
                Ok(Ok(())) => return sent,
                Ok(Err(error)) if is_held(&error) => {}
                Ok(Err(error)) => tracing::warn!(%error, "asking for the lease failed, and will be tried again"),
                Err(_) => tracing::warn!("asking for the lease timed out, and will be tried again"),
            }
            sleep(self.pause()).await;
        }
    }

    /// Returns only when the lease is lost, or may soon be.
    async fn keep(&self, mut renewed: Instant) {
        while let Ok(Some(sent)) = timeout_at(renewed + self.lease.length() * 2 / 3, self.renew()).await {
            renewed = sent;
        }
    }

    /// Returns when the request that worked was sent, or nothing if another holds the lease.
    async fn renew(&self) -> Option<Instant> {
        loop {
            sleep(self.pause()).await;
            let sent = Instant::now();
            match timeout(self.lease.length() / 3, self.ask(self.lease.seconds)).await {
                Ok(Ok(())) => return Some(sent),
                Ok(Err(error)) if is_held(&error) => return None,
                _ => {}
            }
        }
    }

    fn pause(&self) -> Duration {
        self.lease.length() / 8
    }

    async fn ask(&self, seconds: u16) -> Result<(), Error> {
        let target = format!("{}/hold", self.lease.id.url_path());
        let body = json!({"holder": self.holder, "seconds": seconds});
        self.lease.client.send(Method::POST, &target, Some(&body)).await.map(drop)
    }
}

fn is_held(error: &Error) -> bool {
    error.detail().is_some_and(|detail| detail.code == "LeaseHeld")
}

impl Drop for Release {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let term = self.0.clone();
        runtime.spawn(async move { term.ask(0).await });
    }
}
