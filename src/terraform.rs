//! Any Terraform module as a resource type: a provider on the kit that runs OpenTofu or Terraform.

mod api;
mod config;
mod inputs;
mod ledger;
mod module;
mod process;
mod runs;
mod workspace;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use config::{Config, Source, TypeConfig};
use ledger::{Account, Ledger, Task};
use module::Module;
use process::{Tool, cut_off};
use runs::Run;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::arm::{ApiError, ResourceId};
use crate::sdk::client::Client;
use crate::sdk::kit::Service;
use crate::sdk::manifest::Manifest;
use crate::sdk::{crypto, files};

const WORKERS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(3600);

struct Modules {
    main: Module,
    acl: Option<Module>,
}

struct Terraform {
    config: Config,
    /// By the type's name, in lower case.
    modules: BTreeMap<String, Modules>,
    ledger: Mutex<Ledger>,
    workers: Semaphore,
    /// Previews have workers of their own, since their callers are waiting.
    previews: Semaphore,
    runs: TaskTracker,
    stopping: CancellationToken,
}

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

fn tool(config: &Config, folder: PathBuf, stopping: &CancellationToken) -> Tool {
    let deadline = tokio::time::Instant::now() + config.timeout.unwrap_or(TIMEOUT);
    Tool { binary: config.binary.clone(), folder, deadline, stopping: stopping.clone() }
}

/// Reads a type's module and its `acl` folder, and installs their providers, once for all resources.
async fn install(config: &mut Config, name: &str, stopping: &CancellationToken) -> anyhow::Result<Modules> {
    let path = config.folder.join(&config.types[name].module);
    let load = async |path: &Path, part: &str| {
        let folder =
            config.data_dir.join("modules").join(crypto::sha256_hex(name.to_lowercase())[..16].to_owned() + part);
        files::create_private_folder(&folder)?;
        let module = Module::load(path, &config.folder, &config.data_dir, &folder.join("copy"))?;
        let (tool, init) = (tool(config, folder, stopping), ["init", "-no-color", "-backend=false", "-upgrade"]);
        // Versions stay as they were first chosen, for as long as the module allows them.
        if let Err(error) = tool.run(&module.installed, &init[..3]).await {
            ensure!(!path.join(".terraform.lock.hcl").exists(), "{error}");
            tool.run(&module.installed, &init).await.map_err(|error| anyhow!("{error}"))?;
        }
        anyhow::Ok(module)
    };
    let main = load(&path, "").await?;
    let acl = if path.join("acl").is_dir() { Some(load(&path.join("acl"), "-acl").await?) } else { None };

    let declared = config.types.get_mut(name).context("no such type")?;
    let by_name = |name: &String| Ok((name.clone(), Source::parse(format!("$.properties['{name}']").into())?));
    let own =
        main.variables.keys().filter(|name| *name != "ownerPrincipals").map(by_name).collect::<anyhow::Result<_>>()?;
    let sources = declared.variables.get_or_insert(own);
    if let Some(unknown) = sources.keys().find(|name| !main.variables.contains_key(*name)) {
        anyhow::bail!("variables.{unknown}: the module declares no such variable");
    }
    for (name, variable) in &main.variables {
        let is_given = sources.contains_key(name)
            || (name == "ownerPrincipals" && declared.owners.is_some())
            || std::env::var_os(format!("TF_VAR_{name}")).is_some();
        ensure!(
            is_given || variable.has_default || main.has_variable_files,
            "variables.{name} is missing, and the module has no default for it"
        );
        declared.write_only.extend(sources.get(name).filter(|_| variable.is_sensitive).and_then(Source::property));
    }
    let has_backend = declared.backend.iter().all(|backend| backend.type_name.is_some() || main.backend.is_some());
    ensure!(has_backend, "backend: the module has no backend block; add one, or name its type here");
    Ok(Modules { main, acl })
}

impl Terraform {
    fn type_of(&self, id: &ResourceId) -> Result<(&TypeConfig, &Modules), ApiError> {
        let name = id.route_key().1;
        let declared =
            self.config.types.iter().find_map(|(known, declared)| known.eq_ignore_ascii_case(name).then_some(declared));
        let found = declared.zip(self.modules.get(name)).filter(|_| !id.is_child());
        found.ok_or_else(|| ApiError::bad_request(format!("The provider's config has no type {}.", id.resource_type())))
    }

    fn run<'a>(&'a self, account: &'a mut Account, folder: PathBuf) -> Result<Run<'a>, ApiError> {
        let (declared, modules) = self.type_of(&account.resource.id)?;
        Ok(Run { provider: self, declared, modules, tool: tool(&self.config, folder, &self.stopping), account })
    }

    /// Runs a resource's saved task when a worker is free.
    fn start(self: &Arc<Self>, id: ResourceId) {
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
