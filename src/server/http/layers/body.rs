//! Reads a request's whole body, if its caller has the right to send it, within limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::EXPECT;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use tokio::time::timeout;

use super::{Answering, Layered, Next};
use crate::arm::ApiError;
use crate::sdk::body_budget::MAX_REQUEST;
use crate::server::http::body_rights::{self, BodyUse};
use crate::server::http::request::{Accepted, Arrived, Complete};
use crate::server::http::reserved_name;
use crate::server::in_place::pin_in_place;
use crate::server::proxy::Proxy;

/// For a body that is read before its sender's rights are known.
const MAX_UNCHECKED: usize = 16 << 10;
/// How long the rest of a refused body is waited for, in all and between its parts.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_IN_SILENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct BodyReader {
    pub proxy: Arc<Proxy>,
    pub patience: Duration,
}

impl BodyReader {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Complete<'a>>) -> impl Next<'a, Accepted<'a>> {
        Layered { state: self, next, call: Self::call }
    }

    fn call<'a>(&'a self, mut accepted: Accepted<'a>, next: impl Next<'a, Complete<'a>>) -> Answering<'a> {
        if accepted.arrived.body.is_end_stream() {
            return next.pass(Complete { accepted, body: Bytes::new() });
        }
        pin_in_place(|| async move {
            let body = self.read_if_allowed(&mut accepted).await?;
            reserved_name::refuse(&body)?;
            next.pass(Complete { accepted, body }).await
        })
    }

    async fn read_if_allowed(&self, accepted: &mut Accepted<'_>) -> Result<Bytes, ApiError> {
        let Accepted { arrived, caller, destination, .. } = accepted;
        match body_rights::check(&self.proxy, caller, &arrived.trail.method, destination).await {
            Ok(BodyUse::Allowed) => self.read(arrived, MAX_REQUEST).await,
            Ok(BodyUse::Unchecked) => self.read(arrived, MAX_UNCHECKED).await,
            Ok(BodyUse::Unused) => {
                discard(arrived).await;
                Ok(Bytes::new())
            }
            Err(refusal) => {
                discard(arrived).await;
                Err(refusal)
            }
        }
    }

    pub async fn read(&self, request: &mut Arrived<'_>, max: usize) -> Result<Bytes, ApiError> {
        let reading = self.proxy.upstream.shares.buffers.read(request.body, max, None);
        let read = timeout(self.patience, reading).await.map_err(|_| too_slow())?;
        let read = read.and_then(|read| read.map_err(ApiError::from));
        if read.is_err() {
            discard(request).await;
        }
        read
    }
}

fn too_slow() -> ApiError {
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", "The body did not arrive in time.")
}

/// Most clients read the answer only after sending everything, and a reset would hide it.
async fn discard(request: &mut Arrived<'_>) {
    if request.headers.contains_key(EXPECT) {
        return;
    }
    let mut rest = Limited::new(&mut *request.body, 4 * MAX_REQUEST);
    let drain = async { while let Ok(Some(Ok(_))) = timeout(LINGER_IN_SILENCE, rest.frame()).await {} };
    let _ = timeout(LINGER, drain).await;
}
