//! Asking for a sweep of one provider.

use super::operations;
use crate::arm::message::Reply;
use crate::arm::{ApiError, ResourceId};
use crate::server::jobs::sweep::{Options, Sweep};
use crate::server::model::catalog::Catalog;
use crate::server::proxy::Call;
use crate::server::store::Store;

pub async fn request(store: &Store, call: &Call, provider: &ResourceId) -> Result<Reply, ApiError> {
    let options = Options {
        force: call.query().flag("force")? == Some(true),
        create_groups: call.query().flag("createGroups")? == Some(true),
    };
    store.look_up(|catalog| admit(call, catalog, provider, options)).await?;
    let operation = Sweep::enqueue(store, provider, call.caller.clone(), call.origin.clone(), options).await?;
    Ok(operations::accepted(call, provider, &operation))
}

fn admit(call: &Call, catalog: &Catalog, provider: &ResourceId, options: Options) -> Result<(), ApiError> {
    call.caller.require(catalog, provider, "sync/action")?;
    let reaches_into_plane = options.force || options.create_groups;
    if reaches_into_plane {
        call.caller.require_at(catalog, &provider.plane(), "System.Resources/resourceGroups/write")?;
    }
    Ok(())
}
