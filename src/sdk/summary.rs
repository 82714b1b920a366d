//! What the API reports about a provider, and about a group that is to be deleted.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::references::Graph;
use super::registration::{ApiVersion, ResourceType, ServedBy};
use crate::arm::{ApiError, ErrorDetail, OperationStatus, ResourceId};

/// A provider with its types and versions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderSummary {
    /// The namespace.
    pub name: String,
    /// Where it is served; only `global` is routed to.
    pub locations: BTreeMap<String, LocationSummary>,
    /// By name, as registered.
    pub resource_types: BTreeMap<String, TypeSummary>,
    /// How it has been answering.
    pub health: Health,
    /// How its last sweep ended. Only for callers who may read the whole plane.
    pub last_sweep: Option<OperationStatus>,
}

/// One location of a provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LocationSummary {
    /// Who serves it.
    pub served_by: ServedBy,
    /// Only for callers who may read the registration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The same, for a location that has a list in place of `address`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// How each address is doing now, as the replica that answers sees it.
    /// Empty for the built-in provider, and for a single address that this replica has yet to call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceHealth>,
}

/// The present health of one address of a provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceHealth {
    /// Only for callers who may read the registration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether it is in use.
    pub status: InstanceStatus,
    /// How many of this replica's calls it is working on.
    pub calls_in_flight: usize,
    /// Why it is failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorDetail>,
    /// When it was set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
}

/// Whether an address of a provider is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum InstanceStatus {
    /// It has just been registered, and gets calls.
    #[default]
    Unknown,
    /// It gets its share of the calls.
    Healthy,
    /// It is set aside, and called only to try it again or when no other is left.
    Failing,
}

/// One resource type of a provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TypeSummary {
    /// What the type declares.
    #[serde(flatten)]
    pub declared: ResourceType,
    /// By name.
    pub api_versions: BTreeMap<String, ApiVersion>,
}

/// How a provider has been answering.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Health {
    /// When it last answered with anything but a 5xx.
    pub last_success_time: Option<Timestamp>,
    /// When a call last failed.
    pub last_error_time: Option<Timestamp>,
    /// How it failed.
    pub last_error: Option<ErrorDetail>,
}

impl Health {
    pub(crate) fn merge(&mut self, other: Self) {
        self.last_success_time = self.last_success_time.max(other.last_success_time);
        if other.last_error_time > self.last_error_time {
            (self.last_error_time, self.last_error) = (other.last_error_time, other.last_error);
        }
    }
}

/// What deleting a group would remove, and what stands in the way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionPreview {
    /// How many resources would go.
    pub count: usize,
    /// The first 10,000 of them, beginning with those that only their provider knows.
    pub resources: Vec<ResourceId>,
    /// Their types that say neither that they hold data nor that they do not.
    pub undeclared_types: Vec<String>,
    /// Locks, missing rights, and retained resources that were not confirmed.
    pub blockers: Vec<ErrorDetail>,
    /// The stacks, role assignments, role definitions and webhooks that go too, as far as the caller may read them.
    #[serde(default)]
    pub records: Vec<ResourceId>,
    /// How many more of those there are.
    #[serde(default)]
    pub unnamed_records: usize,
    /// The references to its resources from other groups.
    #[serde(default)]
    pub dangling: Graph,
    /// Stands for all that would go, named or not. A deletion that is given it removes nothing else.
    #[serde(default)]
    pub digest: String,
}

impl ProviderSummary {
    /// The top-level type of a resource of this provider; an error names the types that there are.
    pub fn type_of(&self, id: &ResourceId) -> Result<&TypeSummary, ApiError> {
        let (_, wanted) = id.route_key();
        let found = self.resource_types.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        if let Some((_, summary)) = found {
            return Ok(summary);
        }
        let known = self.resource_types.keys().cloned().collect::<Vec<_>>().join(", ");
        let message = format!("{} has no resource type '{wanted}'. Registered types: {known}.", self.name);
        Err(ApiError::bad_request(message))
    }

    /// The default API version of a resource's type, or its only one.
    pub fn default_version(&self, id: &ResourceId) -> Result<&str, ApiError> {
        let summary = self.type_of(id)?;
        if let Some(default) = &summary.declared.default_api_version {
            return Ok(default);
        }
        let versions: Vec<_> = summary.api_versions.keys().map(String::as_str).collect();
        if let [only] = versions[..] {
            return Ok(only);
        }
        let message =
            format!("{} has no default API version; name one of: {}.", id.resource_type(), versions.join(", "));
        Err(ApiError::bad_request(message))
    }
}
