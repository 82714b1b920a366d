//! The gauges that are set for each scrape.

use std::time::Instant;

use futures_util::TryStreamExt;

use crate::arm::time::SECOND;
use crate::server::jobs::reports::Report;
use crate::server::proxy::Proxy;
use crate::server::store::{self, KeyRange, Store};
use crate::server::telemetry::{Metrics, render_addresses};

pub fn render(proxy: &Proxy) -> String {
    let mut instances = Vec::new();
    for route in proxy.store.catalog().routes() {
        let named = |instance| (route.namespace().to_owned(), instance);
        instances.extend(proxy.upstream.instances(&route).into_iter().map(named));
    }
    proxy.metrics.render() + &render_addresses(instances)
}

/// Sets the gauges by a count that began after this call did. Scrapes that wait together share one.
pub async fn measure(store: &Store, metrics: &Metrics) -> Result<(), store::Error> {
    let asked = Instant::now();
    let mut last_count = metrics.last_count.lock().await;
    let is_fresh = last_count.is_some_and(|began| began > asked);
    if !is_fresh {
        let began = Instant::now();
        count(store, metrics).await?;
        *last_count = Some(began);
    }
    Ok(())
}

async fn count(store: &Store, metrics: &Metrics) -> Result<(), store::Error> {
    let now = store.clock.now();
    let mut counts = store.reader().await?.count_operations(now).await?;

    let mut reports = store.expiring::<Report>(KeyRange::below(""));
    while let Some(Report { status, .. }) = reports.try_next().await? {
        if status.end_time.is_none() {
            let started = status.start_time.unwrap_or_default().as_millisecond() + store.clock.skew();
            counts.open += 1;
            counts.oldest = counts.oldest.min(started);
        } else if status.status == "Failed" {
            counts.failed += 1;
        }
    }

    metrics.open_operations.set(counts.open);
    metrics.failed_operations.set(counts.failed);
    metrics.oldest_operation_age.set((now - counts.oldest).max(0) / SECOND);
    Ok(())
}
