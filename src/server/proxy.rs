//! The proxy: forwarding reads, taking writes through the tracking protocol, and the work that follows them.

mod built_in;
mod conformance;
mod current;
pub mod deprecation;
mod far_groups;
pub mod forwarded;
pub mod gateway;
pub mod guard;
mod headers;
pub mod links;
pub mod listing;
mod mixing;
mod outgoing;
pub mod policies;
pub mod read;
mod references;
pub mod settling;
pub mod staples;
pub mod upstream;
mod write;

use std::sync::Arc;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::arm::query::{API_VERSION, Query};
use crate::arm::time::duration;
use crate::arm::{ApiError, ResourceId};
use crate::server::compiled::Compiled;
use crate::server::kinds::Kinds;
use crate::server::model::access::Caller;
use crate::server::model::tracking::Origin;
use crate::server::store::Store;
use crate::server::telemetry::{Metrics, Tracer};
use crate::server::turns::Turns;

/// What it takes to call a provider and to keep the inventory level with it.
pub struct Proxy {
    pub store: Arc<Store>,
    pub upstream: upstream::Upstream,
    pub kinds: Kinds,
    pub schemas: Arc<Compiled>,
    /// Writers of one built-in resource take turns, since all but one would otherwise decide in vain.
    pub built_in_turns: Turns,
    /// So do changes of one thing's tags, which would overwrite each other at a provider that has no ETags.
    pub tag_turns: Turns,
    pub deprecated_requests: deprecation::Tally,
    pub metrics: Arc<Metrics>,
    pub tracer: Arc<Tracer>,
    /// The server's URL, for calls that no client's request stands behind.
    pub url: String,
    /// Work that shutdown waits for.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Proxy {
    /// When a call to a provider that begins now is given up.
    pub fn deadline(&self) -> Instant {
        Instant::now() + duration(self.store.limits.provider_timeout)
    }
}

/// An authenticated request, from a client or from the server's own work.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    /// The path and query as a client sent them.
    pub written_target: Option<PathAndQuery>,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub caller: Arc<Caller>,
    pub origin: Arc<Origin>,
    /// What the client puts in front of `/planes`: scheme, host and any path base.
    pub root: String,
}

impl Call {
    pub fn query(&self) -> Query<'_> {
        Query(&self.query)
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    /// The public URL of `id`.
    pub fn url(&self, id: &ResourceId) -> String {
        [&self.root, &*id.url_path()].concat()
    }

    /// The API version, which a proxied call must have.
    fn version(&self, id: &ResourceId) -> Result<std::borrow::Cow<'_, str>, ApiError> {
        let missing =
            || ApiError::bad_request("A provider's resources need an API version: add ?api-version=….").about(id);
        self.query().get(API_VERSION)?.filter(|version| !version.is_empty()).ok_or_else(missing)
    }
}
