//! Reads a request's whole body, within limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::EXPECT;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;
use tower::service_fn;

use super::{Answer, Next, pass_on};
use crate::arm::ApiError;
use crate::sdk::body_budget::{BodyBudget, MAX_REQUEST, Unread};
use crate::server::http::request::{Accepted, Arrived, Complete};
use crate::server::telemetry::Metrics;

#[derive(Clone)]
pub struct BodyReader {
    pub budget: BodyBudget,
    pub patience: Duration,
    pub metrics: Arc<Metrics>,
}

impl BodyReader {
    pub fn layer<'a>(&'a self, next: impl Next<Complete<'a>>) -> impl Next<Accepted<'a>> {
        service_fn(move |request| self.call(request, next))
    }

    async fn call<'a>(&self, mut accepted: Accepted<'a>, next: impl Next<Complete<'a>>) -> Answer {
        let body = self.read(&mut accepted.arrived, MAX_REQUEST).await?;
        pass_on(Complete { accepted, body }, next).await
    }

    pub async fn read(&self, request: &mut Arrived<'_>, max: usize) -> Result<Bytes, ApiError> {
        if request.body.is_end_stream() {
            return Ok(Bytes::new());
        }
        let read = timeout(self.patience, self.budget.read(request.body, max)).await.map_err(|_| too_slow())?;
        if matches!(read, Err(Unread::NoRoom)) {
            self.metrics.shed("memory");
        }
        // Most clients read the answer only after sending everything, and a reset would hide it.
        let is_still_sending = read.is_err() && !request.headers.contains_key(EXPECT);
        if is_still_sending {
            let _ = timeout(Duration::from_secs(1), Box::pin(discard(request.body))).await;
        }
        Ok(read?)
    }
}

fn too_slow() -> ApiError {
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", "The body did not arrive in time.")
}

async fn discard(body: &mut Incoming) {
    let mut rest = Limited::new(body, 4 * MAX_REQUEST);
    while let Some(Ok(_)) = rest.frame().await {}
}
