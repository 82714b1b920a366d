//! Locks under Azure's name for them. `az` reads the IDs that it gets back, so those have Azure's name too.

use std::sync::Arc;

use http::Method;
use serde_json::Value;

use crate::arm::message::{self, Reply, to_json};
use crate::arm::{ApiError, Path, ResourceId};
use crate::server::api::records;
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::Store;

const AZURE_TYPE: &str = "Microsoft.Authorization/locks";

/// `ucp`'s own ID of the lock, or collection of locks, at this path.
pub fn own_id(path: &Path) -> Result<ResourceId, ApiError> {
    respell(&path.clone().try_into()?, Kind::Lock.resource_type())
}

fn respell(id: &ResourceId, resource_type: &str) -> Result<ResourceId, ApiError> {
    let scope = id.parent().ok_or_else(|| ApiError::not_found(id))?;
    if id.is_collection() {
        scope.join(&format!("providers/{resource_type}"))
    } else {
        scope.resource(resource_type, id.name())
    }
}

fn respell_view(lock: &mut Value) -> Result<(), ApiError> {
    let id: ResourceId = message::convert(lock["id"].take(), "id")?;
    lock["id"] = respell(&id, AZURE_TYPE)?.as_str().into();
    lock["type"] = AZURE_TYPE.into();
    Ok(())
}

pub async fn list(store: &Store, call: &Call, collection: &ResourceId) -> Result<Reply, ApiError> {
    let url = call.url(&respell(collection, AZURE_TYPE)?);
    let reply = records::list(store, call, Kind::Lock, collection.parent().as_ref(), &url).await?;
    let mut page: Value = message::parse(reply.body())?;
    for lock in page["value"].as_array_mut().into_iter().flatten() {
        respell_view(lock)?;
    }
    Ok(message::ok(&page))
}

/// Reads, writes or deletes one lock.
pub async fn answer(proxy: &Arc<Proxy>, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let reply = match call.method {
        Method::DELETE => return records::delete(&proxy.store, call, Kind::Lock, id).await,
        Method::PUT => records::put(proxy, call, Kind::Lock, id).await?,
        _ => records::get(&proxy.store, call, Kind::Lock, id).await?,
    };
    let mut lock: Value = message::parse(reply.body())?;
    respell_view(&mut lock)?;
    Ok(reply.map(|_| to_json(&lock).into()))
}
