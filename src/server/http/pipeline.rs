//! What happens to every request, in order: observe, shed load, authenticate, read the body, dispatch, audit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{EXPECT, HOST};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::timeout;

use super::peer::{Door, Peer};
use super::routes::Destination;
use super::{App, dispatch};
use crate::arm::message::{Streamed, set, streamed};
use crate::arm::query::{ALLOW_REMOVAL, Query};
use crate::arm::{ApiError, PATH_BASE, Path, header};
use crate::sdk::body_budget::{MAX_REQUEST, Unread};
use crate::server::model::access::Caller;
use crate::server::model::tracking::Origin;
use crate::server::proxy::Call;

const MAX_URL: usize = 16 << 10;

/// What the audit log and the metrics say about a request; filled in as it is learned.
struct Trail {
    route: &'static str,
    caller: Option<Arc<Caller>>,
    correlation: String,
}

/// A write runs on a task of its own, so that it is settled and audited even if the client hangs up.
pub async fn answer(app: Arc<App>, peer: &Arc<Peer>, request: Request<Incoming>) -> Streamed {
    if request.method().is_safe() {
        return observe(&app, peer, request).await;
    }
    let (tasks, peer) = (app.proxy.tasks.clone(), peer.clone());
    let task = tasks.spawn(Box::pin(async move { observe(&app, &peer, request).await }));
    task.await.unwrap_or_else(|error| streamed(ApiError::internal(error).into()))
}

async fn observe(app: &Arc<App>, peer: &Peer, mut request: Request<Incoming>) -> Streamed {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let is_probe = matches!(uri.path(), "/healthz" | "/readyz" | "/metrics");
    let span = (!is_probe).then(|| app.proxy.tracer.serve(&method, uri.path(), request.headers_mut()));
    let new_id = || uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string();
    let mut trail = Trail {
        route: "none",
        caller: None,
        correlation: short_id(request.headers(), &header::CORRELATION_ID).unwrap_or_else(new_id),
    };
    let echoed = request
        .headers()
        .get("x-ms-return-client-request-id")
        .and(request.headers().get(header::CLIENT_REQUEST_ID))
        .cloned();

    let mut response = handle(app, peer, request, &mut trail).await.unwrap_or_else(|error| streamed(error.into()));

    let status = response.status();
    set(response.headers_mut(), header::CORRELATION_ID, &trail.correlation);
    response.headers_mut().extend(echoed.map(|id| (header::CLIENT_REQUEST_ID, id)));
    app.proxy.metrics.request(trail.route, status, began.elapsed());
    span.into_iter().for_each(|span| span.end(status));
    if !method.is_safe() || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        audit(peer, &method, &uri, &trail, &response);
    }
    response
}

