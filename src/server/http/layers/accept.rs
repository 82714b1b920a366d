//! Refuses an unknown route or parameter, and works out the URL by which the client knows the server.

use std::sync::Arc;

use http::uri::Authority;

use super::route::without_base;
use super::{Answer, Layered, Next, pass_on};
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
    pub fn layer<'a>(&'a self, next: impl Next<Accepted<'a>> + 'a) -> impl Next<Authenticated<'a>> {
        Layered { state: self, next, call: |own, request, next| Box::pin(own.call(request, next)) }
    }

    async fn call<'a>(&self, mut request: Authenticated<'a>, next: impl Next<Accepted<'a>>) -> Answer {
        if !forwarding::is_surely_served_here(&request.routed.destination) {
            let trail = request.routed.arrived.trail;
            let raw_path = without_base(trail.uri.path());
            let resolving = forwarding::resolve(&self.store, trail, raw_path, request.routed.destination);
            request.routed.destination = Box::pin(resolving).await;
        }
        let accepted = self.accept(request)?;
        let aggregated_root = accepted.caller.name.starts_with("k8s:").then(|| accepted.root.clone());
        let response = pass_on(accepted, next).await?;
        Ok(match aggregated_root {
            Some(root) => aggregation::with_relative_next_link(response, root),
            None => response,
        })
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
