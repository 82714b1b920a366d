//! The server: wires the store, the proxy and the API together behind its listeners.

mod api;
mod compiled;
mod compute;
mod console;
mod http;
mod in_place;
mod jobs;
mod kinds;
mod manifests;
mod model;
mod proxy;
mod settings;
mod shares;
mod store;
mod telemetry;
mod turns;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::http::auth::Authenticator;
use self::http::listener::{self, Listener};
use self::http::peer::Door;
use self::http::pipeline::Pipeline;
use self::http::seats::Seats;
use self::http::tls::Tls;
use anyhow::{Context, ensure};
pub use settings::Settings;
pub use store::copy as copy_database;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::arm::time::{NEVER, millis};
use crate::sdk::local::Home;
use crate::sdk::manifest::Manifest;
use crate::sdk::{crypto, files};
use jobs::{housekeeping, queue};
use proxy::Proxy;
use proxy::upstream::{self, Upstream};
use shares::Shares;
use store::{Limits, Store};
use telemetry::{Metrics, Tracer};

/// A running `ucp`. Dropping it stops it without waiting.
pub struct Server {
    proxy: Arc<Proxy>,
    pipeline: Arc<Pipeline>,
    settings: Settings,
    url: String,
    token_file: Option<PathBuf>,
    published: Option<std::fs::File>,
}

impl Server {
    /// Opens the database and begins to serve.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        settings.check()?;
        let database = database_url(&settings)?;
        ensure!(
            given_token(&settings).is_some() || !store::is_postgres(&database),
            "with PostgreSQL, set UCP_ADMIN_TOKEN to the same secret on every replica"
        );
        let tls = Tls::load(&settings)?;
        let manifests = settings.manifests.as_deref().map(Manifest::load).transpose()?.unwrap_or_default();
        let store = Store::open(&database, store_limits(&settings)).await?;
        // So that the first read of an operation's end finds it listed. Very many are recalled in the background.
        let _ = timeout(Duration::from_secs(1), store.follow_running()).await;
        store.set_other_planes(settings.other_planes.clone());
        let (admin_token, token_file) = admin_token(&settings)?;
        let sockets = bind_doors(&settings)?;
        let url = local_url(&sockets[0].1, tls.is_some())?;

        let proxy = Arc::new(proxy(&settings, store, &url)?);
        api::records::ensure_plane(&proxy.store, &crate::arm::LOCAL_PLANE.parse()?).await?;
        let auth = Authenticator::new(&settings, admin_token.clone())?;
        let pipeline = Arc::new(Pipeline::new(&settings, &proxy, auth));

        let server = Self { proxy, pipeline, settings, url, token_file, published: None };
        server.register_at_start(&manifests, &admin_token).await?;
        server.spawn_jobs();
        server.spawn_listeners(sockets, tls);
        Ok(server)
    }

    fn spawn_jobs(&self) {
        let Self { proxy, settings, .. } = self;
        let sweep_interval = if settings.sweep_interval.is_zero() { NEVER } else { millis(settings.sweep_interval) };
        let schedule = queue::Schedule { sweep_interval, started: Instant::now() };
        let retention = millis(settings.history_retention);
        let own = proxy.clone();
        proxy.tasks.spawn(jobs::supervise("queue", move || queue::run(own.clone(), schedule, jobs::lanes())));
        let own = proxy.clone();
        proxy
            .tasks
            .spawn(jobs::supervise("housekeeping", move || housekeeping::run(own.clone(), sweep_interval, retention)));
    }

    fn spawn_listeners(&self, sockets: Vec<(Door, TcpListener)>, tls: Option<Arc<Tls>>) {
        let Proxy { tasks, stopping, .. } = &*self.proxy;
        if let Some(tls) = &tls {
            tasks.spawn(stopping.clone().run_until_cancelled_owned(tls.clone().keep_fresh()));
        }
        for (door, socket) in sockets {
            let tls = if door == Door::Metrics { None } else { tls.clone() };
            let listener = self.listener(door, tls, stopping.clone());
            tasks.spawn(listener.accept(socket));
        }
    }

    fn listener(&self, door: Door, tls: Option<Arc<Tls>>, stopping: CancellationToken) -> Listener {
        Listener {
            door,
            tls,
            pipeline: self.pipeline.clone(),
            seats: Seats::new(self.settings.max_connections, &self.proxy.metrics),
            client_timeout: self.settings.client_timeout,
            tasks: self.proxy.tasks.clone(),
            stopping,
        }
    }

    /// Where it can be reached from this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The file that holds the admin token, unless the settings gave one.
    pub fn token_file(&self) -> Option<&Path> {
        self.token_file.as_deref()
    }

    /// Lets this user's [`Client::from_environment`](crate::Client::from_environment) find the server while it runs.
    pub fn publish(&mut self) -> anyhow::Result<()> {
        self.published = Some(Home::find()?.publish(&self.url, self.settings.tls_self_signed)?);
        Ok(())
    }

    /// Finishes the requests in flight, hands back its leases, and closes the database.
    pub async fn stop(self) {
        let Self { proxy, settings, .. } = &self;
        self.pipeline.drain();
        sleep(settings.shutdown_delay).await;
        proxy.stopping.cancel();
        proxy.tasks.close();
        let patience = settings.provider_timeout + Duration::from_secs(10);
        if timeout(patience, proxy.tasks.wait()).await.is_err() {
            tracing::warn!("some requests were cut off; their records will be recovered");
        }
        proxy.store.close().await;
        let tracer = proxy.tracer.clone();
        let _ = tokio::task::spawn_blocking(move || tracer.shut_down()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.proxy.stopping.cancel();
    }
}

