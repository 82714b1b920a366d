//! Any Terraform module as a resource type: a provider on the kit that runs OpenTofu or Terraform.

mod api;
mod config;
mod engine;
mod inputs;
mod install;
mod ledger;
mod module;
mod principals;
mod process;
mod runs;
mod syntax;
mod workspace;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use config::Config;
use engine::Terraform;
use install::install;
use ledger::{Account, Ledger};
use process::cut_off;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::arm::ResourceId;
use crate::sdk::client::Client;
use crate::sdk::kit::Service;
use crate::sdk::manifest::Manifest;
use crate::sdk::{crypto, files};

const WORKERS: usize = 16;

/// A running Terraform provider.
pub struct TerraformProvider {
    provider: Arc<Terraform>,
    address: String,
    _serving: AbortOnDropHandle<()>,
    _lock: std::fs::File,
}

impl TerraformProvider {
    /// Installs what the modules in a config file need, registers their types through `client`, and begins to serve.
    pub async fn start(config_file: &Path, client: &Client) -> anyhow::Result<Self> {
        let mut config = Config::load(config_file)?;
        files::create_private_folder(&config.data_dir)?;
        let lock = std::fs::File::create(config.data_dir.join("lock"))?;
        lock.try_lock().with_context(|| format!("another provider is using {}", config.data_dir.display()))?;
        let _ = std::fs::remove_dir_all(config.data_dir.join("previews"));
        files::create_private_folder(&config.data_dir.join("previews"))?;
        let mut ledger = Ledger::open(config.data_dir.join("resources"))?;
        let waiting = recover(&mut ledger).await?;

        let (stopping, mut modules) = (CancellationToken::new(), BTreeMap::new());
        for name in config.types.keys().cloned().collect::<Vec<_>>() {
            modules.insert(
                name.to_lowercase(),
                install(&mut config, &name, &stopping).await.with_context(|| format!("types.{name}"))?,
            );
        }
        let listener = tokio::net::TcpListener::bind(&config.listen)
            .await
            .with_context(|| format!("listening on {}", config.listen))?;
        let local = listener.local_addr()?;
        ensure!(
            local.ip().is_loopback() || config.address.is_some(),
            "beyond loopback, set `address` to the URL by which ucp reaches this provider"
        );
        let (address, token) =
            (config.address.clone().unwrap_or(format!("http://{local}")), token(&config.data_dir.join("token"))?);
        let manifest = Manifest { token: Some(token.clone()), ..config.manifest().at(&address) };

        let workers = config.workers.map_or(WORKERS, |workers| workers.get().into());
        let (ledger, previews, workers, runs) =
            (Mutex::new(ledger), Semaphore::new(workers), Semaphore::new(workers), TaskTracker::new());
        let provider = Arc::new(Terraform { config, modules, ledger, workers, previews, runs, stopping });
        let serving = AbortOnDropHandle::new(tokio::spawn(
            Service::<Arc<Terraform>>::new(provider.clone(), &token).serve(listener),
        ));
        client.register(&manifest, &[]).await.context("registering with ucp")?;
        waiting.into_iter().for_each(|id| provider.start(id));
        Ok(Self { provider, address, _serving: serving, _lock: lock })
    }

    /// Where it is registered.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Interrupts the runs under way, and waits until each has saved its state. Those not begun wait for the next start.
    pub async fn stop(self) {
        self.provider.stopping.cancel();
        self.provider.runs.close();
        self.provider.runs.wait().await;
    }
}

/// Kept across restarts, so that calls made before the new registration has spread are not refused.
fn token(path: &Path) -> anyhow::Result<String> {
    if !path.exists() {
        files::write_private(path, crypto::new_token())?;
    }
    Ok(std::fs::read_to_string(path)?)
}

/// Ends the runs that were cut off, and returns the resources whose runs had not begun.
async fn recover(ledger: &mut Ledger) -> anyhow::Result<Vec<ResourceId>> {
    let open = ledger.accounts.values().filter(|account| account.task.is_some()).cloned();
    let (begun, waiting): (Vec<_>, Vec<_>) = open.partition(|account| account.has_begun);
    let folders: Vec<_> = begun.iter().map(|account| ledger.folder_of(&account.resource.id)).collect();
    futures_util::future::join_all(folders.iter().map(|folder| process::stop_leftover(folder))).await;
    for mut account in begun {
        account.resource.finish(Err(cut_off("the provider was restarted")));
        ledger.save(Account { task: None, ..account }).await?;
    }
    Ok(waiting.into_iter().map(|account| account.resource.id).collect())
}
