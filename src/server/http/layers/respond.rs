//! Turns an error into a response, and gives each response the IDs of its request.

use std::convert::Infallible;

use super::{Answer, Layered, Next};
use crate::arm::header;
use crate::arm::message::{set, streamed};
use crate::server::http::request::Arrived;
use crate::server::in_place::pin_in_place;

pub fn layer<'a>(next: impl Next<'a, Arrived<'a>>) -> impl Next<'a, Arrived<'a>, Infallible> {
    Layered { state: (), next, call: |(), request, next| pin_in_place(|| call(request, next)) }
}

async fn call<'a>(request: Arrived<'a>, next: impl Next<'a, Arrived<'a>>) -> Answer<Infallible> {
    let trail = request.trail;
    let wants_echo = header::find(request.headers, &header::RETURN_CLIENT_REQUEST_ID).is_some();
    let echoed = if wants_echo { request.headers.get(header::CLIENT_REQUEST_ID).cloned() } else { None };

    let mut response = next.pass(request).await.unwrap_or_else(|error| streamed(error.into()));

    set(response.headers_mut(), header::CORRELATION_ID, &trail.correlation);
    if let Some(id) = echoed {
        response.headers_mut().insert(header::CLIENT_REQUEST_ID, id);
    }
    Ok(response)
}
