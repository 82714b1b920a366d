//! Who runs next. Each team queues by itself, so that its backlog stands in front of nobody else.

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::arm::ResourceId;
use crate::sdk::per_key::PerKey;

pub struct Workers {
    count: usize,
    free: Semaphore,
    /// A team has no more runs at work, or waiting for `free`, than there are workers.
    by_team: PerKey<String, Semaphore>,
}

pub struct Worker<'a> {
    _place: SemaphorePermit<'a>,
    _teams_place: OwnedSemaphorePermit,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        Self { count, free: Semaphore::new(count), by_team: PerKey::default() }
    }

    /// Waits for a worker for this resource.
    pub async fn take(&self, id: &ResourceId) -> Result<Worker<'_>, AcquireError> {
        let queue = self.by_team.get_or_make(id.team_key(), || Semaphore::new(self.count));
        let teams_place = queue.acquire_owned().await?;
        Ok(Worker { _place: self.free.acquire().await?, _teams_place: teams_place })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_bystander_passes_another_teams_backlog() {
        let id = |group| format!("/planes/radius/local/resourcegroups/{group}/providers/A.B/c/d").parse().unwrap();
        let (busy, quiet): (ResourceId, ResourceId) = (id("busy"), id("quiet"));
        let workers = Workers::new(1);
        let running = workers.take(&busy).await;
        let mut waiting = [&busy, &busy, &quiet].map(|id| Box::pin(workers.take(id)));
        assert!(waiting.iter_mut().all(|run| run.now_or_never().is_none()));
        drop(running);
        assert_eq!(waiting.each_mut().map(|run| run.now_or_never().is_some()), [false, false, true]);
    }
}
