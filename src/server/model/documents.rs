//! Records that a Contributor can grow, and that are therefore stored as objects and not held in memory: stacks.

use super::catalog::Catalog;
use super::record::Kind;
use crate::arm::ResourceId;

const PREFIX: &str = "system.resources/stacks";

pub fn object_key(record_key: &str) -> String {
    [PREFIX, record_key].concat()
}

/// The ID of an object, in lower case, unless it is left over from an earlier group.
pub fn current_id(catalog: &Catalog, object_key: &str, version: i64) -> Option<ResourceId> {
    let id: ResourceId = object_key.strip_prefix(PREFIX)?.parse().ok()?;
    let group = catalog.record(Kind::Group, id.group_key()?)?;
    (version > group.born).then_some(id)
}
