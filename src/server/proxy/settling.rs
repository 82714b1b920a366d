//! Makes the calls that the tracking protocol asks for, and commits their answers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::Proxy;
use super::links::Rewriter;
use crate::arm::json::off_reactor;
use crate::arm::message::Reply;
use crate::arm::reply::{Progress, Setback, Sighting, progress};
use crate::arm::{ApiError, ErrorDetail, Item, ResourceId, Verb};
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Staple;
use crate::server::model::routing::Route;
use crate::server::model::tracking::{ChildCheck, Entry, Operation, Origin, Phase, Task, Ticket};
use crate::server::store::{self, Batch};

/// How long a reply waits for its row. After that it is relayed anyway, and the open record repairs the row.
pub(super) const PROMPT: Duration = Duration::from_secs(3);
/// How often a waiting reply looks for a requery made by another replica.
const RECHECK: Duration = Duration::from_millis(25);

/// A leased call, and where it goes.
pub struct Claim {
    id: ResourceId,
    staple: Option<Staple>,
    route: Route,
    task: Task,
}

#[derive(Clone)]
enum Answer {
    Polled(i64, Progress),
    Requeried(Ticket, Sighting),
    Interrupted,
}

fn claims(
    entry: &mut Entry,
    batch: &mut Batch,
    catalog: &Catalog,
    lease: fn(&mut Entry, &mut Batch) -> Vec<Task>,
) -> Vec<Claim> {
    let tasks = lease(entry, batch);
    let Some(route) = catalog.route_of(entry.id()) else {
        // A provider can go only when it has no rows, so these were the last looks for a late write.
        if !tasks.is_empty() {
            entry.forget(&Arc::default(), &mut batch.at);
        }
        return Vec::new();
    };
    let staple = catalog.get::<Staple>(entry.id().key());
    tasks
        .into_iter()
        .map(|task| Claim { id: entry.id().clone(), staple: staple.cloned(), route: route.clone(), task })
        .collect()
}

fn all_due(entry: &mut Entry, batch: &mut Batch) -> Vec<Task> {
    entry.claim(&mut batch.at)
}

/// Leases whatever is due for one resource.
pub async fn claim(proxy: &Proxy, id: &ResourceId) -> Result<Vec<Claim>, store::Error> {
    proxy.store.update(id, |entry, batch, catalog| claims(entry, batch, catalog, all_due)).await
}

/// Makes leased calls, and those that their answers make due at once.
pub async fn perform(proxy: Arc<Proxy>, claims: Vec<Claim>) {
    let mut steps: FuturesUnordered<_> = claims.into_iter().map(|claim| step(&proxy, claim)).collect();
    while let Some(next) = steps.next().await {
        // If the commit failed, the lease runs out and the call is made again.
        steps.extend(next.unwrap_or_default().into_iter().map(|claim| step(&proxy, claim)));
    }
}

async fn step(proxy: &Proxy, claim: Claim) -> Result<Vec<Claim>, store::Error> {
    let answer = proxy.stopping.run_until_cancelled(ask(proxy, &claim)).await.unwrap_or(Answer::Interrupted);
    let Claim { id, task, .. } = claim;
    let drift = proxy.metrics.drift_repaired.clone();
    let report = move |entry: &mut Entry, batch: &mut Batch, catalog: &Catalog| {
        let events = entry.announcements.len();
        match answer.clone() {
            Answer::Polled(operation, progress) => entry.polled(operation, progress, &mut batch.at),
            Answer::Requeried(ticket, sighting) => entry.requeried(ticket, sighting, &mut batch.at),
            Answer::Interrupted => {
                entry.release(&task, &batch.at);
                return Vec::new();
            }
        }
        if entry.announcements.len() > events
            && matches!(&task, Task::Requery { intent, .. } if intent.verb == Verb::Refresh)
        {
            let drift = drift.clone();
            batch.on_commit(move || {
                drift.inc();
            });
        }
        claims(entry, batch, catalog, all_due)
    };
    proxy.store.update(&id, report).await
}

async fn ask(proxy: &Proxy, Claim { id, staple, route, task }: &Claim) -> Answer {
    match task {
        Task::Requery { ticket, intent } => {
            let target = match staple {
                Some(staple) => staple.resource_id.target(&staple.api_version),
                None => id.target(route.version_for(id, &intent.version)),
            };
            let reply = get(proxy, "requery", route, target, &intent.origin).await;
            let sighting = async { proxy.sighting(staple.as_ref().map_or(id, |it| &it.resource_id), &reply?).await };
            Answer::Requeried(*ticket, sighting.await)
        }
        Task::Poll { operation, poll, origin } => {
            let reply = get(proxy, "poll", route, poll.url.clone(), origin).await;
            let read = |reply: Reply| off_reactor(reply.body(), || progress(poll.style, &reply));
            let mut progress = reply.map_or_else(Progress::Retry, read);
            if let Progress::Running { moved_to: Some(url), .. } = &mut progress {
                *url = Rewriter::new(proxy, route, &proxy.url, &poll.url).target(url);
            }
            Answer::Polled(*operation, progress)
        }
    }
}

