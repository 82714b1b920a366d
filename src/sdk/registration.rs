//! What a provider registers about its types.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arm::null_as_default;

/// The collection of providers, below a plane.
pub const REGISTRY: &str = "providers/System.Resources/resourceproviders";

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
