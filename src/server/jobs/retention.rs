//! Dropping old events, values whose time is up, and the queue's dead rows.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::arm::time::{MINUTE, Millis, SECOND, duration};
use crate::server::store::Store;

const BETWEEN_VACUUMS: Duration = Duration::from_millis(500);
/// A long transaction, such as a backup's, keeps dead rows, and each vacuum then reads them all in vain.
const REST_PER_VACUUM: u32 = 20;

pub async fn prune(store: &Store, retention: Millis) {
    loop {
        sleep(duration((retention / 4).clamp(SECOND, MINUTE))).await;
        while store.advance_horizon(retention).await.unwrap_or(false) {}
        if let Err(error) = store.drop_expired().await {
            tracing::debug!(%error, "old rows stay until the next round");
        }
    }
}

pub async fn vacuum(store: &Store) {
    while store.leaves_dead_rows() {
        store.signals.commits.notified().await;
        let began = Instant::now();
        if let Err(error) = store.vacuum_queue().await {
            tracing::debug!(%error, "dead rows stay until the next round");
        }
        sleep(BETWEEN_VACUUMS.max(began.elapsed() * REST_PER_VACUUM)).await;
    }
}
