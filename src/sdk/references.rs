//! Which resources use which. A resource uses another if a string in its `properties` is that one's ID.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::arm::ResourceId;

/// That one resource uses another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// The resource whose `properties` hold the ID.
    pub user: ResourceId,
    /// The resource that it names.
    pub used: ResourceId,
    /// Whether the inventory would list `used` if it existed, and does not.
    #[serde(default)]
    pub missing: bool,
}

/// The references from and to one resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Neighbours {
    /// What it uses.
    pub uses: Vec<ResourceId>,
    /// What uses it.
    pub used_by: Vec<ResourceId>,
    /// How many more the caller may not read.
    pub hidden: usize,
    /// Those of `uses`, and the resource itself if anything uses it, that do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<ResourceId>,
    /// Whether it has more references than are kept.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// The URL of more of `used_by`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_link: Option<String>,
}

/// Some references, of which the caller may read both ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Graph {
    /// The references.
    pub value: Vec<Reference>,
    /// How many more have an end that the caller may not read.
    pub hidden: usize,
    /// Whether some were left out for their number.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// The URL of the next page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_link: Option<String>,
}
