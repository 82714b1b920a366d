//! The server: wires the store, the proxy and the API together behind its listeners.

mod api;
mod console;
mod http;
mod jobs;
mod kinds;
mod model;
mod proxy;
mod settings;
mod store;
mod telemetry;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::http::listener;
use self::http::peer::Door;
use self::http::{App, auth, rate, tls};
use anyhow::{Context, ensure};
pub use settings::Settings;
pub use store::copy as copy_database;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::arm::time::{NEVER, millis};
use crate::sdk::body_budget::BodyBudget;
use crate::sdk::local::Home;
use crate::sdk::{crypto, files};
use jobs::{housekeeping, queue};
use proxy::Proxy;
use proxy::upstream::{self, Upstream};
use store::{Limits, Store};
use telemetry::{Metrics, Tracer};

/// A running `ucp`. Dropping it stops it without waiting.
pub struct Server {
    app: Arc<App>,
    url: String,
    token_file: Option<PathBuf>,
    published: Option<std::fs::File>,
}

impl Server {
    /// Opens the database and begins to serve.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        settings.check()?;
        let database = settings
            .database
            .clone()
            .map_or_else(|| Home::find().map(|home| format!("sqlite:{}", home.database().display())), Ok)?;
        let given_token =
            settings.admin_token.as_deref().map(str::trim).filter(|token| !token.is_empty()).map(str::to_owned);
        ensure!(
            given_token.is_some() || !store::is_postgres(&database),
            "with PostgreSQL, set UCP_ADMIN_TOKEN to the same secret on every replica"
        );
        let tls = tls::Tls::load(&settings)?;
        let limits = Limits {
            provider_timeout: millis(settings.provider_timeout),
            give_up_after: millis(settings.operation_timeout),
            stale_access: settings.stale_access_timeout,
        };
        let store = Store::open(&database, limits).await?;
        let (admin_token, token_file) = match given_token {
            Some(token) => (token, None),
            None => generated_token(&Home::find()?)?,
        };

        let doors = [
            (Some(settings.listen), Door::Main),
            (settings.provider_listen, Door::Providers),
            (settings.metrics_listen, Door::Metrics),
        ];
        let bind = |(address, door): (Option<SocketAddr>, Door)| {
            address
                .map(|address| Ok((listener::bind(address).with_context(|| format!("listening on {address}"))?, door)))
        };
        let listeners = doors.into_iter().filter_map(bind).collect::<anyhow::Result<Vec<_>>>()?;
        let mut address = listeners[0].0.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip([127, 0, 0, 1].into());
        }
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });

        let body_budget = BodyBudget::new(settings.max_buffered_mib << 20);
        let proxy = Arc::new(proxy(&settings, store, &url, body_budget.clone())?);
        api::records::ensure_plane(&proxy.store, &"/planes/radius/local".parse()?).await?;
        let app = Arc::new(App {
            proxy: proxy.clone(),
            auth: auth::Authenticator::new(&settings, admin_token)?,
            in_flight: Semaphore::new(settings.max_requests),
            body_budget,
            rate_limit: settings.rate_limit.map(rate::RateLimit::new),
            is_draining: AtomicBool::new(false),
            settings,
        });
        let interval = app.settings.sweep_interval;
        let schedule = queue::Schedule {
            sweep_interval: if interval.is_zero() { NEVER } else { millis(interval) },
            started: Instant::now(),
        };
        proxy.tasks.spawn(queue::run(proxy.clone(), schedule, jobs::lanes()));
        proxy.tasks.spawn(housekeeping::run(
            proxy.clone(),
            schedule.sweep_interval,
            millis(app.settings.history_retention),
        ));
        if let Some(tls) = &tls {
            proxy.tasks.spawn(proxy.stopping.clone().run_until_cancelled_owned(tls.clone().keep_fresh()));
        }
        for (listener, door) in listeners {
            proxy.tasks.spawn(listener::accept(
                app.clone(),
                listener,
                door,
                tls.clone().filter(|_| door != Door::Metrics),
            ));
        }
        Ok(Self { app, url, token_file, published: None })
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
        self.published = Some(Home::find()?.publish(&self.url)?);
        Ok(())
    }

    /// Finishes the requests in flight, hands back its leases, and closes the database.
    pub async fn stop(self) {
        let App { proxy, settings, is_draining, .. } = &*self.app;
        is_draining.store(true, Ordering::Relaxed);
        sleep(settings.shutdown_delay).await;
        proxy.stopping.cancel();
        proxy.tasks.close();
        if timeout(settings.provider_timeout + Duration::from_secs(10), proxy.tasks.wait()).await.is_err() {
            tracing::warn!("some requests were cut off; their records will be recovered");
        }
        proxy.store.close().await;
        let tracer = proxy.tracer.clone();
        let _ = tokio::task::spawn_blocking(move || tracer.shut_down()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.app.proxy.stopping.cancel();
    }
}

fn generated_token(home: &Home) -> anyhow::Result<(String, Option<PathBuf>)> {
    let token = home.token().map_or_else(
        || {
            let token = crypto::new_token();
            files::write_private(&home.token_file(), &token).map(|()| token)
        },
        Ok,
    )?;
    Ok((token, Some(home.token_file())))
}

fn proxy(settings: &Settings, store: Arc<Store>, url: &str, body_budget: BodyBudget) -> anyhow::Result<Proxy> {
    let (metrics, tracer) = (Arc::new(Metrics::default()), Arc::new(Tracer::from_environment()?));
    let options = upstream::Options {
        default_provider: settings.default_provider.clone(),
        max_calls: settings.max_provider_calls,
        body_budget,
        ca: settings.provider_ca.as_deref(),
        client_certificate: settings.provider_cert.as_deref().zip(settings.provider_key.as_deref()),
    };
    Ok(Proxy {
        upstream: Upstream::new(options, kinds::provider(store.clone()), metrics.clone(), tracer.clone())?,
        store,
        metrics,
        tracer,
        url: settings.public_url.as_deref().unwrap_or(url).trim_end_matches('/').to_owned(),
        tasks: Default::default(),
        stopping: Default::default(),
    })
}
