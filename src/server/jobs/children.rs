//! Requerying what lies below a removed resource, a page at a time, so that its provider's other work goes on.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Instant, timeout};

use super::queue::{Lease, LeasedJob};
use crate::arm::{ApiError, ResourceId};
use crate::server::model::tracking::ChildCheck;
use crate::server::proxy::settling;
use crate::server::store::{self, KeyRange, Store};

const PAGE: usize = 1000;
const AT_ONCE: usize = 32;
/// A silent provider's requeries are left to the monitors.
const PATIENCE: Duration = Duration::from_secs(3);
/// After this long, other parents get their turn.
const TURN: Duration = Duration::from_secs(2);

/// The next resources in the range that are listed or have operations, by key.
async fn next_page(store: &Store, range: &KeyRange) -> Result<Vec<ResourceId>, store::Error> {
    // Operations first: one that closes between the two reads has left a row.
    let open = store.pending(range.clone()).map_ok(|pending| pending.id).take(PAGE);
    let listed = store.items(range.clone()).map_ok(|item| item.id).take(PAGE);
    let by_key: BTreeMap<_, _> = open.chain(listed).map_ok(|id| (id.key().to_owned(), id)).try_collect().await?;
    Ok(by_key.into_values().take(PAGE).collect())
}

impl ChildCheck {
    async fn requery(&self, lease: &Lease, id: &ResourceId) -> Result<(), store::Error> {
        let check = self.clone();
        let store = &lease.proxy.store;
        let operation = store.update(id, move |entry, batch, _| entry.parent_removed(&check, &mut batch.at)).await?;
        let Some(operation) = operation else { return Ok(()) };
        timeout(PATIENCE, settling::settled(&lease.proxy, id, operation)).await.unwrap_or(Ok(()))
    }
}

impl LeasedJob for ChildCheck {
    const CAPACITY: usize = 16;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let began = Instant::now();
        let mut range = KeyRange::below(&lease.name);
        range.pass(&self.done);
        loop {
            let page = next_page(&lease.proxy.store, &range).await?;
            for ids in page.chunks(AT_ONCE) {
                try_join_all(ids.iter().map(|id| self.requery(lease, id)).collect::<Vec<_>>()).await?;
                let done = ids.last().map(|id| id.key().to_owned()).unwrap_or_default();
                range.pass(&done);
                if began.elapsed() > TURN {
                    let pause = move |check: &mut Self| {
                        check.done.clone_from(&done);
                        Some(0)
                    };
                    return lease.finish(pause).await;
                }
            }
            if page.len() < PAGE {
                return lease.finish::<Self>(|_| None).await;
            }
        }
    }
}
