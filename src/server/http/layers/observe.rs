//! Counts, times and traces each request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use super::{Answer, Layered, Next};
use crate::server::http::request::Arrived;
use crate::server::in_place::pin_in_place;
use crate::server::telemetry::{Metrics, Tracer};

pub struct Observe {
    pub metrics: Arc<Metrics>,
    pub tracer: Arc<Tracer>,
}

impl Observe {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Arrived<'a>, Infallible>) -> impl Next<'a, Arrived<'a>, Infallible> {
        Layered { state: self, next, call: |own, request, next| pin_in_place(|| own.call(request, next)) }
    }

    async fn call<'a>(&self, request: Arrived<'a>, next: impl Next<'a, Arrived<'a>, Infallible>) -> Answer<Infallible> {
        let began = Instant::now();
        let trail = request.trail;
        let path = trail.uri.path();
        let is_probe = matches!(path, "/healthz" | "/readyz" | "/metrics");
        let span = if is_probe { None } else { Some(self.tracer.serve(&trail.method, path, request.headers)) };

        let response = next.pass(request).await?;

        let route = *trail.route.lock();
        self.metrics.request(route, response.status(), began.elapsed());
        if let Some(span) = span {
            span.end(response.status());
        }
        Ok(response)
    }
}
