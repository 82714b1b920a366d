//! The `properties` of each kind of record, as clients send them and as they are stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arm::{Change, Item, ResourceId, null_as_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Plane {
    /// Kept for Radius's clients; routing reads locations instead.
    #[serde(deserialize_with = "null_as_default")]
    pub resource_providers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// The name of the operation that is deleting the group. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {}

/// Written whenever a type of the plane is hidden or shown, which no event tells of. Older cursors are void.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedStart {}

/// What a provider declares about one resource type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceType {
    /// Only `ManualResourceProvisioning`, which Radius's providers read.
    #[serde(deserialize_with = "null_as_default")]
    pub capabilities: Vec<String>,
    /// The version that tools use when none is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_api_version: Option<String>,
    /// For people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// SVG text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon: Option<String>,
    /// The icon's SHA-256. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon_hash: Option<String>,
    /// `false` hides the type's resources from the inventory and the feed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracked: Option<bool>,
    /// Whether its resources hold data, and so are retained by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stateful: Option<bool>,
    /// Paths such as `properties.engine`, a change of which destroys the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_if: Option<Vec<String>>,
    /// For the built-in provider: a write runs until an operator reports its outcome.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub completed_by_operator: bool,
    /// Its provider obeys `?dryRun=true`, so such requests are forwarded to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

impl ResourceType {
    pub(crate) fn is_tracked(&self) -> bool {
        self.tracked != Some(false)
    }
}

/// One API version of a resource type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiVersion {
    /// The JSON Schema of a resource's `properties`.
    #[serde(deserialize_with = "null_as_default")]
    pub schema: serde_json::Map<String, Value>,
}

/// Who serves a location. Decided at registration, so that a change of settings strands nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ServedBy {
    /// The provider at the location's `address`.
    #[default]
    Address,
    /// The server's `--default-provider`.
    DefaultProvider,
    /// `ucp` itself.
    BuiltIn,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_types: BTreeMap<String, OfferedType>,
    /// Set by the server.
    pub served_by: ServedBy,
    /// Sent to the provider as a bearer token, and never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OfferedType {
    #[serde(deserialize_with = "null_as_default")]
    pub api_versions: BTreeMap<String, serde_json::Map<String, Value>>,
}

impl Location {
    pub fn offered(&self, name: &str) -> Option<&OfferedType> {
        self.resource_types
            .iter()
            .find_map(|(offered, versions)| offered.eq_ignore_ascii_case(name).then_some(versions))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LockLevel {
    CanNotDelete,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub level: LockLevel,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
}

/// Roles, assignments and subscriptions are strict, since a field that was ignored would widen them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Role {
    pub actions: Vec<String>,
    #[serde(default)]
    pub not_actions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Assignment {
    pub principal: String,
    pub role: String,
    /// The custom role that `role` named when it was assigned. Set by the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_definition_id: Option<ResourceId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// SHA-256 of the token. Never returned.
    pub hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Subscription {
    pub url: String,
    /// Signs deliveries, and is never returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Narrows the subscription to part of the plane or group that it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ResourceId>,
    /// Empty means all.
    #[serde(default)]
    pub resource_types: Vec<String>,
    /// Empty means all.
    #[serde(default)]
    pub event_types: Vec<Change>,
    /// Whether it may deliver to loopback and private networks, since an Owner of the plane saved it. Set by the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_networks: Option<bool>,
}

/// What the server keeps about a stack. It holds no value of any resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    /// Its resources, each recorded before it was first written.
    pub members: Vec<Member>,
    /// The file or package of the last apply that succeeded.
    pub source: String,
    /// What identifies that content.
    pub digest: String,
    /// Rises with each run that may change something.
    pub generation: u64,
    /// How the last run ended.
    pub status: StackStatus,
}

/// How a stack's last run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StackStatus {
    /// It has never been applied.
    #[default]
    New,
    /// It is running, or was killed.
    Running,
    /// All went as planned.
    Succeeded,
    /// Some resources are not as wanted.
    Failed,
}

/// One resource of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Its key in the stack's file.
    pub key: String,
    /// The resource.
    pub id: ResourceId,
    /// The version that it was written with.
    pub api_version: String,
    /// The keys of the members that must outlive it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The JSON pointers of the properties that the stack has set, and whether each is sensitive.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, bool>,
    /// Until it is known to exist: the correlation ID with which the stack creates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// Its `createdTime` in the inventory, which tells it from a later resource of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_time: Option<Timestamp>,
    /// The location that was written, unless that was `global`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// A salted, slow hash of the write-only fields that were written, if the provider cannot show them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
    /// From the file, which no longer has the resource when this is needed.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::files::duration")]
    pub delete_timeout: Option<std::time::Duration>,
}

impl Member {
    /// Whether it was deleted, and someone else has made one of its name. `inventory` is in the order of IDs.
    pub(crate) fn is_superseded(&self, inventory: &[Item]) -> bool {
        self.created_time.zip(self.listed_since(inventory)).is_some_and(|(recorded, listed)| recorded != listed)
    }

    pub(crate) fn listed_since(&self, inventory: &[Item]) -> Option<Timestamp> {
        let found = inventory.binary_search_by_key(&self.id.key(), |item| item.id.key());
        found.ok().map(|index| inventory[index].created_time)
    }
}
