//! Stapling and unstapling.

use std::sync::Arc;

use http::Method;

use super::records;
use crate::arm::message::Reply;
use crate::arm::{ApiError, ResourceId};
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy, settling, staples};

/// Changes a staple, and answers when the inventory shows that, unless its plane is slow.
pub async fn change(proxy: &Arc<Proxy>, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let reply = if call.method == Method::DELETE {
        records::delete(&proxy.store, call, Kind::Staple, id).await?
    } else {
        records::put(proxy, call, Kind::Staple, id).await?
    };
    // If this fails, the staple's job does it.
    if !call.query().is_dry_run()?
        && let Ok(requery) = staples::reconcile(&proxy.store, id, &call.origin).await
    {
        settling::wait_for(proxy, id, requery, false).await;
    }
    Ok(reply)
}
