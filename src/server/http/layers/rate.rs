//! A rate limit for each principal, on this replica. A caller may use one second's allowance at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;

use super::{Answering, Layered, Next, at_once};
use crate::arm::ApiError;
use crate::server::http::peer::Door;
use crate::server::http::request::Authenticated;
use crate::server::telemetry::Metrics;

const BURST: Duration = Duration::from_secs(1);

pub struct RateLimit {
    per_second: Option<usize>,
    metrics: Arc<Metrics>,
    /// When each principal's allowance will be whole again.
    whole_at: Mutex<HashMap<String, Instant>>,
}

impl RateLimit {
    pub fn new(per_second: Option<usize>, metrics: Arc<Metrics>) -> Self {
        Self { per_second, metrics, whole_at: Mutex::default() }
    }

    pub fn layer<'a>(&'a self, next: impl Next<'a, Authenticated<'a>>) -> impl Next<'a, Authenticated<'a>> {
        Layered { state: self, next, call: Self::call }
    }

    fn call<'a>(&self, request: Authenticated<'a>, next: impl Next<'a, Authenticated<'a>>) -> Answering<'a> {
        if request.routed.arrived.peer.door == Door::Own {
            return next.pass(request);
        }
        match self.admit(request.caller.identity(), &request.caller.name) {
            Ok(()) => next.pass(request),
            Err(refusal) => at_once(Err(refusal)),
        }
    }

    /// Counts a request of whoever `identity` stands for. A refusal calls them `name`.
    pub fn admit(&self, identity: &str, name: &str) -> Result<(), ApiError> {
        let Some(per_second) = self.per_second else { return Ok(()) };
        let now = Instant::now();
        let mut whole_at = self.whole_at.lock();
        if whole_at.len() == whole_at.capacity() {
            whole_at.retain(|_, time| *time > now);
        }
        let time = whole_at.entry(identity.to_owned()).or_insert(now);
        let next = now.max(*time) + BURST.div_f64(per_second as f64);
        if next > now + BURST {
            self.metrics.shed("rate");
            let message = format!("{name} may make {per_second} requests a second.");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message));
        }
        *time = next;
        Ok(())
    }
}
