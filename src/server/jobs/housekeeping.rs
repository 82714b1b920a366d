//! What every replica does by the clock. All of it is safe to do on several at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::reports::Report;
use super::sweep::Sweep;
use crate::arm::time::{MINUTE, Millis, SECOND, duration};
use crate::arm::{ApiError, ResourceId, Tags};
use crate::server::api::records;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Plane;
use crate::server::model::record::{Content, Kind};
use crate::server::model::tracking::Phase;
use crate::server::proxy::Proxy;
use crate::server::store::{self, Batch, KeyRange};

/// Other replicas' changes reach this one's reads within about this long.
const REFRESH_EVERY: Duration = Duration::from_millis(250);
const SHARE_EVERY: Duration = Duration::from_secs(5);
const PAGE: usize = 1000;

pub async fn ensure_plane(proxy: &Proxy, id: &ResourceId) -> Result<(), ApiError> {
    let mut transaction = proxy.store.begin().await?;
    if proxy.store.catalog().get::<Plane>(id.key()).is_none() {
        records::save(proxy, &mut transaction.batch, "ucp", id, Tags::new(), Content::Plane(Plane::default()));
    }
    Ok(transaction.commit().await?)
}

pub async fn run(proxy: Arc<Proxy>, sweep_interval: Millis, retention: Millis) {
    let all = async {
        tokio::join!(
            follow_catalog(&proxy),
            follow_running(&proxy),
            share_health(&proxy, sweep_interval),
            prune(&proxy, retention)
        )
    };
    proxy.stopping.run_until_cancelled(all).await;
}

async fn follow_catalog(proxy: &Proxy) {
    proxy.metrics.database_up.set(1);
    loop {
        sleep(REFRESH_EVERY).await;
        let refreshed = proxy.store.check().await;
        match (proxy.metrics.database_up.set(refreshed.is_ok().into()), refreshed) {
            (1, Err(error)) => tracing::error!(%error, "the database fails; writes are refused until it is back"),
            (0, Ok(())) => tracing::info!("the database is back"),
            _ => {}
        }
    }
}

async fn follow_running(proxy: &Proxy) {
    let mut heard = None;
    loop {
        let more = match heard {
            Some(after) => proxy.store.hear_of_running(after).await,
            None => proxy.store.recall_running().await,
        };
        heard = more.ok().or(heard);
        sleep(REFRESH_EVERY).await;
    }
}

/// Saves what this replica has seen of each provider, and brings forward a sweep that was set by a longer interval.
async fn share_health(proxy: &Proxy, sweep_interval: Millis) {
    let mut shared = HashMap::new();
    loop {
        let providers: Vec<String> =
            proxy.store.catalog().below(Kind::Provider, "", "").map(|record| record.id.key().to_owned()).collect();
        proxy.upstream.retain(|key| providers.iter().any(|known| known == key));
        let mut seen = proxy.upstream.health();
        for key in providers {
            let (health, interval, name) = (seen.remove(&key).unwrap_or_default(), sweep_interval, key.clone());
            if shared.insert(key.clone(), health.clone()).as_ref() == Some(&health) {
                continue;
            }
            let share = move |batch: &mut Batch, _: &Catalog| {
                let Some(mut job) = batch.job::<Sweep>(&name) else { return };
                job.data.health.merge(health);
                job.due = if job.holder == 0 { job.due.min(batch.at.now + interval) } else { job.due };
                batch.put_job(&name, &job);
            };
            if proxy.store.update_job::<Sweep, _>(&key, share).await.is_err() {
                shared.remove(&key);
            }
        }
        sleep(SHARE_EVERY).await;
    }
}

async fn prune(proxy: &Proxy, retention: Millis) {
    loop {
        sleep(duration((retention / 4).clamp(SECOND, MINUTE))).await;
        while proxy.store.prune(retention).await.unwrap_or(false) {}
    }
}

/// Sets the gauges that take a look at the database.
pub async fn measure(proxy: &Proxy) -> Result<(), store::Error> {
    let mut reader = proxy.store.reader().await?;
    let now = proxy.store.clock.now();
    let (mut open, mut failed, mut oldest) = (0, 0, now);
    let mut count = |started: Millis, has_failed: bool| {
        if has_failed { failed += 1 } else { (open, oldest) = (open + 1, oldest.min(started)) }
    };
    let mut range = KeyRange::below("");
    while let page @ [_, ..] = &reader.pending(&mut range, PAGE).await?[..] {
        page.iter().flat_map(|pending| &pending.operations).for_each(|op| count(op.started, op.phase == Phase::Failed));
    }
    let mut range = KeyRange::below("");
    while let page @ [_, ..] = &reader.jobs::<Report>(&mut range, PAGE).await?[..] {
        for status in page
            .iter()
            .map(|(_, job)| &job.data.status)
            .filter(|status| status.end_time.is_none() || status.status == "Failed")
        {
            count(
                status.start_time.unwrap_or_default().as_millisecond() + proxy.store.clock.skew(),
                status.end_time.is_some(),
            );
        }
    }
    proxy.metrics.open_operations.set(open);
    proxy.metrics.failed_operations.set(failed);
    proxy.metrics.oldest_operation_age.set((now - oldest) / SECOND);
    Ok(())
}
