//! Group commit: whatever is asked for while one transaction runs goes into the next, together.

use std::sync::{Arc, Weak};

use tokio::sync::{mpsc, oneshot};

use super::connection::PATIENCE;
use super::{Batch, Error, JobState, Needs, Store};
use crate::arm::ResourceId;
use crate::server::model::catalog::Catalog;
use crate::server::model::tracking::Entry;

const MAX_BATCH: usize = 512;

pub(super) enum Need {
    Entry(ResourceId),
    Job(String),
    Object(String),
    Nothing,
}

/// A change, with its result type hidden.
pub(super) trait Command: Send {
    fn run(&mut self, batch: &mut Batch, catalog: &Catalog);
    fn finish(self: Box<Self>, committed: Result<(), Error>);
}

struct Waiting<F, R> {
    work: Option<F>,
    result: Option<R>,
    caller: oneshot::Sender<Result<R, Error>>,
}

impl<F: FnOnce(&mut Batch, &Catalog) -> R + Send, R: Send> Command for Waiting<F, R> {
    fn run(&mut self, batch: &mut Batch, catalog: &Catalog) {
        self.result = self.work.take().filter(|_| !self.caller.is_closed()).map(|work| work(batch, catalog));
    }

    fn finish(self: Box<Self>, committed: Result<(), Error>) {
        let Self { result, caller, .. } = *self;
        if let Some(result) = committed.map(|()| result).transpose() {
            let _ = caller.send(result);
        }
    }
}

pub(super) type Request = (Need, Box<dyn Command>);

/// Each of these runs `work` inside a transaction, and returns once that is durable. After an error
/// the change may or may not have been committed.
impl Store {
    pub async fn update<R: Send + 'static>(
        &self,
        id: &ResourceId,
        work: impl FnOnce(&mut Entry, &mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let own = id.clone();
        let work = move |batch: &mut Batch, catalog: &Catalog| {
            batch.with_entry(&own, catalog, |entry, batch| work(entry, batch, catalog))
        };
        self.submit(Need::Entry(id.clone()), work).await
    }

    pub async fn update_job<T: JobState, R: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        self.submit(Need::Job(T::key(name)), work).await
    }

    pub async fn update_object<R: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        self.submit(Need::Object(key.to_owned()), work).await
    }

    async fn submit<R: Send + 'static>(
        &self,
        need: Need,
        work: impl FnOnce(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let (caller, result) = oneshot::channel();
        self.requests.send((need, Box::new(Waiting { work: Some(work), result: None, caller }))).map_err(Error::new)?;
        tokio::time::timeout(PATIENCE, result).await?.map_err(Error::new)?
    }

    async fn commit_together(
        &self,
        requests: &mut Vec<Request>,
        more: &mut mpsc::UnboundedReceiver<Request>,
    ) -> Result<(), Error> {
        let mut transaction = self.begin().await?;
        requests.extend(std::iter::from_fn(|| more.try_recv().ok()).take(MAX_BATCH - requests.len()));
        let mut needs = Needs::default();
        for (need, _) in requests.iter_mut() {
            match std::mem::replace(need, Need::Nothing) {
                Need::Entry(id) => needs.entries.push(id),
                Need::Job(key) => needs.jobs.push(key),
                Need::Object(key) => needs.objects.push(key),
                Need::Nothing => {}
            }
        }
        transaction.load(needs).await?;
        for (_, command) in requests.iter_mut() {
            command.run(&mut transaction.batch, &self.catalog());
        }
        transaction.commit().await
    }
}

pub(super) async fn run(store: Weak<Store>, mut incoming: mpsc::UnboundedReceiver<Request>) {
    let mut requests = Vec::new();
    while incoming.recv_many(&mut requests, MAX_BATCH).await > 0 {
        let Some(store): Option<Arc<Store>> = store.upgrade() else { return };
        let committed = store.commit_together(&mut requests, &mut incoming).await;
        if let Err(error) = &committed {
            tracing::warn!(%error, changes = requests.len(), "a commit failed");
        }
        requests.drain(..).for_each(|(_, command)| command.finish(committed.clone()));
    }
}