/// A GET of our own, in a trace that is linked to the request that caused it.
pub async fn get(
    proxy: &Proxy,
    purpose: &'static str,
    route: &Route,
    target: String,
    origin: &Origin,
) -> Result<Reply, Setback> {
    let call = async {
        let mut request = proxy.own_get(&target, origin)?;
        let _span = proxy.tracer.follow_up(purpose, origin.traceparent.as_deref(), &mut request.headers);
        Ok(proxy.upstream.call(route, &mut request, proxy.deadline()).await?)
    };
    call.await.map_err(|error: ApiError| Setback::from(*error.detail))
}

/// Waits, but not long, until a requery has settled this operation or failed, and after a deletion
/// those of the rows below too. Replies that wait for one resource share its one GET.
pub async fn wait_for(proxy: &Arc<Proxy>, id: &ResourceId, operation: Option<i64>, is_deletion: bool) {
    let wait = async {
        if let Some(operation) = operation {
            settled(proxy, id, operation).await?;
        }
        let mut pause = Duration::from_millis(2);
        while is_deletion && proxy.store.reader().await?.job::<ChildCheck>(id.key()).await?.is_some() {
            proxy.store.signals.work_due.notify_one();
            tokio::time::sleep(pause).await;
            pause = RECHECK.min(pause * 2);
        }
        Ok::<_, store::Error>(())
    };
    let _ = timeout(PROMPT, wait).await;
}

/// Tells the protocol of an end that a client's poll showed, and waits for the row.
pub async fn report_end(proxy: &Arc<Proxy>, id: &ResourceId, operation: i64, end: Progress, is_deletion: bool) {
    let id = &proxy.store.catalog().stapled.of(id).unwrap_or(id).clone();
    let report = proxy.store.update(id, move |entry, batch, _| entry.polled(operation, end.clone(), &mut batch.at));
    if let Ok(Ok(())) = timeout(PROMPT, report).await {
        wait_for(proxy, id, Some(operation), is_deletion).await;
    }
}

/// Settles a row that is listed as running, since a client's read has shown the resource at rest.
pub async fn report_rest(proxy: &Arc<Proxy>, id: &ResourceId, origin: &Arc<Origin>, is_deletion: bool) {
    let own_proxy = proxy.clone();
    let own_id = id.clone();
    let origin = origin.clone();
    // On a task of its own, so that the leases are used even if the client hangs up.
    let look = proxy.tasks.spawn(async move {
        let hasten = |entry: &mut Entry, batch: &mut Batch, catalog: &Catalog| {
            entry.hasten(&batch.at).then(|| claims(entry, batch, catalog, all_due))
        };
        let Some(claims) = own_proxy.store.update(&own_id, hasten).await? else {
            own_proxy.store.running.forget(&own_id);
            return Ok(());
        };
        perform(own_proxy.clone(), claims).await;
        // An operation's status may end later than its resource does.
        let requery = move |entry: &mut Entry, batch: &mut Batch, _: &Catalog| {
            entry.is_listed_as_running().then(|| entry.refresh(origin.clone(), "", &mut batch.at))
        };
        let requery = own_proxy.store.update(&own_id, requery).await?;
        wait_for(&own_proxy, &own_id, requery, is_deletion).await;
        Ok::<_, store::Error>(())
    });
    let _ = timeout(PROMPT, look).await;
}

pub async fn settled(proxy: &Arc<Proxy>, id: &ResourceId, operation: i64) -> Result<(), store::Error> {
    loop {
        let look = move |entry: &mut Entry, batch: &mut Batch, catalog: &Catalog| {
            let hurry = |entry: &mut Entry, batch: &mut Batch| entry.hurry(&mut batch.at).into_iter().collect();
            entry.is_awaited(operation).then(|| claims(entry, batch, catalog, hurry))
        };
        // On a task of its own, so that a lease that was taken is used even if this wait is given up.
        let own_proxy = proxy.clone();
        let own_id = id.clone();
        let attempt = proxy.tasks.spawn(async move {
            let Some(claims) = own_proxy.store.update(&own_id, look).await? else { return Ok(true) };
            let committed = own_proxy.store.signals.commits.notified();
            own_proxy.tasks.spawn(perform(own_proxy.clone(), claims));
            let _ = timeout(RECHECK, committed).await;
            Ok(false)
        });
        if attempt.await.unwrap_or(Ok::<_, store::Error>(true))? {
            return Ok(());
        }
    }
}

/// Requeries a resource and waits. Returns the row, or why the provider's answer settled nothing.
pub async fn requery(
    proxy: &Arc<Proxy>,
    id: &ResourceId,
    origin: &Arc<Origin>,
) -> Result<Result<Option<Item>, ErrorDetail>, store::Error> {
    let origin = origin.clone();
    let operation =
        proxy.store.update(id, move |entry, batch, _| entry.refresh(origin.clone(), "", &mut batch.at)).await?;
    settled(proxy, id, operation).await?;
    let outcome = move |entry: &mut Entry, _: &mut Batch, _: &Catalog| {
        // The requery's own record may have been merged into an older one that is stuck in the same way.
        let own =
            |op: &&Operation| op.since >= operation && op.intent.verb == Verb::Refresh && op.phase != Phase::Watching;
        let error = entry.pending.operations.iter().filter(own).find_map(|op| op.error.clone());
        error.map_or_else(|| Ok(entry.row.as_ref().map(|row| row.item.clone())), Err)
    };
    proxy.store.update(id, outcome).await
}
