//! Keeping the rows of stapled resources level with their staples, and with writes that were not tracked.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::arm::{ResourceId, Verb};
use crate::server::model::forwarding::FarRequest;
use crate::server::model::tracking::{Entry, Origin};
use crate::server::store::{self, Batch, Store};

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
pub async fn requery_after(store: &Store, far: &FarRequest, origin: &Arc<Origin>) -> Result<(), store::Error> {
    store.refresh().await?;
    let mut staples = Vec::new();
    {
        let stapled = &store.catalog().stapled;
        staples.extend(stapled.of(&far.subject).cloned());
        if far.effect == Some(Verb::Delete) || far.subject.is_collection() {
            staples.extend(stapled.below(&far.subject).map(|record| record.id.clone()));
        }
    }
    let requeries: Vec<_> = staples.iter().map(|staple| reconcile(store, staple, origin)).collect();
    try_join_all(requeries).await.map(drop)
}
