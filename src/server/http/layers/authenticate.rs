//! Lets only a known caller through.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use http::HeaderMap;
use http::header::HOST;
use http::uri::Authority;

use super::{Answer, Layered, Next};
use crate::arm::{ApiError, header};
use crate::server::api::sessions;
use crate::server::http::auth::Authenticator;
use crate::server::http::peer::Peer;
use crate::server::http::request::{Arrived, Authenticated, Routed};
use crate::server::in_place::pin_in_place;
use crate::server::model::access::Caller;
use crate::server::shares::Shares;
use crate::server::store::Store;

pub struct Authenticate {
    pub auth: Arc<Authenticator>,
    pub store: Arc<Store>,
    pub shares: Arc<Shares>,
}

impl Authenticate {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Authenticated<'a>>) -> impl Next<'a, Routed<'a>> {
        Layered { state: self, next, call: |own, request, next| pin_in_place(|| own.call(request, next)) }
    }

    async fn call<'a>(&self, routed: Routed<'a>, next: impl Next<'a, Authenticated<'a>>) -> Answer {
        let Arrived { peer, trail, .. } = routed.arrived;
        let host = host(&routed.arrived)?;
        let caller = self.identify_within_share(peer, &host, routed.arrived.headers).await?;
        let caller = trail.caller.get_or_init(|| caller);
        self.store.require_fresh_access(caller)?;
        next.pass(Authenticated { routed, caller, host }).await
    }

    /// Most tokens are known at once. Only a check that must wait takes a place, so forged tokens delay no others.
    async fn identify_within_share(
        &self,
        peer: &Peer,
        host: &Authority,
        headers: &HeaderMap,
    ) -> Result<Arc<Caller>, ApiError> {
        let mut check = pin!(self.identify(peer, host, headers));
        if let Some(outcome) = check.as_mut().now_or_never() {
            return outcome;
        }
        let _place = self.shares.token_checks.take_one(peer.seat.party())?;
        check.await
    }

    async fn identify(&self, peer: &Peer, host: &Authority, headers: &HeaderMap) -> Result<Arc<Caller>, ApiError> {
        let token = header::bearer(headers);
        let reads_database = token.is_some_and(|token| token.starts_with(sessions::TOKEN_PREFIX));
        let _turn =
            if reads_database { Some(Box::pin(self.shares.reads.turn(peer.seat.party())).await?) } else { None };
        self.auth.identify(&self.store, peer, host, headers, token).await
    }
}

pub fn host(request: &Arrived) -> Result<Authority, ApiError> {
    if let Some(authority) = request.trail.uri.authority() {
        return Ok(authority.clone());
    }
    let host = match request.headers.get(HOST) {
        Some(host) => Authority::try_from(host.as_bytes()),
        None => Authority::try_from(request.peer.local.to_string()),
    };
    host.map_err(|_| ApiError::bad_request("The Host header is not valid."))
}