fn database_url(settings: &Settings) -> anyhow::Result<String> {
    match &settings.database {
        Some(url) => Ok(url.clone()),
        None => Ok(format!("sqlite:{}", Home::find()?.database().display())),
    }
}

fn store_limits(settings: &Settings) -> Limits {
    Limits {
        provider_timeout: millis(settings.provider_timeout),
        give_up_after: millis(settings.operation_timeout),
        stale_access: settings.stale_access_timeout,
        activity_retention: millis(settings.activity_retention),
    }
}

fn given_token(settings: &Settings) -> Option<&str> {
    let token = settings.admin_token.as_deref()?.trim();
    if token.is_empty() { None } else { Some(token) }
}

/// The admin token and, unless the settings gave it, the file that holds it.
fn admin_token(settings: &Settings) -> anyhow::Result<(String, Option<PathBuf>)> {
    if let Some(token) = given_token(settings) {
        return Ok((token.to_owned(), None));
    }
    let home = Home::find()?;
    let file = home.token_file();
    if let Some(token) = home.token() {
        return Ok((token, Some(file)));
    }
    let token = crypto::new_token();
    files::write_private(&file, &token)?;
    Ok((token, Some(file)))
}

/// The main door comes first.
fn bind_doors(settings: &Settings) -> anyhow::Result<Vec<(Door, TcpListener)>> {
    let doors = [
        (Door::Main, Some(settings.listen)),
        (Door::Providers, settings.provider_listen),
        (Door::Metrics, settings.metrics_listen),
    ];
    let mut sockets = Vec::new();
    for (door, address) in doors {
        let Some(address) = address else { continue };
        let socket = listener::bind(address).with_context(|| format!("listening on {address}"))?;
        sockets.push((door, socket));
    }
    Ok(sockets)
}

fn local_url(socket: &TcpListener, is_tls: bool) -> anyhow::Result<String> {
    let mut address = socket.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let scheme = if is_tls { "https" } else { "http" };
    Ok(format!("{scheme}://{address}"))
}

fn proxy(settings: &Settings, store: Arc<Store>, url: &str) -> anyhow::Result<Proxy> {
    let metrics = Arc::new(Metrics::default());
    let tracer = Arc::new(Tracer::from_environment()?);
    let options = upstream::Options {
        default_provider: settings.default_provider.clone(),
        max_calls: settings.max_provider_calls,
        shares: Arc::new(Shares::new(settings, &metrics)),
        ca: settings.provider_ca.as_deref(),
        client_certificate: settings.provider_cert.as_deref().zip(settings.provider_key.as_deref()),
    };
    let schemas = Arc::new(compiled::Compiled::default());
    let kinds = kinds::Kinds::new(store.clone(), options.shares.clone(), schemas.clone());
    Ok(Proxy {
        kinds: kinds.clone(),
        schemas,
        built_in_turns: Default::default(),
        tag_turns: Default::default(),
        deprecated_requests: Default::default(),
        upstream: Upstream::new(options, kinds, metrics.clone(), tracer.clone())?,
        store,
        metrics,
        tracer,
        url: settings.public_url.as_deref().unwrap_or(url).trim_end_matches('/').to_owned(),
        tasks: Default::default(),
        stopping: Default::default(),
    })
}
