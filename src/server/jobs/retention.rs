//! Dropping the events that are older than the history keeps.

use crate::arm::time::{MINUTE, Millis, SECOND, duration};
use crate::server::store::Store;
use tokio::time::sleep;

pub async fn prune(store: &Store, retention: Millis) {
    loop {
        sleep(duration((retention / 4).clamp(SECOND, MINUTE))).await;
        while store.prune(retention).await.unwrap_or(false) {}
    }
}
