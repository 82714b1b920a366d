//! Lets only a known caller through.

use std::sync::Arc;

use http::header::HOST;
use http::uri::Authority;
use tower::service_fn;

use super::{Answer, Next, pass_on};
use crate::arm::ApiError;
use crate::server::http::auth::Authenticator;
use crate::server::http::request::{Arrived, Authenticated, Routed};
use crate::server::store::Store;

pub struct Authenticate {
    pub auth: Arc<Authenticator>,
    pub store: Arc<Store>,
}

impl Authenticate {
    pub fn layer<'a>(&'a self, next: impl Next<Authenticated<'a>>) -> impl Next<Routed<'a>> {
        service_fn(move |request| self.call(request, next))
    }

    async fn call<'a>(&self, routed: Routed<'a>, next: impl Next<Authenticated<'a>>) -> Answer {
        let Arrived { peer, trail, .. } = routed.arrived;
        let host = host(&routed.arrived)?;
        let caller = self.auth.identify(&self.store, peer, &host, routed.arrived.headers).await?;
        let caller = trail.caller.get_or_init(|| caller);
        self.store.require_fresh_access(caller)?;
        pass_on(Authenticated { routed, caller, host }, next).await
    }
}

fn host(request: &Arrived) -> Result<Authority, ApiError> {
    if let Some(authority) = request.trail.uri.authority() {
        return Ok(authority.clone());
    }
    let host = match request.headers.get(HOST) {
        Some(host) => Authority::try_from(host.as_bytes()),
        None => Authority::try_from(request.peer.local.to_string()),
    };
    host.map_err(|_| ApiError::bad_request("The Host header is not valid."))
}
