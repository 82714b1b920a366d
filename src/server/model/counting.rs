//! What a resource counts as, in each scope that it lies in.

use std::borrow::Cow;

use super::tracking::{Pending, Row};
use crate::arm::ResourceId;
use crate::arm::text::start;

/// The state of a resource that is not listed, but that a write may be about to create.
pub const UNLISTED: &str = "";
/// The state of a row that cannot be read. Nearly every row has it.
pub const ASSUMED: &str = "Succeeded";
const MAX_STATE_CHARACTERS: usize = 64;

/// The state under which a resource is counted, if it is.
pub fn counted_state(row: Option<&Row>, pending: Option<&Pending>) -> Option<String> {
    let Some(row) = row else {
        return pending.is_some_and(Pending::may_create).then(|| UNLISTED.to_owned());
    };
    let mut state = row.item.provisioning_state.clone();
    state.retain(|c| !c.is_control());
    state.truncate(start(&state, MAX_STATE_CHARACTERS).len());
    Some(if state == UNLISTED { ASSUMED.to_owned() } else { state })
}

/// The type in lower case.
pub fn counted_type(id: &ResourceId) -> Cow<'_, str> {
    if id.is_child() || id.is_scope() { id.resource_type().to_lowercase().into() } else { id.routed_type_key().into() }
}
