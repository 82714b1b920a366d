//! The keys of the records that register a resource, and the namespaces that none may have.

use crate::arm::ResourceId;

pub const GROUP_TYPE: &str = "System.Resources/resourceGroups";
pub const REGISTRATIONS: &str = "/providers/system.resources/resourceproviders/";

/// The key of the record of the provider that serves `id`.
pub fn provider_key(id: &ResourceId) -> String {
    let (namespace, _) = id.route_key();
    [id.plane_key(), REGISTRATIONS, namespace].concat()
}

/// The key of the record of the top-level type of `id`.
pub fn type_key(id: &ResourceId) -> String {
    let (namespace, type_name) = id.route_key();
    [id.plane_key(), REGISTRATIONS, namespace, "/resourcetypes/", type_name].concat()
}

pub fn is_reserved_namespace(namespace: &str) -> bool {
    ["system.resources", "system.authorization", "system.events", "system.radius"]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(namespace))
}