async fn handle(
    app: &Arc<App>,
    peer: &Peer,
    request: Request<Incoming>,
    trail: &mut Trail,
) -> Result<Streamed, ApiError> {
    let (parts, mut body) = request.into_parts();
    let (raw_path, query) = (parts.uri.path(), parts.uri.query().unwrap_or_default());
    if raw_path.len() + query.len() > MAX_URL {
        return Err(ApiError::new(StatusCode::URI_TOO_LONG, "UriTooLong", "The URL is longer than 16 KiB."));
    }
    let based = raw_path.get(..PATH_BASE.len()).is_some_and(|start| start.eq_ignore_ascii_case(PATH_BASE))
        && matches!(raw_path.as_bytes().get(PATH_BASE.len()), None | Some(b'/'));
    let destination = Path::decode(&raw_path[if based { PATH_BASE.len() } else { 0 }..])
        .and_then(|path| Destination::of(&parts.method, path, based));
    trail.route = destination.as_ref().map_or("none", |destination| destination.label(&parts.method));

    // Probes come before the limits: a busy server is not a dead one.
    if let Some(reply) = dispatch::unguarded(app, peer, &destination).await {
        return reply.map(streamed);
    }
    let _in_flight = app.in_flight.try_acquire().ok().filter(|_| !peer.is_over_limit).ok_or_else(|| {
        let limit = if peer.is_over_limit { "connections" } else { "requests" };
        app.proxy.metrics.shed(limit);
        ApiError::unavailable("ServerBusy", format!("The server has as many {limit} as it takes. Retry shortly."))
    })?;
    if destination.as_ref().is_ok_and(Destination::is_sign_in) {
        Query(query).allow_only(&[])?;
        let body = read_body(app, &parts.headers, &mut body, 1024).await?;
        return Box::pin(app.auth.sessions(&app.proxy.store).redeem(&body)).await.map(streamed);
    }

    let host = match (parts.uri.authority(), parts.headers.get(HOST)) {
        (Some(authority), _) => Ok(authority.clone()),
        (None, Some(host)) => Authority::try_from(host.as_bytes()),
        (None, None) => peer.local.to_string().try_into(),
    };
    let host = host.map_err(|_| ApiError::bad_request("The Host header is not valid."))?;
    let caller = trail.caller.insert(app.auth.identify(&app.proxy.store, peer, &host, &parts.headers).await?).clone();
    app.proxy.store.require_fresh_access(&caller)?;
    if let Some(limit) = &app.rate_limit {
        limit.admit(&caller).inspect_err(|_| app.proxy.metrics.shed("rate"))?;
    }
    let destination = destination?;
    destination.check_query(Query(query))?;
    let body = read_body(app, &parts.headers, &mut body, MAX_REQUEST).await?;

    let base = if based { PATH_BASE } else { "" };
    let root = match app.settings.public_url.as_deref().filter(|_| peer.door == Door::Main) {
        Some(url) => [url.trim_end_matches('/').trim_end_matches(base), base].concat(),
        None => [if peer.is_tls { "https://" } else { "http://" }, host.as_str(), base].concat(),
    };
    let origin = Arc::new(Origin {
        principal: caller.name.clone(),
        correlation: trail.correlation.clone(),
        client_request: short_id(&parts.headers, &header::CLIENT_REQUEST_ID),
        traceparent: short_id(&parts.headers, &header::TRACEPARENT),
    });
    let call =
        Call { query: query.to_owned(), method: parts.method, headers: parts.headers, body, caller, origin, root };
    dispatch::dispatch(app, call, destination).await
}

/// An ID that a client chose, if it is fit to be stored and logged.
fn short_id(headers: &HeaderMap, name: &http::HeaderName) -> Option<String> {
    header::text(headers, name)
        .filter(|id| id.len() <= 128 && id.bytes().all(|byte| byte.is_ascii_graphic()))
        .map(str::to_owned)
}

async fn read_body(app: &App, headers: &HeaderMap, body: &mut Incoming, max: usize) -> Result<bytes::Bytes, ApiError> {
    let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", "The body did not arrive in time.");
    let read = timeout(app.settings.client_timeout, app.body_budget.read(body, max)).await.map_err(too_slow)?;
    if matches!(read, Err(Unread::NoRoom)) {
        app.proxy.metrics.shed("memory");
    }
    if read.is_err() && !headers.contains_key(EXPECT) {
        // Most clients read the answer only after sending everything, and a reset would hide it.
        let mut rest = Limited::new(body, 4 * MAX_REQUEST);
        let _ =
            timeout(Duration::from_secs(1), Box::pin(async { while let Some(Ok(_)) = rest.frame().await {} })).await;
    }
    Ok(read?)
}

/// The query is left out, as it may hold a provider's secrets.
fn audit(peer: &Peer, method: &Method, uri: &http::Uri, trail: &Trail, response: &Streamed) {
    let confirmed: Vec<_> = Query(uri.query().unwrap_or_default()).all(ALLOW_REMOVAL).collect();
    tracing::info!(
        target: "audit",
        principal = trail.caller.as_ref().map(|caller| caller.name.as_str()),
        method = method.as_str(),
        path = uri.path().get(..MAX_URL / 4).unwrap_or(uri.path()),
        status = response.status().as_u16(),
        code = response.headers().get(header::ERROR_CODE).map(HeaderValue::to_str).and_then(Result::ok),
        allow_removal = (!confirmed.is_empty()).then(|| confirmed.join(" ")),
        correlation = trail.correlation,
        peer = %peer.address,
    );
}
