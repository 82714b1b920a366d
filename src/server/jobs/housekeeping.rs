//! What every replica does by the clock. All of it is safe to do on several at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::retention;
use super::sweep::Sweep;
use crate::arm::time::Millis;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::proxy::Proxy;
use crate::server::store::Batch;

/// Other replicas' changes reach this one's reads within about this long.
const REFRESH_EVERY: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_secs(1);
const SHARE_EVERY: Duration = Duration::from_secs(5);

pub async fn run(proxy: Arc<Proxy>, sweep_interval: Millis, history_retention: Millis) {
    let all = async {
        tokio::join!(
            follow_catalog(&proxy),
            follow_running(&proxy),
            probe_addresses(&proxy),
            share_requests(&proxy),
            share_health(&proxy, sweep_interval),
            retention::prune(&proxy.store, history_retention),
            retention::vacuum(&proxy.store)
        )
    };
    proxy.stopping.run_until_cancelled(all).await;
    let _ = proxy.deprecated_requests.save(&proxy.store).await;
}

async fn follow_catalog(proxy: &Proxy) {
    proxy.metrics.database_up.set(1);
    loop {
        sleep(REFRESH_EVERY).await;
        let refreshed = proxy.store.check().await;
        let was_up = proxy.metrics.database_up.set(refreshed.is_ok().into()) == 1;
        match refreshed {
            Err(error) if was_up => tracing::error!(%error, "the database fails; writes are refused until it is back"),
            Ok(()) if !was_up => tracing::info!("the database is back"),
            _ => {}
        }
    }
}

async fn follow_running(proxy: &Proxy) {
    loop {
        proxy.store.follow_running().await;
        sleep(REFRESH_EVERY).await;
    }
}

async fn share_requests(proxy: &Proxy) {
    loop {
        sleep(SHARE_EVERY).await;
        let _ = proxy.deprecated_requests.save(&proxy.store).await;
    }
}

async fn probe_addresses(proxy: &Proxy) {
    loop {
        sleep(PROBE_EVERY).await;
        let routes: Vec<_> = proxy.store.catalog().routes().collect();
        for route in routes {
            proxy.upstream.probe(&route);
        }
    }
}

/// Saves what this replica has seen of each provider, and brings forward a sweep that was set by a longer interval.
async fn share_health(proxy: &Proxy, sweep_interval: Millis) {
    let mut shared = HashMap::new();
    loop {
        let providers: Vec<String> =
            proxy.store.catalog().below(Kind::Provider, "", "").map(|record| record.id.key().to_owned()).collect();
        let is_forwarded = |key: &str| proxy.store.catalog().route_to(key).is_some_and(|route| route.is_forwarded());
        proxy.upstream.retain(|key| providers.iter().any(|known| known == key) || is_forwarded(key));
        let mut seen = proxy.upstream.health();
        for key in providers {
            let health = seen.remove(&key).unwrap_or_default();
            let last_shared = shared.insert(key.clone(), health.clone());
            if last_shared.as_ref() == Some(&health) {
                continue;
            }
            let name = key.clone();
            let share = move |batch: &mut Batch, _: &Catalog| {
                let Some(mut job) = batch.job::<Sweep>(&name) else { return };
                job.data.health.merge(health.clone());
                if job.holder == 0 {
                    job.due = job.due.min(batch.at.now + sweep_interval);
                }
                batch.put_job(&name, &job);
            };
            if proxy.store.update_job::<Sweep, _>(&key, share).await.is_err() {
                shared.remove(&key);
            }
        }
        sleep(SHARE_EVERY).await;
    }
}
