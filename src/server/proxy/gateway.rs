//! The one path of every write: check the body, admit and record, guard, forward, settle, reply.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use http::StatusCode;
use tokio::time::Instant;

use super::conformance::{self, Conforming};
use super::outgoing::Outgoing;
use super::upstream::Failure;
use super::write::{Admitted, Links};
pub use super::write::{Write, being_deleted};
use super::{Call, Proxy, built_in, mixing, policies, settling, staples};
use crate::arm::json::off_reactor;
use crate::arm::message::{self, Reply};
use crate::arm::query::DRY_RUN;
use crate::arm::reply::{Envelope, POLL_HEADERS, Verdict, classify};
use crate::arm::{ApiError, ResourceId, Verb};
use crate::server::in_place::pin_in_place;
use crate::server::model::catalog::Catalog;
use crate::server::model::policies::Policies;
use crate::server::model::tracking::Ticket;
use crate::server::store::{self, Batch, Store};

const COMMIT_RETRY: Duration = Duration::from_millis(500);

/// Makes a write for a client, if it has the right.
pub async fn write_as_caller(proxy: &Arc<Proxy>, call: Call, target: &ResourceId) -> Result<Reply, ApiError> {
    let request = Write::new(&call, target)?;
    proxy.store.look_up(|catalog| call.caller.require(catalog, &request.resource, &request.right)).await?;
    write(proxy, call, request).await
}

/// Makes a write. Run it on a task that outlives the client's connection, or the record must be recovered.
pub async fn write(proxy: &Arc<Proxy>, call: Call, write: Write) -> Result<Reply, ApiError> {
    let write = Arc::new(write);
    let route = proxy.store.look_up(|catalog| catalog.route(&write.resource, &write.intent.version)).await?;
    write.asked()?;
    let is_dry_run = write.is_dry_run;
    let mut reply = if route.is_built_in() {
        pin_in_place(|| built_in::write(proxy, call, write)).await?
    } else if is_dry_run {
        Box::pin(rehearse(proxy, call, write)).await?
    } else {
        pin_in_place(|| track(proxy, call, write)).await?
    };
    if is_dry_run {
        if reply.status().is_success() {
            *reply.status_mut() = StatusCode::OK;
        }
        for (name, _) in POLL_HEADERS {
            reply.headers_mut().remove(name);
        }
    }
    Ok(reply)
}

/// The request for a provider that has an address.
fn outgoing(proxy: &Proxy, call: &mut Call, write: &Write) -> Result<Outgoing, ApiError> {
    let target = match write.stapled {
        // Confirmations are for the far side, which guards its own resources.
        Some(_) => format!("{}?{}", write.target.url_path(), call.query),
        None => call.target(&write.target),
    };
    let mut request = call.forwarded(&target)?;
    // A cascade acts by the rights of whoever made the staple.
    if write.stapled.is_some() && write.for_deletion.is_none() {
        request.hold_to_callers_rights(proxy, call, write.subject(), &write.right);
    }
    Ok(request)
}

/// Makes every check of a write, and records nothing. Only a provider that obeys `dryRun` hears of it.
async fn rehearse(proxy: &Proxy, mut call: Call, write: Arc<Write>) -> Result<Reply, ApiError> {
    // A provider that missed another spelling of it would make the write.
    call.query = format!("{}&{DRY_RUN}=true", call.query().without(&[DRY_RUN]));
    let mut request = outgoing(proxy, &mut call, &write)?;
    let call = &call;
    proxy.store.refresh().await?;
    conformance::check(proxy, call, &write).await?;
    let passed = policies::screen(proxy, call, &write).await?;
    let deadline = proxy.deadline();
    let own = write.clone();
    let admit = move |batch: &mut Batch, catalog: &Catalog| {
        batch.with_entry(&own.resource, catalog, |entry, batch| own.admit(entry, batch, catalog))
    };
    let admitted = proxy.store.change(write.needs(), admit).await??;
    policies::check(proxy, call, &write, &admitted, passed, &mut request, deadline).await?;
    let ties = write.guard(proxy, &admitted, &request.headers, &request.body, deadline).await?;
    request.headers.extend(ties);
    let obeys = proxy.store.catalog().declared(&write.resource).is_some_and(|declared| declared.dry_run);
    if !obeys || admitted.route.is_built_in() {
        return Ok(message::ok(&serde_json::json!({})));
    }
    Ok(proxy.upstream.call(&admitted.route, &mut request, deadline).await?)
}

