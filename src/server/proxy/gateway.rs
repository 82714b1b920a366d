//! The one path of every write: admit and record, guard, forward, settle, reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use tokio::time::Instant;

use super::links::{Link, Owner, Rewriter};
use super::upstream::Failure;
use super::{Call, Proxy, guard, settling};
use crate::arm::message::{self, Reply, set};
use crate::arm::reply::{Envelope, POLL_HEADERS, PollStyle, Verdict, classify};
use crate::arm::{ApiError, ResourceId, Verb};
use crate::server::model::catalog::Catalog;
use crate::server::model::protection::Confirmed;
use crate::server::model::routing::Route;
use crate::server::model::tracking::{Entry, Intent, Operation, Phase, Ticket};
use crate::server::store::{self, Batch};

const COMMIT_RETRY: Duration = Duration::from_millis(500);

/// A PUT, PATCH, DELETE or action on one resource.
pub struct Write {
    /// The URL that was called: the resource, and the action's name if it is one.
    target: ResourceId,
    resource: ResourceId,
    /// The right that it needs.
    right: String,
    intent: Intent,
    /// The stateful resources that it may destroy.
    pub confirmed: Confirmed,
    /// The group deletion that this is part of, and must not outlive.
    pub for_deletion: Option<String>,
}

impl Write {
    pub fn new(call: &Call, target: &ResourceId) -> Result<Self, ApiError> {
        let (resource, verb, right) = match (&call.method, target.split_action()) {
            (&Method::POST, Some((resource, action))) => (resource, Verb::Action, format!("{action}/action")),
            _ if target.is_collection() => return Err(ApiError::method_not_allowed(&call.method, target)),
            (&Method::POST, None) => (target.clone(), Verb::Action, "action".into()),
            (&Method::PUT, _) => (target.clone(), Verb::Put, "write".into()),
            (&Method::PATCH, _) => (target.clone(), Verb::Patch, "write".into()),
            (&Method::DELETE, _) => (target.clone(), Verb::Delete, "delete".into()),
            _ => return Err(ApiError::method_not_allowed(&call.method, target)),
        };
        let intent = Intent { verb, version: call.version(target)?.into_owned(), origin: call.origin.clone() };
        Ok(Self {
            target: target.clone(),
            resource,
            right,
            intent,
            confirmed: Confirmed::from_query(call.query()),
            for_deletion: None,
        })
    }

    /// Decides, against records that cannot change before the commit, whether the write may go ahead.
    fn admit(&self, entry: &Entry, catalog: &Catalog) -> Result<Admitted, ApiError> {
        let (id, verb) = (&self.resource, self.intent.verb);
        let route = catalog.route(id, &self.intent.version)?;
        let deletion = catalog.require_scope(id)?.and_then(|group| group.deletion.as_ref());
        if self.for_deletion.is_some() && self.for_deletion.as_ref() != deletion {
            return Err(ApiError::conflict("OperationCanceled", "The group's deletion has ended."));
        }
        let may_be_gone = || {
            entry.row.is_none()
                || entry.pending.operations.iter().any(|op| op.intent.verb == Verb::Delete && op.phase != Phase::Failed)
        };
        if deletion.is_some() && verb == Verb::Put && may_be_gone() {
            return Err(being_deleted(id));
        }
        catalog.check_locks(id, verb)?;
        if verb != Verb::Action && catalog.stateful(id).is_some() && entry.pending.is_forwarding() {
            return Err(guard::write_in_flight(id));
        }
        Ok(Admitted { route, is_changing: entry.pending.operations.iter().any(Operation::is_changing) })
    }
}

pub fn being_deleted(id: &ResourceId) -> ApiError {
    let message = format!("The resource group '{}' is being deleted.", id.group_name().unwrap_or_default());
    ApiError::conflict("ResourceGroupBeingDeleted", message).about(id)
}

/// Makes a write for a client, if it has the right.
pub async fn write_as_caller(proxy: &Arc<Proxy>, call: Call, target: &ResourceId) -> Result<Reply, ApiError> {
    let request = Write::new(&call, target)?;
    proxy.store.look_up(|catalog| call.caller.require(catalog, &request.resource, &request.right)).await?;
    if call.query().is_dry_run()? {
        return Box::pin(rehearse(proxy, call, request)).await;
    }
    write(proxy, call, request).await
}

/// Makes every check of a write, and records nothing. Only a provider that obeys `dryRun` hears of it.
async fn rehearse(proxy: &Proxy, mut call: Call, write: Write) -> Result<Reply, ApiError> {
    let write = Arc::new(write);
    let mut request = call.forwarded(call.target(&write.target))?;
    let deadline = proxy.deadline();
    let own = write.clone();
    let admit = move |entry: &mut Entry, _: &mut Batch, catalog: &Catalog| own.admit(entry, catalog);
    let admitted = proxy.store.update(&write.resource, admit).await??;
    guard(proxy, &write, &admitted, &mut request, deadline).await?;

    let obeys = proxy.store.catalog().declared(&write.resource).is_some_and(|declared| declared.dry_run);
    if !obeys && !admitted.route.is_built_in() {
        return Ok(message::ok(&serde_json::json!({})));
    }
    let mut reply = proxy.upstream.call(&admitted.route, request, deadline).await?;
    if reply.status().is_success() {
        *reply.status_mut() = StatusCode::OK;
    }
    for (name, _) in POLL_HEADERS {
        reply.headers_mut().remove(name);
    }
    Ok(reply)
}

