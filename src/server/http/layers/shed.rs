//! Refuses a request when the server has too many of them, or too many connections.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tower::service_fn;

use super::{Answer, Next, pass_on};
use crate::arm::ApiError;
use crate::server::http::request::Routed;
use crate::server::telemetry::Metrics;

pub struct Shed {
    pub in_flight: Semaphore,
    pub metrics: Arc<Metrics>,
}

impl Shed {
    pub fn layer<'a>(&'a self, next: impl Next<Routed<'a>>) -> impl Next<Routed<'a>> {
        service_fn(move |request| self.call(request, next))
    }

    async fn call<'a>(&self, request: Routed<'a>, next: impl Next<Routed<'a>>) -> Answer {
        if request.arrived.peer.is_over_limit {
            return Err(self.refuse("connections"));
        }
        let Ok(_place) = self.in_flight.try_acquire() else { return Err(self.refuse("requests")) };
        pass_on(request, next).await
    }

    fn refuse(&self, limit: &'static str) -> ApiError {
        self.metrics.shed(limit);
        ApiError::unavailable("ServerBusy", format!("The server has as many {limit} as it takes. Retry shortly."))
    }
}
