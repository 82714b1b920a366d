//! Keeping the rows of stapled resources level with their staples, and with writes that were not tracked.

use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Proxy, settling};
use crate::arm::time::{Millis, SECOND};
use crate::arm::{ResourceId, Verb};
use crate::server::model::forwarding::FarRequest;
use crate::server::model::tracking::{Entry, Origin};
use crate::server::store::{self, Batch, Job, JobState, Needs, Store};

/// The request that changed the staple goes first, so that the event names its caller.
const HEAD_START: Millis = 5 * SECOND;
const AWAITED_AT_ONCE: usize = 32;

/// The job that looks at a staple's resource. It is named by the staple's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct StapleCheck {
    pub follows_change: bool,
    /// When the deletion of something above the resource began. Only the far side knows when that ends.
    #[serde(default)]
    pub deleted_since: Option<Millis>,
}

impl JobState for StapleCheck {
    const LANE: &'static str = "staple";
}

impl StapleCheck {
    pub fn schedule(staple: &ResourceId, batch: &mut Batch) {
        let check = Self { follows_change: true, deleted_since: None };
        batch.put_job(staple.key(), &Job::new(batch.at.now + HEAD_START, check));
    }

    async fn follow_deletion(store: &Store, staple: &ResourceId) -> Result<(), store::Error> {
        let name = staple.key().to_owned();
        let needs = Needs::default().job::<Self>(&name).on_behalf_of(Self::LANE);
        let follow = move |batch: &mut Batch, _: &_| {
            let check = Self { follows_change: true, deleted_since: Some(batch.at.now) };
            batch.put_job(&name, &Job::new(batch.at.now + SECOND, check));
        };
        store.change(needs, follow).await
    }
}

/// Drops a row whose staple is gone, and asks for a requery if there is a staple. Returns that operation.
pub async fn reconcile(store: &Store, staple: &ResourceId, origin: &Arc<Origin>) -> Result<Option<i64>, store::Error> {
    let origin = origin.clone();
    let reconcile = move |entry: &mut Entry, batch: &mut Batch, _: &_| {
        let is_stapled = entry.stapled.is_some();
        let lists_another = entry.row.as_ref().is_some_and(|row| Some(&row.item.id) != entry.stapled.as_ref());
        if lists_another || !is_stapled {
            entry.forget(&origin, &mut batch.at);
        }
        is_stapled.then(|| entry.refresh(origin.clone(), "", &mut batch.at))
    };
    store.update(staple, reconcile).await
}

/// Drops a row whose staple is gone. It lists nothing, so `staple` may be spelled as a key.
pub async fn drop_if_unstapled(store: &Store, staple: &ResourceId, origin: Arc<Origin>) -> Result<(), store::Error> {
    let drop_row = move |entry: &mut Entry, batch: &mut Batch, _: &_| {
        if entry.stapled.is_none() {
            entry.forget(&origin, &mut batch.at);
        }
    };
    store.update(staple, drop_row).await
}

/// Requeries what an untracked write may have changed: a resource that was stapled meanwhile, and those below a
/// deleted one or in a written collection.
pub async fn requery_after(proxy: &Arc<Proxy>, far: &FarRequest, origin: &Arc<Origin>) -> Result<(), store::Error> {
    proxy.store.refresh().await?;
    let own = proxy.store.catalog().stapled.of(&far.subject).cloned();
    requery(proxy, own.as_slice(), origin).await?;
    if far.effect == Some(Verb::Delete) {
        follow_deletion(proxy, &far.subject, origin).await
    } else if far.subject.is_collection() {
        requery(proxy, &staples_below(proxy, &far.subject), origin).await
    } else {
        Ok(())
    }
}

/// Requeries the stapled resources below one whose deletion may have begun, now and until they have gone.
pub async fn follow_deletion(proxy: &Arc<Proxy>, id: &ResourceId, origin: &Arc<Origin>) -> Result<(), store::Error> {
    let staples = staples_below(proxy, id);
    let checks: Vec<_> = staples.iter().map(|staple| StapleCheck::follow_deletion(&proxy.store, staple)).collect();
    try_join_all(checks).await?;
    requery(proxy, &staples, origin).await
}

/// Requeries those that are still listed once it has ended.
pub async fn confirm_deletion(proxy: &Arc<Proxy>, id: &ResourceId, origin: &Arc<Origin>) -> Result<(), store::Error> {
    let mut staples = staples_below(proxy, id);
    if staples.is_empty() {
        return Ok(());
    }
    let listed = proxy.store.reader().await?.listed(&staples).await?;
    staples.retain(|staple| listed.contains_key(staple.key()));
    requery(proxy, &staples, origin).await
}

fn staples_below(proxy: &Proxy, id: &ResourceId) -> Vec<ResourceId> {
    proxy.store.catalog().stapled.below(id).map(|record| record.id.clone()).collect()
}

/// Waits for the rows, but not long.
async fn requery(proxy: &Arc<Proxy>, staples: &[ResourceId], origin: &Arc<Origin>) -> Result<(), store::Error> {
    let requeries: Vec<_> = staples.iter().map(|staple| reconcile(&proxy.store, staple, origin)).collect();
    let operations = staples.iter().zip(try_join_all(requeries).await?);
    let opened = operations.filter_map(|(staple, operation)| Some((staple, operation?)));
    let waits: Vec<_> = opened.map(|(staple, operation)| settling::settled(proxy, staple, operation)).collect();
    let _ = timeout(settling::PROMPT, stream::iter(waits).buffer_unordered(AWAITED_AT_ONCE).count()).await;
    Ok(())
}
