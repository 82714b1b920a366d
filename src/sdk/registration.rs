//! What a provider registers about its types.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::resource::{CAN_PLAN, has_ability};
use crate::arm::null_as_default;
#[cfg(feature = "schema")]
use crate::schema::explain;

/// The collection of providers, below a plane.
pub const REGISTRY: &str = "providers/System.Resources/resourceproviders";

/// An API version for groups, locks, registrations and the other records, which take any.
pub const RECORD_VERSION: &str = "2023-10-01-preview";
/// The right to drop rows. That makes the inventory wrong on purpose, so it is for those who manage providers.
pub const FORGET_ACTION: &str = "System.Resources/resourceProviders/forget/action";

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
    /// The types of its children, such as `items` and `items/notes`. The sweep lists them below each resource.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub child_types: Vec<String>,
    /// For the built-in provider: a write runs until an operator reports its outcome.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub completed_by_operator: bool,
    /// Its provider obeys `?dryRun=true`, so such requests are forwarded to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// Its resources cannot be deleted while the `properties` of another hold their ID.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protect_while_used: bool,
    /// `false` lets bodies pass that do not fit the schema of their API version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validate: Option<bool>,
}

impl ResourceType {
    pub(crate) fn is_validated(&self) -> bool {
        self.validate != Some(false)
    }

    pub(crate) fn is_tracked(&self) -> bool {
        self.tracked != Some(false)
    }
}

/// One API version of a resource type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ApiVersion {
    /// The JSON Schema of a resource's `properties`.
    #[serde(deserialize_with = "null_as_default")]
    pub schema: serde_json::Map<String, Value>,
    /// Whether clients are told to move to another version. It is served all the same.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    /// What they are told, such as which version to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecation_warning: Option<String>,
    /// The time from which it may be removed.
    #[serde(deserialize_with = "date_or_time", skip_serializing_if = "Option::is_none")]
    pub sunset: Option<Timestamp>,
    /// When it was deprecated. Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated_since: Option<Timestamp>,
}

impl ApiVersion {
    /// Whether its provider has the action `plan` and keeps the secrets that a PUT leaves out, as Terraform's does.
    pub fn can_plan(&self) -> bool {
        has_ability(&self.schema, CAN_PLAN)
    }

    /// Explains the field at a path such as `network.ports`. Lists and maps are passed through, and an empty path
    /// stands for all of the `properties`.
    #[cfg(feature = "schema")]
    pub fn explain(&self, path: &str) -> Result<explain::Explanation, crate::arm::ApiError> {
        explain::explain(&Value::Object(self.schema.clone()), path)
    }
}

/// A date stands for its beginning in UTC.
pub(super) fn date_or_time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    let parse = |text: String| {
        let is_date = text.len() == "2030-01-31".len();
        let time = if is_date { format!("{text}T00:00:00Z").parse::<Timestamp>().ok() } else { text.parse().ok() };
        let refusal = || format!("'{text}' is not a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z");
        time.filter(|time| *time >= Timestamp::UNIX_EPOCH).ok_or_else(|| serde::de::Error::custom(refusal()))
    };
    Option::deserialize(from)?.map(parse).transpose()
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
