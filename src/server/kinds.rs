//! The built-in provider: resource types that are only a schema, stored in `ucp`'s own database.
//!
//! It reads by itself. For a write it only decides, and the proxy commits the object together with its row.

mod misfits;
mod reading;
mod versions;
mod writing;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;

use self::reading::Reading;
use self::versions::Versions;
use self::writing::{Stored, Writing};
use crate::arm::message::Reply;
use crate::arm::reply::Envelope;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::kit::Service;
use crate::sdk::registration::ResourceType;
use crate::sdk::resource::Resource;
use crate::server::compiled::Compiled;
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::type_key;
use crate::server::model::record::Kind;
use crate::server::shares::Shares;
use crate::server::store::Store;

/// Patches could otherwise grow a resource past what can be read back.
const MAX_STORED: usize = 5 << 20;

#[derive(Clone)]
pub struct Kinds {
    store: Arc<Store>,
    shares: Arc<Shares>,
    compiled: Arc<Compiled>,
}

/// What a write comes to, if the object is still as it was read.
pub struct Decided {
    pub reply: Reply,
    /// What is to be stored; nothing if the resource is gone.
    pub body: Option<String>,
    pub resource: Option<Envelope>,
    /// Why its state is `Failed`.
    pub error: Option<ErrorDetail>,
    /// What [`schemas_of`] gave before it was decided.
    pub schemas: Vec<i64>,
}

/// The type comes first, so that its resources in a plane or group lie together.
pub fn object_key(id: &ResourceId, key: &str) -> Result<String, ApiError> {
    if id.is_child() {
        return Err(ApiError::bad_request("The built-in provider has no child resources; register a type for them."));
    }
    let (namespace, type_name) = id.route_key();
    Ok([namespace, "/", type_name, key].concat())
}

/// The ETags of a resource's type and its versions.
pub fn schemas_of(catalog: &Catalog, id: &ResourceId) -> Vec<i64> {
    let key = type_key(id);
    let versions = catalog.below(Kind::ApiVersion, &key, "");
    catalog.record(Kind::ResourceType, &key).into_iter().chain(versions).map(|record| record.etag).collect()
}

fn read(body: &str) -> Result<Resource, ApiError> {
    serde_json::from_str(body).map_err(|_| ApiError::internal("The stored resource is unreadable."))
}

impl Kinds {
    pub fn new(store: Arc<Store>, shares: Arc<Shares>, compiled: Arc<Compiled>) -> Self {
        Self { store, shares, compiled }
    }

    fn versions(&self, id: &ResourceId, asked: &str) -> Versions {
        let records: Vec<_> = self.store.catalog().below(Kind::ApiVersion, &type_key(id), "").cloned().collect();
        let is_enforced = self.store.catalog().declared(id).is_some_and(ResourceType::is_validated);
        Versions::of(&records, asked, is_enforced, &self.compiled)
    }

    /// Answers a call that changes nothing.
    pub async fn answer(self, request: http::Request<Bytes>) -> Reply {
        Service::without_token(Reading(self)).route(request).await.unwrap_or_else(Into::into)
    }

    /// Decides a write, given the stored object.
    pub async fn decide(
        &self,
        principal: &str,
        request: http::Request<Bytes>,
        current: Option<String>,
    ) -> Result<Decided, ApiError> {
        let bytes = request.body().len() + current.as_ref().map_or(0, String::len);
        let kinds = self.clone();
        let current = Arc::new(current);
        compute::run(principal, bytes, move || kinds.decide_here(request.clone(), current.clone())).await
    }

    fn decide_here(&self, request: http::Request<Bytes>, current: Arc<Option<String>>) -> Result<Decided, ApiError> {
        let writing = Arc::new(Writing { kinds: self.clone(), current, stored: Mutex::default() });
        let reply = Service::<Writing>::without_token(writing.clone()).route(request).now_or_never();
        let reply = reply.ok_or_else(|| ApiError::internal("A write waited while it was decided."))??;
        let stored = writing.stored.lock().take().ok_or_else(|| ApiError::internal("A write decided nothing."))?;
        let Stored { body, resource, error, schemas } = stored;
        Ok(Decided { reply, body, resource, error, schemas })
    }
}
