//! The change feed: as pages, as a stream, and as the history of one resource.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::inventory::View;
use crate::arm::message::{self, Reply, Streamed, set, streamed};
use crate::arm::query::bad_skip_token;
use crate::arm::{ApiError, Page, ResourceId, header};
use crate::server::model::access::Caller;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::Store;

const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often a quiet stream checks that its caller may still read.
const ACCESS_CHECK: Duration = Duration::from_millis(400);
/// The events that one page may look at.
const BUDGET: usize = 4000;
const PAGE_BYTES: usize = 1 << 20;

fn gone() -> ApiError {
    let message =
        "The changes after this cursor are not all known. List the resources again, and follow from that cursor.";
    ApiError::new(StatusCode::GONE, "CursorExpired", message)
}

fn as_group(scope: &ResourceId) -> Option<&ResourceId> {
    scope.group_key().map(|_| scope)
}

pub async fn changes(proxy: &Arc<Proxy>, call: &Call, scope: &ResourceId) -> Result<Streamed, ApiError> {
    let view = proxy.store.look_up(|catalog| View::new(catalog, &call.caller, scope)).await?;
    let query = call.query();
    let top = query.top()?;
    let resumed = header::text(&call.headers, &HeaderName::from_static("last-event-id")).map(Into::into);
    let bad_cursor = |_| ApiError::bad_request("'after' must be the cursor of a page, or the id of an event.");
    let after = resumed.or(query.get("after")?).map(|cursor| cursor.parse::<u64>().map_err(bad_cursor)).transpose()?;
    let is_stream = header::text(&call.headers, &ACCEPT).is_some_and(|accepted| accepted.contains("text/event-stream"));

    let start = match after {
        Some(after) => i64::try_from(after).map_err(|_| gone())?,
        None => proxy.store.reader().await?.counters().await?.number,
    };
    let mut events = Vec::new();
    let mut cursor = start;
    let mut spent = 0;
    let mut bytes = 0;
    let mut has_more = true;
    // One more than a page shows whether a link to the next would lead anywhere.
    while has_more && events.len() <= top && spent < BUDGET && bytes < PAGE_BYTES {
        let limit = top + 1 - events.len();
        let stretch = proxy.store.events(as_group(scope), cursor, limit).await?.ok_or_else(gone)?;
        let catalog = proxy.store.catalog();
        if start < catalog.feed_start(scope.plane_key()) {
            return Err(gone());
        }
        bytes += stretch.events.iter().map(|event| event.bytes()).sum::<usize>();
        events.extend(stretch.events.into_iter().filter(|event| view.shows(&catalog, event)));
        cursor = stretch.end;
        spent += limit.max(50);
        has_more = !stretch.is_last;
    }
    if events.len() > top {
        events.truncate(top);
        cursor = events[top - 1].number;
        has_more = true;
    }
    // A group that has gone still tells of its last changes.
    if events.is_empty() && !has_more {
        proxy.store.look_up(|catalog| catalog.require_scope(scope).map(drop)).await?;
    }
    if is_stream {
        return Ok(stream(proxy.clone(), call.caller.clone(), scope.clone(), start));
    }
    let next_link = has_more.then(|| format!("{}/changes?after={cursor}&$top={top}", call.url(scope)));
    let value = events.iter().map(|event| &event.json).collect();
    Ok(streamed(message::ok(&Page { value, next_link, cursor: Some(cursor.to_string()) })))
}

/// One open stream. It reads only when its client does, so a slow one holds a cursor and nothing else.
struct Follower {
    proxy: Arc<Proxy>,
    caller: Arc<Caller>,
    scope: ResourceId,
    cursor: i64,
    newest: watch::Receiver<i64>,
    last_sent: Option<Instant>,
}

impl Follower {
    /// The next text to send; nothing at the end.
    async fn next(&mut self) -> Option<String> {
        let mut text = String::new();
        while text.is_empty() {
            if self.last_sent.is_some() {
                let news = timeout(ACCESS_CHECK, self.newest.wait_for(|newest| *newest > self.cursor));
                drop(self.proxy.stopping.run_until_cancelled(news).await?);
            }
            // A client that is cut off asks again, and learns the reason from the status.
            let stretch = self.proxy.store.follow(as_group(&self.scope), self.cursor).await.ok()??;
            self.proxy.store.require_fresh_access(&self.caller).ok()?;
            if self.proxy.store.has_session_ended(&self.caller).await.ok()? {
                return None;
            }
            let catalog = self.proxy.store.catalog();
            if self.cursor < catalog.feed_start(self.scope.plane_key()) {
                return None;
            }
            if !self.caller.is_valid(&catalog) {
                return None;
            }
            let view = View::new(&catalog, &self.caller, &self.scope).ok()?;
            for event in stretch.events.iter().filter(|event| view.shows(&catalog, event)) {
                let _ = write!(text, "id: {}\ndata: {}\n\n", event.number, event.json);
            }
            self.cursor = stretch.end;
            if text.is_empty() && self.last_sent.is_none_or(|sent| sent.elapsed() >= HEARTBEAT) {
                // The id keeps the cursor of a quiet scope from growing too old.
                text = format!(": heartbeat\nid: {}\n\n", self.cursor);
            }
        }
        self.last_sent = Some(Instant::now());
        Some(text)
    }
}

fn stream(proxy: Arc<Proxy>, caller: Arc<Caller>, scope: ResourceId, cursor: i64) -> Streamed {
    let follower =
        Follower { newest: proxy.store.signals.events.subscribe(), proxy, caller, scope, cursor, last_sent: None };
    let frames = futures_util::stream::unfold(follower, |mut follower| async move {
        Some((Ok(Frame::data(Bytes::from(follower.next().await?))), follower))
    });
    let mut response = Streamed::new(StreamBody::new(frames).boxed_unsync());
    set(response.headers_mut(), CONTENT_TYPE, "text/event-stream");
    set(response.headers_mut(), CACHE_CONTROL, "no-store");
    set(response.headers_mut(), HeaderName::from_static("x-accel-buffering"), "no");
    response
}

/// The events of the resource that `resourceId` names, newest first.
pub async fn history(store: &Store, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let query = call.query();
    let top = query.top()?;
    let id = super::repair::named_resource(store, call, plane).await?;
    store.look_up(|catalog| call.caller.require(catalog, &id, "read")).await?;
    let before = query.position()?.map_or(Ok(i64::MAX), |position| position.parse().map_err(|_| bad_skip_token()))?;
    let (mut events, rest) = store.reader().await?.history(&id, before, top).await?;
    let catalog = store.catalog();
    let view = View::new(&catalog, &call.caller, &id)?;
    let has_reached_hidden = events.last().is_some_and(|event| !view.shows(&catalog, event));
    events.retain(|event| view.shows(&catalog, event));
    let rest = rest.filter(|_| !has_reached_hidden);
    let next_link = rest.map(|rest| query.next_link(&(call.url(plane) + "/history"), &rest.to_string()));
    Ok(message::ok(&Page::new(events.iter().map(|event| &event.json).collect(), next_link)))
}
