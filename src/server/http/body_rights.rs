//! The right that a caller needs before its body is given any memory. The handlers check again, and in full.

use http::Method;

use super::routes::{Destination, Endpoint};
use crate::arm::{ApiError, Path, ResourceId};
use crate::server::api::{azure, leases};
use crate::server::model::access::Caller;
use crate::server::model::act::Act;
use crate::server::proxy::{Proxy, read};

pub enum BodyUse {
    Allowed,
    /// A poll. Only its handler can tell whose operation it is.
    Unchecked,
    /// The route reads no body.
    Unused,
}

pub async fn check(
    proxy: &Proxy,
    caller: &Caller,
    method: &Method,
    destination: &Destination,
) -> Result<BodyUse, ApiError> {
    let (subject, verb) = match destination {
        Destination::Provider(id) if method.is_safe() && id.is_operation() => return Ok(BodyUse::Unchecked),
        Destination::Provider(id) if read::is_loose_operation(proxy, id) => {
            let action = format!("{}/write", id.resource_type());
            proxy.store.look_up(|catalog| caller.require_at(catalog, &id.plane(), &action)).await?;
            return Ok(BodyUse::Allowed);
        }
        Destination::Forwarded(far) => {
            proxy.store.look_up(|catalog| far.check_rights(catalog, caller)).await?;
            return Ok(BodyUse::Allowed);
        }
        Destination::Provider(id) => Act::of(method, id).map(|act| (act.subject, act.right))?,
        Destination::Own(Endpoint::Put(_), path) => (id_without(path, 0)?, "write".into()),
        Destination::Own(Endpoint::DeleteGroup, path) => (id_without(path, 0)?, "delete".into()),
        Destination::Own(Endpoint::IssueToken, path) => (id_without(path, 1)?, "issue/action".into()),
        Destination::Own(Endpoint::HoldLease, path) => (id_without(path, 1)?, leases::RIGHT.into()),
        Destination::Own(Endpoint::AzurePutLock, path) => (azure::locks::own_id(path)?, "write".into()),
        Destination::Own(Endpoint::AzureChangeTags, path) => (azure::tags::owner(path)?, "write".into()),
        Destination::Own(Endpoint::AddRevision | Endpoint::Misfits, path) => (id_without(path, 1)?, "write".into()),
        Destination::Own(Endpoint::Relay, _) => return Ok(BodyUse::Unchecked),
        Destination::Own(..) => return Ok(BodyUse::Unused),
    };
    proxy.store.look_up(|catalog| caller.require(catalog, &subject, &verb)).await?;
    Ok(BodyUse::Allowed)
}

fn id_without(path: &Path, last_segments: usize) -> Result<ResourceId, ApiError> {
    path.id_of_first(path.key().matches('/').count() - last_segments)
}
