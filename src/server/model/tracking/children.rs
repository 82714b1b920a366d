//! What the removal of a resource means for those below it, which may have gone with it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::operation::{Moment, Origin};

/// The duty to requery everything below a resource. It is committed with the removal, and done in pages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildCheck {
    pub origin: Arc<Origin>,
    /// The key up to which it has been done.
    pub done: String,
}

impl Entry {
    pub fn take_child_check(&mut self) -> Option<ChildCheck> {
        self.requery_below.take().map(|origin| ChildCheck { origin, done: String::new() })
    }

    /// Asks for a look, if there is anything to lose. Returns the operation to wait for.
    pub fn parent_removed(&mut self, check: &ChildCheck, at: &mut Moment) -> Option<i64> {
        let version = self.pending.operations.first().map(|op| op.intent.version.clone());
        if self.row.is_none() && version.is_none() {
            return None;
        }
        Some(self.refresh(check.origin.clone(), &version.unwrap_or_default(), at))
    }
}
