//! Passing requests on to the server of a forwarded plane.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::header::ACCEPT;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::links::{Owner, Rewriter};
use super::upstream::Failure;
use super::write::Write;
use super::{Call, Proxy, far_groups, gateway, read, staples};
use crate::arm::message::{self, Reply, Streamed, streamed};
use crate::arm::{ApiError, Page, Path, Verb, header};
use crate::server::model::forwarding::FarRequest;
use crate::server::model::routing::Route;

/// Longer than two heartbeats of a far feed.
const STREAM_PATIENCE: Duration = Duration::from_secs(25);

pub async fn forward(proxy: &Arc<Proxy>, mut call: Call, far: &FarRequest) -> Result<Streamed, ApiError> {
    let is_poll = call.is_read() && far.is_understood && far.subject.is_operation();
    if is_poll {
        return read::poll(proxy, call, &far.subject).await;
    }
    let is_write = far.effect.is_some();
    if is_write {
        // No commit stands between a lock that another replica has just set and this write.
        proxy.store.refresh().await?;
    }
    let route = proxy.store.look_up(|catalog| far.admit(catalog, &call.caller)).await?;
    if far.is_forgetting {
        // Which rows of a whole provider would go is known only there.
        let named = call.query().get("resourceId")?.map(|id| id.parse()).transpose()?;
        proxy.store.catalog().check_locks(&named.unwrap_or(far.subject.plane()), Verb::Delete)?;
    }
    if is_write && call.query().is_dry_run()? {
        if !far.subject.is_in_radius_plane() {
            return Ok(streamed(message::ok(&json!({}))));
        }
        require_dry_runs(proxy, &call, &route).await?;
    }
    let has_effect = is_write && !call.query().is_dry_run()?;
    if has_effect {
        far_groups::prepare(proxy, &call, far, &route).await?;
    }
    let staple = proxy.store.catalog().stapled.of(&far.subject).cloned();
    if let Some(staple) = staple
        && has_effect
        && far.is_understood
    {
        let target = Path::decode(&far.raw_path)?.try_into()?;
        let write = Write::new(&call, &target)?.under_staple(staple);
        return gateway::write(proxy, call, write).await.map(streamed);
    }
    let wants_events = header::text(&call.headers, &ACCEPT).is_some_and(|types| types.contains("text/event-stream"));
    let target = if call.query.is_empty() { far.raw_path.clone() } else { format!("{}?{}", far.raw_path, call.query) };
    let mut request = call.forwarded(&target)?;
    request.hold_to_callers_rights(proxy, &call, &far.subject, &far.right);
    if wants_events && call.is_read() {
        let deadline = proxy.deadline().max(Instant::now() + STREAM_PATIENCE);
        let events = proxy.upstream.stream(&route, &mut request, deadline).await.map_err(explain)?;
        return Ok(while_allowed(proxy, call, far.clone(), events));
    }
    let outcome = proxy.upstream.call(&route, &mut request, proxy.deadline()).await;
    let is_refused = outcome.as_ref().is_ok_and(|reply| reply.status().is_client_error());
    if has_effect && !is_refused {
        // If the database is away, the sweep makes up for it.
        let _ = staples::requery_after(proxy, far, &call.origin).await;
    }
    let mut reply = outcome.map_err(explain)?;
    let has_deleted = has_effect && far.effect == Some(Verb::Delete) && matches!(reply.status().as_u16(), 200 | 204);
    if has_deleted {
        far_groups::confirm_deletion(proxy, &call, &far.subject, &route).await;
    }
    rewrite_links(proxy, &call, far, &route, &mut reply).await?;
    Ok(streamed(reply))
}

async fn rewrite_links(
    proxy: &Proxy,
    call: &Call,
    far: &FarRequest,
    route: &Route,
    reply: &mut Reply,
) -> Result<(), ApiError> {
    let mut rewriter = Rewriter::new(proxy, route, &call.root, &far.raw_path);
    rewriter.headers(reply.status(), reply.headers_mut(), &far.subject);
    rewriter.next_link(reply);
    let identity = call.caller.identity().to_owned();
    let owner = Owner { identity, resource: far.subject.clone(), verb: far.right.to_string(), operation: None };
    let saved = read::save(proxy, rewriter.into_links(&owner)).await;
    // A 503 would say that the write was not made.
    if far.effect.is_some() { Ok(()) } else { saved }
}

/// Any server but `ucp` would ignore the parameter and make the write. Only `ucp` has a feed.
async fn require_dry_runs(proxy: &Proxy, call: &Call, route: &Route) -> Result<(), ApiError> {
    let plane = route.0.id.plane();
    let mut request = proxy.own_get(&format!("{}/changes?$top=1", plane.url_path()), &call.origin)?;
    let reply = proxy.upstream.call(route, &mut request, proxy.deadline()).await.map_err(explain)?;
    let page: Option<Page<Value>> = crate::arm::json::decode(reply.body()).ok();
    if page.is_some_and(|page| page.cursor.is_some()) {
        return Ok(());
    }
    let status = reply.status();
    Err(ApiError::bad_request(format!(
        "The server of {plane} may not know dry runs, so nothing was sent: asked for the plane's feed, it answered {status}."
    )))
}

/// Ends a stream when this server stops, and before the first part that its caller may no longer read.
fn while_allowed(proxy: &Arc<Proxy>, call: Call, far: FarRequest, events: Streamed) -> Streamed {
    let store = proxy.store.clone();
    let is_allowed = move || {
        let (store, caller, far) = (store.clone(), call.caller.clone(), far.clone());
        async move {
            let has_session = store.has_session_ended(&caller).await.is_ok_and(|has_ended| !has_ended);
            let catalog = store.catalog();
            let is_signed_in = has_session && caller.is_valid(&catalog) && store.require_fresh_access(&caller).is_ok();
            is_signed_in && far.check_rights(&catalog, &caller).is_ok()
        }
    };
    events.map(|body| {
        let frames = BodyStream::new(body).take_while(move |_| is_allowed());
        StreamBody::new(frames.take_until(proxy.stopping.clone().cancelled_owned())).boxed_unsync()
    })
}

fn explain(Failure { mut error, .. }: Failure) -> ApiError {
    if error.detail.code == "ProviderAuthenticationFailed" {
        error.detail.message = "The plane's server answered 401. An Owner can give the plane a token for it with \
                                `ucp plane create --token-file`."
            .into();
    }
    error
}