/// Makes a write. Run it on a task that outlives the client's connection, or the record must be recovered.
pub async fn write(proxy: &Arc<Proxy>, mut call: Call, write: Write) -> Result<Reply, ApiError> {
    let write = Arc::new(write);
    let request = call.forwarded(call.target(&write.target))?;
    // Taken before the record is written, so that it passes before the record is due.
    let deadline = proxy.deadline();
    let (admitted, ticket) = open(proxy, write.clone()).await??;

    let mut outcome = forward(proxy, &write, &admitted, request, deadline).await;
    let mut verdict = match &outcome {
        Ok(reply) => match classify(&call.method, &write.resource, reply) {
            // A group goes only when a GET has confirmed that each of its resources has.
            Verdict::Deleted if write.for_deletion.is_some() => Verdict::Done,
            verdict => verdict,
        },
        Err(Failure { sent: true, error }) => Verdict::Unknown(error.detail.brief()),
        Err(Failure { sent: false, .. }) => Verdict::Rejected { absent: false },
    };
    let links = match &mut outcome {
        Ok(reply) if Rewriter::is_needed(reply.headers()) => {
            rewrite(proxy, &admitted.route, &call, &write, ticket, reply, &mut verdict)
        }
        _ => Vec::new(),
    };

    let (id, is_deleted) =
        (write.resource.clone(), call.method == Method::DELETE && matches!(verdict, Verdict::Deleted | Verdict::Done));
    let settlement = Arc::new(Settlement { write, ticket, verdict, links, asked: call.body });
    match settle(proxy, settlement.clone()).await {
        Ok(None) if !is_deleted => {}
        Ok(requery) => Box::pin(settling::wait_for(proxy, &id, requery, is_deleted)).await,
        // The open record would repair the row by itself, but knows no poll URL.
        Err(_) => drop(proxy.tasks.spawn(keep_trying(proxy.clone(), settlement, deadline))),
    }
    Ok(outcome?)
}

struct Admitted {
    route: Route,
    /// Whether an earlier PUT or PATCH may still be running.
    is_changing: bool,
}

/// Commits the record of this request. Nothing is forwarded without one.
async fn open(proxy: &Proxy, write: Arc<Write>) -> Result<Result<(Admitted, Ticket), ApiError>, store::Error> {
    let id = write.resource.clone();
    let open = move |entry: &mut Entry, batch: &mut Batch, catalog: &Catalog| {
        let admitted = write.admit(entry, catalog)?;
        Ok((admitted, entry.open(&write.resource, write.intent.clone(), &mut batch.at)))
    };
    proxy.store.update(&id, open).await
}

async fn guard(
    proxy: &Proxy,
    write: &Write,
    admitted: &Admitted,
    request: &mut Request<Bytes>,
    deadline: Instant,
) -> Result<(), ApiError> {
    let Write { resource, intent, confirmed, .. } = write;
    if !guard::applies(&proxy.store.catalog(), resource, intent.verb) {
        return Ok(());
    }
    Box::pin(guard::check(proxy, resource, intent, confirmed, admitted.is_changing, request, deadline)).await
}

async fn forward(
    proxy: &Proxy,
    write: &Write,
    admitted: &Admitted,
    mut request: Request<Bytes>,
    deadline: Instant,
) -> Result<Reply, Failure> {
    guard(proxy, write, admitted, &mut request, deadline).await?;
    proxy.upstream.call(&admitted.route, request, deadline).await
}

/// Points the reply's poll URLs at `ucp`, and the verdict's at the provider's registered address.
fn rewrite(
    proxy: &Proxy,
    route: &Route,
    call: &Call,
    write: &Write,
    ticket: Ticket,
    reply: &mut Reply,
    verdict: &mut Verdict,
) -> Vec<(String, Link)> {
    let base = write.target.url_path();
    let mut rewriter = Rewriter::new(proxy, route, &call.root, &base);
    if let Verdict::Running { poll: Some(poll), .. } = verdict {
        poll.url = rewriter.target(&poll.url);
        // Many frameworks answer a create with the resource's bare URL, which no ARM-RPC server would serve.
        if poll.style == PollStyle::Location && poll.url.eq_ignore_ascii_case(&base) {
            poll.url = write.resource.target(&write.intent.version);
            set(reply.headers_mut(), http::header::LOCATION, &poll.url);
        }
    }
    rewriter.headers(reply.status(), reply.headers_mut(), &write.resource);
    let (identity, resource, verb) = (call.caller.identity().to_owned(), write.resource.clone(), write.right.clone());
    rewriter.into_links(&Owner { identity, resource, verb, operation: Some(ticket.number) })
}

struct Settlement {
    write: Arc<Write>,
    ticket: Ticket,
    verdict: Verdict,
    links: Vec<(String, Link)>,
    asked: Bytes,
}

/// Commits the outcome. Returns the requery that the reply should wait for, if one is needed.
async fn settle(proxy: &Proxy, settlement: Arc<Settlement>) -> Result<Option<i64>, store::Error> {
    let id = settlement.write.resource.clone();
    let settle = move |entry: &mut Entry, batch: &mut Batch, _: &Catalog| {
        let Settlement { write, ticket, verdict, links, asked } = &*settlement;
        links.iter().for_each(|(name, link)| link.clone().save(name, batch));
        let asked = || Envelope::parse(asked).unwrap_or_default();
        entry.answer(*ticket, &write.intent, verdict.clone(), asked, &mut batch.at)
    };
    proxy.store.update(&id, settle).await
}

async fn keep_trying(proxy: Arc<Proxy>, settlement: Arc<Settlement>, deadline: Instant) {
    while Instant::now() < deadline && !proxy.stopping.is_cancelled() {
        tokio::time::sleep(COMMIT_RETRY).await;
        if settle(&proxy, settlement.clone()).await.is_ok() {
            return;
        }
    }
}
