//! Answers the probes, the console's files, and everything on the metrics listener. None needs a token.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;

use super::{Answering, Layered, Next, at_once};
use crate::arm::ApiError;
use crate::arm::message::{self, Reply, streamed};
use crate::sdk::oidc::LoginOffer;
use crate::server::api::identity;
use crate::server::console;
use crate::server::http::dispatch;
use crate::server::http::peer::Door;
use crate::server::http::request::Routed;
use crate::server::http::routes::{Destination, Endpoint};
use crate::server::proxy::Proxy;

pub struct Public {
    pub proxy: Arc<Proxy>,
    pub is_draining: AtomicBool,
    pub login: Option<LoginOffer>,
}

impl Public {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Routed<'a>>) -> impl Next<'a, Routed<'a>> {
        Layered { state: self, next, call: Self::call }
    }

    fn call<'a>(&'a self, request: Routed<'a>, next: impl Next<'a, Routed<'a>>) -> Answering<'a> {
        let is_metrics_door = request.arrived.peer.door == Door::Metrics;
        let reply = match &request.destination {
            Ok(Destination::Own(endpoint @ (Endpoint::Alive | Endpoint::Ready), _)) => self.probe(*endpoint),
            Ok(Destination::Own(Endpoint::Metrics, _)) if is_metrics_door => {
                return Box::pin(async { Ok(streamed(dispatch::metrics(&self.proxy).await)) });
            }
            _ if is_metrics_door => Err(ApiError::not_found("On the metrics listener, this route")),
            Ok(Destination::Own(Endpoint::Login, _)) => identity::how_to_sign_in(self.login.as_ref()),
            Ok(Destination::Own(Endpoint::Home, _)) => Ok(console::redirect()),
            Ok(Destination::Own(Endpoint::Console, path)) => console::file(path),
            _ => return next.pass(request),
        };
        at_once(reply.map(streamed))
    }

    fn probe(&self, endpoint: Endpoint) -> Result<Reply, ApiError> {
        if endpoint == Endpoint::Ready && self.is_draining.load(Ordering::Relaxed) {
            return Err(ApiError::unavailable("ShuttingDown", "The server is shutting down."));
        }
        if !self.proxy.store.has_writer() {
            return Err(ApiError::unavailable("WriterStopped", "The server can commit nothing. Restart it."));
        }
        Ok(message::typed(HeaderValue::from_static("text/plain"), "ok\n"))
    }
}
