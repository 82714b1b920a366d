//! What counts as a reference, who may see one, and what it protects.

use super::access::Caller;
use super::catalog::Catalog;
use super::keys::is_reserved_namespace;
use crate::arm::{ErrorDetail, ResourceId};
use crate::sdk::references::{Graph, Reference};
use crate::sdk::registration::ResourceType;

const NAMED_USERS: usize = 5;

/// Whether `id` is that of a provider's resource other than `user`.
pub fn is_usable(id: &ResourceId, user: &ResourceId) -> bool {
    id != user && !id.is_scope() && !id.is_collection() && !is_reserved_namespace(id.namespace())
}

pub fn shows(catalog: &Catalog, caller: &Caller, id: &ResourceId) -> bool {
    caller.may(catalog, id, "read") && !catalog.hides(id.key())
}

/// Adds those of which the caller may read both ends, and counts the others.
pub fn add_visible(graph: &mut Graph, catalog: &Catalog, caller: &Caller, references: Vec<Reference>) {
    for reference in references {
        if shows(catalog, caller, &reference.user) && shows(catalog, caller, &reference.used) {
            graph.value.push(reference);
        } else {
            graph.hidden += 1;
        }
    }
}

/// An error for each resource that these references, sorted by it, keep from being deleted.
pub fn in_use(catalog: &Catalog, caller: &Caller, references: &[Reference]) -> Vec<ErrorDetail> {
    let explain = |own: &[Reference]| {
        let used = &own[0].used;
        let visible = own.iter().map(|reference| &reference.user).filter(|user| shows(catalog, caller, user));
        let mut users: Vec<_> = visible.take(NAMED_USERS).map(ResourceId::as_str).collect();
        if users.len() < own.len() {
            users.push(if users.is_empty() { "resources that you may not read" } else { "more" });
        }
        let subject = if shows(catalog, caller, used) { used.as_str() } else { "A resource below it" };
        let message = format!(
            "{subject} is used by {}, and its type says protectWhileUsed. Change or delete what uses it first.",
            users.join(" and ")
        );
        let error = ErrorDetail::new("ResourceInUse", message);
        if shows(catalog, caller, used) { error.about(used) } else { error }
    };
    references.chunk_by(|one, other| one.used == other.used).map(explain).collect()
}

impl Catalog {
    pub fn has_types_protected_while_used(&self, plane_key: &str) -> bool {
        self.each::<ResourceType>(plane_key).any(|(_, declared)| declared.protect_while_used)
    }

    pub fn is_protected_while_used(&self, id: &ResourceId) -> bool {
        self.declared(id).is_some_and(|declared| declared.protect_while_used)
    }
}
