//! Records that a Contributor can grow, and that are therefore stored as objects and not held in memory: stacks
//! and their revisions.

use super::catalog::Catalog;
use super::record::Kind;
use crate::arm::ResourceId;

const PREFIX: &str = "system.resources/stacks";
const REVISIONS_PREFIX: &str = "system.resources/revisions";

/// What the keys of the revisions of a stack, or of all stacks of a group, lie below.
pub fn revisions_key(key: &str) -> String {
    [REVISIONS_PREFIX, key].concat()
}

/// The newest revision has the first key.
pub fn revision_key(stack: &ResourceId, number: u32) -> String {
    format!("{}/{:010}", revisions_key(stack.key()), u32::MAX - number)
}

pub fn revision_number(object_key: &str) -> Option<u32> {
    let (_, inverted) = object_key.rsplit_once('/')?;
    Some(u32::MAX - inverted.parse::<u32>().ok()?)
}

pub fn object_key(record_key: &str) -> String {
    [PREFIX, record_key].concat()
}

/// In lower case.
pub fn stack_id(object_key: &str) -> Option<ResourceId> {
    object_key.strip_prefix(PREFIX)?.parse().ok()
}

/// The same, unless it is left over from an earlier group.
pub fn current_id(catalog: &Catalog, object_key: &str, version: i64) -> Option<ResourceId> {
    let id = stack_id(object_key)?;
    let group = catalog.record(Kind::Group, id.group_key()?)?;
    (version > group.born).then_some(id)
}
