//! The `properties` of each kind of record, as clients send them and as they are stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::is_reserved_namespace;
use super::wildcard::TypePatterns;
use crate::arm::message::invalid;
use crate::arm::{ApiError, Change, ResourceId, null_as_default};
use crate::sdk::registration::ServedBy;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Plane {
    /// Kept for Radius's clients; routing reads locations instead.
    #[serde(deserialize_with = "null_as_default")]
    pub resource_providers: BTreeMap<String, String>,
    /// The server that the plane belongs to, if it is forwarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Sent to that server as a bearer token, and never returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// A team's scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// The name of the operation that is deleting the group. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<String>,
    /// Only in a subscription, where Azure's clients give it to resources that name none. Shown beside the properties.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {}

/// Written whenever a type of the plane is hidden or shown, which no event tells of. Older cursors are void.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedStart {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// In place of `address`, for a provider with several instances.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addresses: Option<Vec<String>>,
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
    pub fn all_addresses(&self) -> &[String] {
        self.addresses.as_deref().unwrap_or(self.address.as_slice())
    }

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

/// Roles, assignments and webhooks are strict, since a field that was ignored would widen them.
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
pub struct Webhook {
    pub url: String,
    /// Signs deliveries, and is never returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Narrows the subscription to part of the plane or group that it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ResourceId>,
    /// Empty means all.
    #[serde(default)]
    pub resource_types: TypePatterns,
    /// Empty means all.
    #[serde(default)]
    pub event_types: Vec<Change>,
    /// Whether it may deliver to loopback and private networks, since an Owner of the plane saved it. Set by the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_networks: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Staple {
    pub resource_id: ResourceId,
    /// For the calls that `ucp` makes by itself.
    pub api_version: String,
    #[serde(default)]
    pub delete_with_group: bool,
    /// Whether the group's locks and quotas hold for the resource. The server sets it if the staple's maker may delete
    /// the resource, so that a mere reader cannot get in the way of its owners.
    #[serde(default)]
    pub binds: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Quota {
    pub limit: u32,
    #[serde(default)]
    pub resource_types: TypePatterns,
    /// Added to replies, which may be sent back.
    #[serde(default, skip_serializing)]
    used: Option<i64>,
}

impl Quota {
    pub fn check(&mut self) -> Result<(), ApiError> {
        self.used = None;
        let names_records = |pattern: &&str| pattern.split('/').next().is_some_and(is_reserved_namespace);
        if let Some(pattern) = self.resource_types.iter().find(names_records) {
            let message = format!("A quota counts providers' resources, and cannot count {pattern}.");
            return Err(invalid(message).about("properties.resourceTypes"));
        }
        self.resource_types.check()
    }
}
