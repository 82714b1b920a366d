//! The kit as a `tower::Service`, and a small server for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use http_body_util::Full;
use hyper::body::Body;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::provider::Provider;
use super::routing;
use crate::arm::message::{BoxError, Reply};
use crate::arm::{ApiError, header};
use crate::sdk::body_budget::{BodyBudget, MAX_REQUEST};
use crate::sdk::crypto::same_secret;

/// The memory for all the request bodies in flight.
const BODY_BYTES: usize = 64 * MAX_REQUEST;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves a [`Provider`] over HTTP: by itself with [`serve`](Self::serve), or as a [`tower::Service`] on Tokio.
///
/// Either way it checks the token and limits the body, and a call that has reached the provider runs to its end even
/// if the caller hangs up. Clones share the provider and the memory for bodies.
pub struct Service<P> {
    provider: Arc<P>,
    token: Option<Arc<str>>,
    body_budget: BodyBudget,
}

impl<P> Clone for Service<P> {
    fn clone(&self) -> Self {
        Self { provider: self.provider.clone(), token: self.token.clone(), body_budget: self.body_budget.clone() }
    }
}

impl<P: Provider> Service<P> {
    /// A service that takes only calls with this bearer token, the one in its location's registration.
    pub fn new(provider: impl Into<Arc<P>>, token: &str) -> Self {
        Self { token: Some(token.into()), ..Self::without_token(provider) }
    }

    /// A service that takes calls from anyone who can reach it.
    pub fn without_token(provider: impl Into<Arc<P>>) -> Self {
        Self { provider: provider.into(), token: None, body_budget: BodyBudget::new(BODY_BYTES) }
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new());
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let service = TowerToHyperService::new(self.clone());
            connections.spawn(http.serve_connection(TokioIo::new(stream), service));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn answer<B>(self, request: http::Request<B>) -> Result<Reply, ApiError>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (parts, body) = request.into_parts();
        self.authenticate(&parts.headers)?;
        let body = self.body_budget.read(&mut Box::pin(body), MAX_REQUEST).await?;
        let request = http::Request::from_parts(parts, body);
        // On a task of its own, so that a caller who hangs up cannot stop a write halfway.
        let task = tokio::spawn(async move { routing::route(&*self.provider, request).await });
        task.await.map_err(ApiError::internal)?
    }

    fn authenticate(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let Some(token) = &self.token else { return Ok(()) };
        let has_token = header::bearer(headers).is_some_and(|given| same_secret(given, token));
        if has_token {
            return Ok(());
        }
        let message = "This provider takes calls only from ucp, with the token in its registration.";
        Err(ApiError::new(StatusCode::UNAUTHORIZED, "InvalidProviderToken", message))
    }
}

impl<P: Provider, B> tower::Service<http::Request<B>> for Service<P>
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move {
            let reply = service.answer(request).await.unwrap_or_else(Reply::from);
            Ok(reply.map(Full::new))
        })
    }
}
