//! The built-in provider: resource types that are only a schema, stored in `ucp`'s own database.
//!
//! It reads by itself. For a write it only decides, and the proxy commits the object together with its row.

mod carrying;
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
use self::writing::{Body, Writing};
use crate::arm::message::{Reply, invalid};
use crate::arm::reply::Envelope;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::kit::{Request, routing};
use crate::sdk::registration::ResourceType;
use crate::sdk::resource::Resource;
use crate::server::compiled::Compiled;
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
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
    /// What it was decided by.
    pub schemas: Schemas,
}

/// The type comes first, so that its resources in a plane or group lie together.
pub fn object_key(id: &ResourceId, key: &str) -> Result<String, ApiError> {
    if id.is_child() {
        return Err(ApiError::bad_request("The built-in provider has no child resources; register a type for them."));
    }
    let (namespace, type_name) = id.route_key();
    Ok([namespace, "/", type_name, key].concat())
}

/// The records of a resource's type and of its versions.
pub struct Schemas {
    declared: Option<Arc<Record>>,
    versions: Vec<Arc<Record>>,
}

impl Schemas {
    fn of(catalog: &Catalog, id: &ResourceId) -> Self {
        let declared = catalog.registered.type_of(id);
        let versions = declared.into_iter().flat_map(|declared| catalog.below(Kind::ApiVersion, declared.id.key(), ""));
        Self { declared: declared.cloned(), versions: versions.cloned().collect() }
    }

    pub fn are_current(&self, catalog: &Catalog, id: &ResourceId) -> bool {
        self.etags().eq(Self::of(catalog, id).etags())
    }

    fn etags(&self) -> impl Iterator<Item = i64> {
        self.declared.iter().chain(&self.versions).map(|record| record.etag)
    }

    fn declared(&self) -> Option<&ResourceType> {
        self.declared.as_ref()?.properties()
    }

    fn versions(&self, asked: &str, compiled: &Compiled) -> Versions {
        Versions::of(&self.versions, asked, self.declared().is_some_and(ResourceType::is_validated), compiled)
    }
}

fn too_large() -> ApiError {
    invalid("A resource may have 5 MiB, nested 64 deep.")
}

fn read(body: &str) -> Result<Resource, ApiError> {
    serde_json::from_str(body).map_err(|_| ApiError::internal("The stored resource is unreadable."))
}

impl Kinds {
    pub fn new(store: Arc<Store>, shares: Arc<Shares>, compiled: Arc<Compiled>) -> Self {
        Self { store, shares, compiled }
    }

    fn versions(&self, id: &ResourceId, asked: &str) -> Versions {
        let schemas = Schemas::of(&self.store.catalog(), id);
        schemas.versions(asked, &self.compiled)
    }

    /// Answers a call that changes nothing.
    pub async fn answer(self, request: http::Request<Bytes>) -> Reply {
        routing::route(&Reading(self), request).await.unwrap_or_else(Into::into)
    }

    /// Decides a write, given the stored object.
    pub async fn decide(
        &self,
        principal: &str,
        request: Arc<Request>,
        current: Option<String>,
    ) -> Result<Decided, ApiError> {
        let bytes = request.body.len() + current.as_ref().map_or(0, String::len);
        let kinds = self.clone();
        let current = current.map(Arc::new);
        compute::run(principal, bytes, move || kinds.decide_here(&request, current.clone())).await
    }

    fn decide_here(&self, request: &Request, current: Option<Arc<String>>) -> Result<Decided, ApiError> {
        let schemas = Schemas::of(&self.store.catalog(), &request.id);
        let writing = Writing {
            versions: schemas.versions(&request.api_version, &self.compiled),
            is_completed_by_operator: schemas.declared().is_some_and(|declared| declared.completed_by_operator),
            current,
            stored: Mutex::default(),
        };
        let reply = routing::answer(&writing, request).now_or_never();
        let reply = reply.ok_or_else(|| ApiError::internal("A write waited while it was decided."))??;
        let stored = writing.stored.into_inner().ok_or_else(|| ApiError::internal("A write decided nothing."))?;
        let body = match stored.body {
            Body::Gone => None,
            Body::AsReplied => Some(String::from_utf8(reply.body().to_vec()).map_err(ApiError::internal)?),
            Body::Text(text) => Some(text),
        };
        if body.as_ref().is_some_and(|body| body.len() > MAX_STORED) {
            return Err(too_large());
        }
        Ok(Decided { reply, body, resource: stored.resource, error: stored.error, schemas })
    }
}
