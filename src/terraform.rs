//! Any Terraform module as a resource type: a provider on the kit that runs OpenTofu or Terraform.

mod api;
mod config;
mod copying;
mod declarations;
mod engine;
mod inputs;
mod install;
mod ledger;
mod locks;
mod manifest;
mod module;
mod outline;
mod principals;
mod process;
mod properties;
mod runs;
mod state;
mod syntax;
mod types;
mod workers;
mod workspace;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use config::Config;
use engine::Terraform;
use install::install_all;
use ledger::{Account, Ledger};
use process::cut_off;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::arm::ResourceId;
use crate::sdk::client::Client;
use crate::sdk::kit::Service;
use crate::sdk::manifest::Manifest;
use crate::sdk::{crypto, files};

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
        let _ = std::fs::remove_dir_all(config.previews_folder());
        files::create_private_folder(&config.previews_folder())?;
        let mut ledger = Ledger::open(config.data_dir.join("resources"))?;
        let waiting = recover(&mut ledger).await?;
        let stopping = CancellationToken::new();
        let modules = install_all(&mut config, &stopping).await?;
        hide_secrets(&mut ledger, &config);

        let (listener, address) = listen(&config).await?;
        let token = token(&config.data_dir.join("token"))?;
        let manifest = Manifest { token: Some(token.clone()), ..manifest::of(&config, &modules).at(&address) };
        let provider = Arc::new(Terraform::new(config, modules, ledger, stopping));
        let service = Service::<Arc<Terraform>>::new(provider.clone(), &token);
        let serving = AbortOnDropHandle::new(tokio::spawn(service.serve(listener)));
        client.register(&manifest, &[]).await.context("registering with ucp")?;
        for id in waiting {
            provider.start(id);
        }
        Ok(Self { provider, address, _serving: serving, _lock: lock })
    }

    /// Where it is registered.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Interrupts the runs under way, and waits until each has saved its state. Those not begun wait for
    /// the next start.
    pub async fn stop(self) {
        self.provider.stopping.cancel();
        self.provider.runs.close();
        self.provider.runs.wait().await;
    }
}

/// The socket, and the URL by which `ucp` reaches it.
async fn listen(config: &Config) -> anyhow::Result<(TcpListener, String)> {
    let listener =
        TcpListener::bind(&config.listen).await.with_context(|| format!("listening on {}", config.listen))?;
    let local = listener.local_addr()?;
    let has_address = local.ip().is_loopback() || config.address.is_some();
    ensure!(has_address, "beyond loopback, set `address` to the URL by which ucp reaches this provider");
    let address = config.address.clone().unwrap_or(format!("http://{local}"));
    Ok((listener, address))
}

/// Kept across restarts, so that calls made before the new registration has spread are not refused.
fn token(path: &Path) -> anyhow::Result<String> {
    if !path.exists() {
        files::write_private(path, crypto::new_token())?;
    }
    Ok(std::fs::read_to_string(path)?)
}

/// A variable may have become secret since a resource was written.
fn hide_secrets(ledger: &mut Ledger, config: &Config) {
    for account in ledger.accounts.values_mut() {
        let Some(declared) = config.type_of(&account.resource.id) else { continue };
        account.inputs.write_only.extend(declared.write_only.iter().cloned());
    }
}

/// Ends the runs that were cut off, and returns the resources whose runs had not begun.
async fn recover(ledger: &mut Ledger) -> anyhow::Result<Vec<ResourceId>> {
    let unfinished = ledger.accounts.values().filter(|account| account.task.is_some()).cloned();
    let (begun, waiting): (Vec<_>, Vec<_>) = unfinished.partition(|account| account.has_begun);
    let folders: Vec<_> = begun.iter().map(|account| ledger.folder_of(&account.resource.id)).collect();
    futures_util::future::join_all(folders.iter().map(|folder| process::stop_leftover(folder))).await;
    for mut account in begun {
        account.resource.finish(Err(cut_off("the provider was restarted")));
        ledger.save(Account { task: None, ..account }).await?;
    }
    Ok(waiting.into_iter().map(|account| account.resource.id).collect())
}
