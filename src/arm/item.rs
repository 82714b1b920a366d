//! What the inventory and its change feed return.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ResourceId;
use super::json::null_as_default;

/// A resource's tags.
pub type Tags = BTreeMap<String, String>;

/// A resource as the inventory lists it: the envelope, never `properties`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// Spelled as in the PUT that created the resource.
    pub id: ResourceId,
    /// The last segment of the ID.
    pub name: String,
    /// `Namespace/type`.
    #[serde(rename = "type")]
    pub resource_type: String,
    /// As the provider reports it.
    pub location: Option<String>,
    /// As the provider reports them.
    pub tags: Tags,
    /// `Succeeded`, `Failed` and `Canceled` are terminal; anything else means that work is running.
    pub provisioning_state: String,
    /// Whether its provider reports more tags, or longer text, than the inventory keeps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What puts it in a group, if it is a resource of a forwarded plane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staple: Option<ResourceId>,
    /// When the inventory first listed the resource.
    pub created_time: Timestamp,
    /// When it was last written, or last found to differ.
    // This stays last: the database sorts stored items by the end of their text.
    pub changed_time: Timestamp,
}

impl Item {
    /// The ID that tells its plane, group and place in the inventory: that of its staple if it has one, or its own.
    pub fn home(&self) -> &ResourceId {
        self.staple.as_ref().unwrap_or(&self.id)
    }
}

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "T: Deserialize<'de>"))]
pub struct Page<T> {
    /// May be short, or empty, on a page that is not the last.
    #[serde(deserialize_with = "null_as_default")]
    pub value: Vec<T>,
    /// The URL of the next page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_link: Option<String>,
    /// Where to follow the change feed from, on pages of the inventory and of the feed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

impl<T> Page<T> {
    pub(crate) fn new(value: Vec<T>, next_link: Option<String>) -> Self {
        Self { value, next_link, cursor: None }
    }
}

/// What happened to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// It is listed now.
    #[serde(rename = "ucp.resource.created")]
    Created,
    /// It was written, or found to differ.
    #[serde(rename = "ucp.resource.updated")]
    Updated,
    /// It is gone.
    #[serde(rename = "ucp.resource.deleted")]
    Deleted,
}

/// A change to the inventory, as a CloudEvent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event<Data = Item> {
    /// Always `1.0`.
    pub specversion: String,
    /// Unique in one installation, and a cursor from which the feed resumes.
    pub id: String,
    /// The resource's group, or its plane if it has none.
    pub source: String,
    /// What happened.
    #[serde(rename = "type")]
    pub change: Change,
    /// The resource.
    pub subject: ResourceId,
    /// When it was committed.
    pub time: Timestamp,
    /// Who asked.
    pub principal: String,
    /// The `x-ms-correlation-request-id` of that request.
    pub correlationid: String,
    /// The item after the change; for a deletion, as it was last listed.
    pub data: Data,
}
