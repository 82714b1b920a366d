//! All that runs in the background. Each job rereads what is stored, and is safe to run again.

mod brake;
mod children;
pub mod deletion;
pub mod housekeeping;
mod leftovers;
pub mod queue;
pub mod removal;
pub mod reports;
mod retention;
mod staples;
pub mod sweep;
pub mod webhooks;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use self::queue::Lane;
use crate::server::model::tracking::ChildCheck;
use crate::server::proxy::staples::StapleCheck;

/// Every kind of job that the queue runs.
pub fn lanes() -> Vec<Lane> {
    vec![
        Lane::of::<deletion::Deletion>(),
        Lane::of::<sweep::Sweep>(),
        Lane::of::<StapleCheck>(),
        Lane::of::<webhooks::Delivery>(),
        Lane::of::<ChildCheck>(),
        Lane::of::<leftovers::Leftovers>(),
    ]
}

/// Runs a background loop, and starts it again if it panics.
pub async fn supervise<F: Future<Output = ()>>(name: &'static str, start: impl Fn() -> F) {
    while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
        tracing::error!(name, "a background task panicked, and is started again");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
