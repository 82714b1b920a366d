//! Turns at the database's reader connections. Reads are brief, so one that is over its share waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Party;
use super::ledger::READS;
use crate::arm::ApiError;
use crate::server::store::READERS;
use crate::server::telemetry::Metrics;

const PATIENCE: Duration = Duration::from_secs(10);

/// Each party has a queue of its own, so that its backlog stands in front of nobody else.
pub struct Reads {
    queues: Mutex<HashMap<Party, Arc<Semaphore>>>,
    metrics: Arc<Metrics>,
}

impl Reads {
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        Self { queues: Mutex::default(), metrics: metrics.clone() }
    }

    pub async fn turn(&self, party: Party) -> Result<OwnedSemaphorePermit, ApiError> {
        match timeout(PATIENCE, self.queue(party).acquire_owned()).await {
            Ok(Ok(turn)) => Ok(turn),
            _ => Err(READS.refuse(&self.metrics)),
        }
    }

    fn queue(&self, party: Party) -> Arc<Semaphore> {
        let mut queues = self.queues.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        }
        queues.entry(party).or_insert_with(|| Arc::new(Semaphore::new(READERS - 1))).clone()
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
