//! The provider's state, and the workers that carry out saved tasks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config::{Config, TypeConfig};
use super::install::Modules;
use super::ledger::{Account, Ledger, Task};
use super::process::tool;
use super::runs::Run;
use crate::arm::{ApiError, ResourceId};

pub struct Terraform {
    pub config: Config,
    /// By the type's name, in lower case.
    pub modules: BTreeMap<String, Modules>,
    pub ledger: Mutex<Ledger>,
    pub workers: Semaphore,
    /// Previews have workers of their own, since their callers are waiting.
    pub previews: Semaphore,
    pub runs: TaskTracker,
    pub stopping: CancellationToken,
}

impl Terraform {
    pub fn type_of(&self, id: &ResourceId) -> Result<(&TypeConfig, &Modules), ApiError> {
        let name = id.route_key().1;
        let declared =
            self.config.types.iter().find_map(|(known, declared)| known.eq_ignore_ascii_case(name).then_some(declared));
        let found = declared.zip(self.modules.get(name)).filter(|_| !id.is_child());
        found.ok_or_else(|| ApiError::bad_request(format!("The provider's config has no type {}.", id.resource_type())))
    }

    pub fn run<'a>(&'a self, account: &'a mut Account, folder: PathBuf) -> Result<Run<'a>, ApiError> {
        let (declared, modules) = self.type_of(&account.resource.id)?;
        Ok(Run { ledger: &self.ledger, declared, modules, tool: tool(&self.config, folder, &self.stopping), account })
    }

    /// Runs a resource's saved task when a worker is free.
    pub fn start(self: &Arc<Self>, id: ResourceId) {
        let provider = self.clone();
        self.runs.spawn(async move {
            let Some(Ok(_worker)) = provider.stopping.run_until_cancelled(provider.workers.acquire()).await else {
                return;
            };
            if let Err(error) = provider.work(&id).await {
                tracing::error!(%id, %error, "the outcome of a run was not saved");
                // After a restart the file will say that it was cut off; until then, clients must not wait for ever.
                if let Some(account) = provider.ledger.lock().await.accounts.get_mut(id.key()) {
                    account.resource.finish(Err(*error.detail));
                    account.task = None;
                }
            }
        });
    }

    async fn work(&self, id: &ResourceId) -> Result<(), ApiError> {
        let mut ledger = self.ledger.lock().await;
        let Some(mut account) = ledger.live(id).cloned().filter(|_| !self.stopping.is_cancelled()) else {
            return Ok(());
        };
        let (Some(task), folder) = (account.task.clone(), ledger.folder_of(id)) else { return Ok(()) };
        account.has_begun = true;
        ledger.save(account.clone()).await?;
        drop(ledger);

        let outcome = self.run(&mut account, folder)?.perform(&task).await;
        tracing::info!(%id, failure = outcome.as_ref().err().map(|error| error.code.as_str()), "a run ended");
        let mut ledger = self.ledger.lock().await;
        if matches!((task, &outcome), (Task::Destroy, Ok(()))) {
            return ledger.remove(id).map_err(ApiError::internal);
        }
        account.resource.finish(outcome);
        ledger.save(Account { task: None, ..account }).await
    }
}