/// A write to a provider that has an address.
async fn track(proxy: &Arc<Proxy>, mut call: Call, write: Arc<Write>) -> Result<Reply, ApiError> {
    let mut request = outgoing(proxy, &mut call, &write)?;
    let began = Instant::now();
    let (admitted, passed, ticket, deadline) = loop {
        let conforming = conformance::check(proxy, &call, &write).await?;
        let passed = policies::screen(proxy, &call, &write).await?;
        // Taken before the record is written, so that it passes before the record is due.
        let deadline = proxy.deadline();
        match open(&proxy.store, write.clone(), conforming).await? {
            Ok(Some((admitted, ticket))) => break (admitted, passed, ticket, deadline),
            Ok(None) => {}
            Err(refusal) => mixing::wait_for_turn(refusal, began).await?,
        }
    };

    let mut outcome = forward(proxy, &call, &write, &admitted, passed, &mut request, deadline).await;
    let mut verdict = match &outcome {
        Ok(reply) => match off_reactor(reply.body(), || classify(&call.method, write.subject(), reply)) {
            // A group goes only when a GET has confirmed that each of its resources has.
            Verdict::Deleted if write.for_deletion.is_some() => Verdict::Done,
            verdict => verdict,
        },
        Err(Failure { sent: true, error }) => Verdict::Unknown(error.detail.brief()),
        Err(Failure { sent: false, .. }) => Verdict::Rejected { absent: false },
    };
    if let Ok(reply) = &outcome {
        proxy.add_references(write.subject(), reply.body(), verdict.resource_mut()).await;
    }
    let links = match &mut outcome {
        Ok(reply) => write.rewrite(proxy, &admitted.route, &call, reply, &mut verdict),
        Err(_) => Links::default(),
    };
    // What was asked for is listed for a resource that the provider has accepted but not shown.
    let mut asked = match verdict {
        Verdict::Running { resource: None, .. } => {
            off_reactor(&call.body, || Envelope::parse(&call.body)).unwrap_or_default()
        }
        _ => Envelope::default(),
    };
    proxy.add_references(write.subject(), &call.body, Some(&mut asked)).await;

    let is_deleted = write.intent.verb == Verb::Delete && matches!(verdict, Verdict::Deleted | Verdict::Done);
    let may_delete = write.intent.verb == Verb::Delete && !matches!(verdict, Verdict::Rejected { .. });
    let stapled_parent = write.stapled.clone().filter(|_| may_delete);
    let settlement = Arc::new(Settlement { write, ticket, verdict, links, asked });
    match settle(&proxy.store, settlement.clone()).await {
        Ok(None) if !is_deleted => {}
        Ok(requery) => Box::pin(settling::wait_for(proxy, &settlement.write.resource, requery, is_deleted)).await,
        // The open record would repair the row by itself, but knows no poll URL.
        Err(_) => drop(proxy.tasks.spawn(keep_trying(proxy.clone(), settlement, deadline))),
    }
    if let Some(parent) = stapled_parent {
        // If the database is away, the sweep makes up for it.
        let _ = Box::pin(staples::follow_deletion(proxy, &parent, &call.origin)).await;
    }
    Ok(outcome?)
}

/// Commits the record of this request. Nothing is forwarded without one.
/// Gives nothing if the body must be checked again.
async fn open(
    store: &Store,
    write: Arc<Write>,
    conforming: Conforming,
) -> Result<Result<Option<(Admitted, Ticket)>, ApiError>, store::Error> {
    let needs = write.needs();
    let open = move |batch: &mut Batch, catalog: &Catalog| {
        if !conforming.holds(&write, catalog) {
            return Ok(None);
        }
        let (admitted, ticket, is_alone) = batch.with_entry(&write.resource, catalog, |entry, batch| {
            let admitted = write.admit(entry, batch, catalog)?;
            if admitted.route.is_built_in() {
                return Err(built_in::route_changed());
            }
            let ticket = entry.open(&write.resource, write.intent.clone(), &mut batch.at);
            Ok((admitted, ticket, entry.pending.operations.len() == 1))
        })?;
        // An entry that others are changing too would most likely be stale by then.
        if is_alone {
            batch.keep(&write.resource);
        }
        Ok(Some((admitted, ticket)))
    };
    store.change(needs, open).await
}

async fn forward(
    proxy: &Proxy,
    call: &Call,
    write: &Write,
    admitted: &Admitted,
    passed: Option<Policies>,
    request: &mut Outgoing,
    deadline: Instant,
) -> Result<Reply, Failure> {
    let proposal = policies::check(proxy, call, write, admitted, passed, request, deadline).await?;
    let ties = write.guard(proxy, admitted, &request.headers, &request.body, deadline).await?;
    request.headers.extend(ties);
    // Beside the call, so that a costly `Audit` rule cannot use up the provider's time.
    let audit = async {
        if let Some((policies, proposal)) = admitted.policies.as_ref().zip(proposal.as_ref()) {
            policies::audit(call, &write.resource, policies, proposal).await;
        }
    };
    let (outcome, ()) = join(pin!(proxy.upstream.call(&admitted.route, request, deadline)), pin!(audit)).await;
    outcome
}

struct Settlement {
    write: Arc<Write>,
    ticket: Ticket,
    verdict: Verdict,
    links: Links,
    asked: Envelope,
}

/// Commits the outcome. Returns the requery that the reply should wait for, if one is needed.
async fn settle(store: &Store, settlement: Arc<Settlement>) -> Result<Option<i64>, store::Error> {
    let needs = settlement.write.entry();
    let settle = move |batch: &mut Batch, catalog: &Catalog| {
        let Settlement { write, ticket, verdict, links, asked } = &*settlement;
        links.save(ticket.number, batch);
        batch.with_entry(&write.resource, catalog, |entry, batch| {
            entry.answer(*ticket, &write.intent, verdict.clone(), || asked.clone(), &mut batch.at)
        })
    };
    store.change(needs, settle).await
}

async fn keep_trying(proxy: Arc<Proxy>, settlement: Arc<Settlement>, deadline: Instant) {
    while Instant::now() < deadline && !proxy.stopping.is_cancelled() {
        tokio::time::sleep(COMMIT_RETRY).await;
        if settle(&proxy.store, settlement.clone()).await.is_ok() {
            return;
        }
    }
}
