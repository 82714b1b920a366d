//! What a policy finds among existing resources.

use serde::{Deserialize, Serialize};

use crate::arm::Item;

/// A resource that breaks a policy, or that could not be checked against it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    /// The resource, as the inventory lists it.
    #[serde(flatten)]
    pub item: Item,
    /// False if its provider did not show it.
    #[serde(rename = "checked")]
    pub is_checked: bool,
    /// A sentence or two for people.
    pub reason: String,
}
