//! The provider's state, and the workers that carry out saved tasks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config::{Config, TypeConfig};
use super::ledger::{Account, Ledger, Task};
use super::module::Modules;
use super::process::Tool;
use super::runs::Run;
use super::workers::{Worker, Workers};
use crate::arm::{ApiError, ResourceId};

const WORKERS: usize = 16;

pub struct Terraform {
    pub config: Config,
    /// By the type's name, in lower case.
    pub modules: BTreeMap<String, Modules>,
    pub ledger: Mutex<Ledger>,
    workers: Workers,
    /// Previews have workers of their own, since their callers are waiting.
    previews: Workers,
    pub runs: TaskTracker,
    pub stopping: CancellationToken,
}

impl Terraform {
    pub fn new(
        config: Config,
        modules: BTreeMap<String, Modules>,
        ledger: Ledger,
        stopping: CancellationToken,
    ) -> Self {
        let workers = config.workers.map_or(WORKERS, |workers| workers.get().into());
        Self {
            config,
            modules,
            ledger: Mutex::new(ledger),
            workers: Workers::new(workers),
            previews: Workers::new(workers),
            runs: TaskTracker::new(),
            stopping,
        }
    }

    pub fn type_of(&self, id: &ResourceId) -> Result<(&TypeConfig, &Modules), ApiError> {
        let (_, name) = id.route_key();
        if !id.is_child()
            && let Some(declared) = self.config.type_of(id)
            && let Some(modules) = self.modules.get(name)
        {
            return Ok((declared, modules));
        }
        Err(ApiError::bad_request(format!("The provider's config has no type {}.", id.resource_type())))
    }

    /// A run that works in `folder`. Its time limit starts now.
    pub fn new_run<'a>(&'a self, account: &'a mut Account, folder: PathBuf) -> Result<Run<'a>, ApiError> {
        let (declared, modules) = self.type_of(&account.resource.id)?;
        let tool = Tool::new(&self.config, folder, &self.stopping);
        Ok(Run { ledger: &self.ledger, declared, modules, tool, account, planned_secrets: Vec::new() })
    }

    /// A worker and a folder for a run whose caller is waiting.
    pub async fn take_scratch(&self, id: &ResourceId) -> Result<(Worker<'_>, TempDir), ApiError> {
        let worker = self.previews.take(id).await.map_err(ApiError::internal)?;
        let folder = tempfile::tempdir_in(self.config.previews_folder()).map_err(ApiError::internal)?;
        Ok((worker, folder))
    }

    /// Runs a resource's saved task when a worker is free.
    pub fn start(self: &Arc<Self>, id: ResourceId) {
        let provider = self.clone();
        self.runs.spawn(async move { provider.perform_in_turn(&id).await });
    }

    async fn perform_in_turn(&self, id: &ResourceId) {
        let turn = self.stopping.run_until_cancelled(self.workers.take(id)).await;
        let Some(Ok(_worker)) = turn else { return };
        let Err(error) = self.perform_task(id).await else { return };
        tracing::error!(%id, %error, "the outcome of a run was not saved");
        // After a restart the file will say that it was cut off; until then, clients must not wait for ever.
        if let Some(account) = self.ledger.lock().await.accounts.get_mut(id.key()) {
            account.resource.finish(Err(*error.detail));
            account.task = None;
        }
    }

    async fn perform_task(&self, id: &ResourceId) -> Result<(), ApiError> {
        let mut ledger = self.ledger.lock().await;
        if self.stopping.is_cancelled() {
            return Ok(());
        }
        let Some(mut account) = ledger.live(id).cloned() else { return Ok(()) };
        let Some(task) = account.task.clone() else { return Ok(()) };
        let folder = ledger.folder_of(id);
        account.has_begun = true;
        ledger.save(account.clone()).await?;
        drop(ledger);

        let outcome = self.new_run(&mut account, folder)?.perform(&task).await;
        let failure = outcome.as_ref().err().map(|error| error.code.as_str());
        tracing::info!(%id, failure, "a run ended");
        let mut ledger = self.ledger.lock().await;
        let is_destroyed = matches!(task, Task::Destroy) && outcome.is_ok();
        if is_destroyed {
            return ledger.remove(id).map_err(ApiError::internal);
        }
        account.resource.finish(outcome);
        ledger.save(Account { task: None, ..account }).await
    }
}
