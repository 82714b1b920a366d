//! Turns at the database's reader connections. Reads are brief, so one that is over its share waits.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Party;
use super::ledger::READS;
use crate::arm::ApiError;
use crate::sdk::per_key::PerKey;
use crate::server::store::READERS;
use crate::server::telemetry::Metrics;

const PATIENCE: Duration = Duration::from_secs(10);

/// Each party has a queue of its own, so that its backlog stands in front of nobody else.
pub struct Reads {
    queues: PerKey<Party, Semaphore>,
    metrics: Arc<Metrics>,
}

impl Reads {
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        Self { queues: PerKey::default(), metrics: metrics.clone() }
    }

    pub async fn turn(&self, party: Party) -> Result<OwnedSemaphorePermit, ApiError> {
        let queue = self.queues.get_or_make(&party, || Semaphore::new(READERS - 1));
        match timeout(PATIENCE, queue.acquire_owned()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(READS.refuse(&self.metrics)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_backlog_leaves_a_reader_for_a_bystander() {
        let reads = Reads::new(&Arc::default());
        let turn = |name| reads.turn(Party::named(name)).now_or_never();
        let held: Vec<_> = (0..50).filter_map(|_| turn("greedy")).collect();
        assert_eq!(held.len(), READERS - 1);
        assert!(matches!(turn("bystander"), Some(Ok(_))));
        drop(held);
        assert!(matches!(turn("greedy"), Some(Ok(_))));
    }
}
