//! Dropping old events, and values whose time is up.

use tokio::time::sleep;

use crate::arm::time::{MINUTE, Millis, SECOND, duration};
use crate::server::store::Store;

pub async fn prune(store: &Store, retention: Millis) {
    loop {
        sleep(duration((retention / 4).clamp(SECOND, MINUTE))).await;
        while store.advance_horizon(retention).await.unwrap_or(false) {}
        if let Err(error) = store.drop_expired().await {
            tracing::debug!(%error, "old rows stay until the next round");
        }
    }
}
