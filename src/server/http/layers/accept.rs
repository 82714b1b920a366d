//! Refuses an unknown route or parameter, and works out the URL by which the client knows the server.

use std::sync::Arc;

use http::uri::Authority;

use super::route::without_base;
use super::{Answering, Layered, Next, at_once};
use crate::arm::ApiError;
use crate::server::http::peer::{Door, Peer};
use crate::server::http::request::{Accepted, Authenticated, Routed};
use crate::server::http::{aggregation, forwarding};
use crate::server::store::Store;

pub struct Accept {
    pub public_url: Option<String>,
    pub store: Arc<Store>,
}

impl Accept {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Accepted<'a>>) -> impl Next<'a, Authenticated<'a>> {
        Layered { state: self, next, call: Self::call }
    }

    fn call<'a>(&'a self, mut request: Authenticated<'a>, next: impl Next<'a, Accepted<'a>>) -> Answering<'a> {
        if forwarding::is_surely_served_here(&request.routed.destination) {
            return self.pass_if_accepted(request, next);
        }
        Box::pin(async move {
            let trail = request.routed.arrived.trail;
            let raw_path = without_base(trail.uri.path());
            request.routed.destination =
                forwarding::resolve(&self.store, trail, raw_path, request.routed.destination).await;
            self.pass_if_accepted(request, next).await
        })
    }

    fn pass_if_accepted<'a>(&self, request: Authenticated<'a>, next: impl Next<'a, Accepted<'a>>) -> Answering<'a> {
        let accepted = match self.accept(request) {
            Ok(accepted) => accepted,
            Err(refusal) => return at_once(Err(refusal)),
        };
        let is_aggregated = accepted.caller.name.starts_with("k8s:");
        if !is_aggregated {
            return next.pass(accepted);
        }
        let root = accepted.root.clone();
        Box::pin(async move { Ok(aggregation::with_relative_next_link(next.pass(accepted).await?, root)) })
    }

    fn accept<'a>(&self, request: Authenticated<'a>) -> Result<Accepted<'a>, ApiError> {
        let Routed { arrived, base, destination } = request.routed;
        let destination = destination?;
        destination.check_query(arrived.trail.query())?;
        let root = root(self.public_url.as_deref(), arrived.peer, &request.host, base);
        Ok(Accepted { arrived, caller: request.caller, destination, root })
    }
}

/// What the client puts in front of an ID.
pub fn root(public_url: Option<&str>, peer: &Peer, host: &Authority, base: &str) -> String {
    let scheme = if peer.is_tls { "https://" } else { "http://" };
    match public_url {
        Some(url) if peer.door == Door::Main => [url.trim_end_matches('/').trim_end_matches(base), base].concat(),
        _ => [scheme, host.as_str(), base].concat(),
    }
}
