//! Logs each write and each refused caller.

use std::convert::Infallible;

use http::StatusCode;

use super::{Answer, Layered, Next};
use crate::arm::header;
use crate::arm::message::Streamed;
use crate::arm::query::{ALLOW_REMOVAL, DRY_RUN};
use crate::server::http::peer::Peer;
use crate::server::http::request::{Arrived, Trail};
use crate::server::in_place::pin_in_place;

const MAX_LOGGED_PATH: usize = 4 << 10;

pub fn layer<'a>(next: impl Next<'a, Arrived<'a>, Infallible>) -> impl Next<'a, Arrived<'a>, Infallible> {
    Layered { state: (), next, call: |(), request, next| pin_in_place(|| call(request, next)) }
}

async fn call<'a>(request: Arrived<'a>, next: impl Next<'a, Arrived<'a>, Infallible>) -> Answer<Infallible> {
    let Arrived { peer, trail, .. } = request;
    let response = next.pass(request).await?;
    let is_write = !trail.method.is_safe();
    let is_refused = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    if is_write || is_refused {
        log(peer, trail, &response);
        // Lines may be written together, once the tasks that are ready have run. This one is out before its reply.
        tokio::task::yield_now().await;
    }
    Ok(response)
}

/// The query is left out, as it may hold a provider's secrets.
fn log(peer: &Peer, trail: &Trail, response: &Streamed) {
    let path = trail.uri.path();
    let confirmed: Vec<_> = trail.query().all(ALLOW_REMOVAL).collect();
    let allow_removal = if confirmed.is_empty() { None } else { Some(confirmed.join(" ")) };
    tracing::info!(
        target: "audit",
        principal = trail.caller.get().map(|caller| caller.name.as_str()),
        method = trail.method.as_str(),
        path = path.get(..MAX_LOGGED_PATH).unwrap_or(path),
        status = response.status().as_u16(),
        code = response.headers().get(header::ERROR_CODE).and_then(|code| code.to_str().ok()),
        allow_removal,
        dry_run = trail.query().flag(DRY_RUN).ok().flatten().filter(|is_dry| *is_dry),
        correlation = trail.correlation,
        peer = %peer.shown_address,
    );
}
