//! A request at each stage of the pipeline. A layer's types say what must come before it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, Method, Uri};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::peer::Peer;
use super::routes::Destination;
use crate::arm::query::Query;
use crate::arm::{ApiError, header};
use crate::server::model::access::Caller;
use crate::server::telemetry::RouteLabel;

/// What the audit log and the metrics say about a request. Inner layers fill it in, and outer ones read it.
pub struct Trail {
    pub method: Method,
    pub uri: Uri,
    pub correlation: String,
    pub route: Mutex<RouteLabel>,
    pub caller: OnceLock<Arc<Caller>>,
}

impl Trail {
    pub fn new(method: Method, uri: Uri, headers: &HeaderMap) -> Self {
        let correlation = short_id(headers, &header::CORRELATION_ID).unwrap_or_else(new_id);
        Self { method, uri, correlation, route: Mutex::new(RouteLabel::None), caller: OnceLock::new() }
    }

    pub fn query(&self) -> Query<'_> {
        Query(self.uri.query().unwrap_or_default())
    }
}

/// A request whose head has arrived.
pub struct Arrived<'a> {
    pub peer: &'a Peer,
    pub trail: &'a Trail,
    pub headers: &'a mut HeaderMap,
    pub body: &'a mut Incoming,
}

/// A request whose path has been looked up.
pub struct Routed<'a> {
    pub arrived: Arrived<'a>,
    /// The path base, if the client used it.
    pub base: &'static str,
    /// An error is held back until the caller is known, so that a stranger learns nothing of the routes.
    pub destination: Result<Destination, ApiError>,
}

/// A request from a known caller.
pub struct Authenticated<'a> {
    pub routed: Routed<'a>,
    pub caller: &'a Arc<Caller>,
    pub host: Authority,
}

/// A request for a route that exists and takes its query. The body is still unread.
pub struct Accepted<'a> {
    pub arrived: Arrived<'a>,
    pub caller: &'a Arc<Caller>,
    pub destination: Destination,
    /// What the client puts in front of `/planes`.
    pub root: String,
}

/// A request with its whole body.
pub struct Complete<'a> {
    pub accepted: Accepted<'a>,
    pub body: Bytes,
}

/// An ID that a client chose, if it is fit to be stored and logged.
pub fn short_id(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let id = header::text(headers, name)?;
    let is_fit = id.len() <= 128 && id.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit.then(|| id.to_owned())
}

fn new_id() -> String {
    let random = fastrand::u128(..).to_le_bytes();
    let id = uuid::Builder::from_random_bytes(random).into_uuid();
    id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}
