//! What a staple must satisfy.

use super::require;
use crate::arm::{ApiError, ResourceId};
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::is_reserved_namespace;
use crate::server::model::properties::Staple;
use crate::server::model::record::Content;
use crate::server::proxy::Call;
use crate::server::proxy::gateway::being_deleted;

const MAX_VERSION: usize = 64;

/// Checks a staple against the caller's rights and what it was, and decides whether it binds.
pub fn complete(
    call: &Call,
    catalog: &Catalog,
    id: &ResourceId,
    staple: &mut Staple,
    old: Option<&Content>,
) -> Result<(), ApiError> {
    let resource = &staple.resource_id;
    call.caller.require(catalog, resource, "read")?;
    if staple.delete_with_group {
        call.caller.require(catalog, resource, "delete")?;
    }
    let was_binding = matches!(old, Some(Content::Staple(old)) if old.binds);
    staple.binds = was_binding || call.caller.may(catalog, resource, "delete");
    let is_resource = !resource.is_scope() && !resource.is_collection() && !resource.is_operation();
    let is_far = !is_reserved_namespace(resource.namespace()) && catalog.is_forwarded(resource.plane_key());
    let rule = "must be the ID of a provider's resource in a forwarded plane";
    require(is_resource && is_far, "properties.resourceId", rule)?;
    let has_version = (1..=MAX_VERSION).contains(&staple.api_version.len());
    require(has_version, "properties.apiVersion", "must have 1 to 64 characters")?;
    if catalog.require_scope(id)?.is_some_and(|group| group.deletion.is_some()) {
        return Err(being_deleted(id));
    }
    if matches!(old, Some(Content::Staple(old)) if old.resource_id != *resource) {
        let message = format!("The staple '{}' holds another resource. Choose another name, or delete it.", id.name());
        return Err(ApiError::conflict("Conflict", message).about(id));
    }
    match catalog.stapled.of(resource) {
        Some(other) if other != id => {
            let by = catalog.visible_staple(&call.caller, resource).map_or("another group", ResourceId::as_str);
            Err(ApiError::conflict("AlreadyStapled", format!("{resource} is stapled already, by {by}."))
                .about(resource))
        }
        _ => Ok(()),
    }
}
