//! Provider manifests, in Radius's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::arm::null_as_default;

/// A provider's namespace, address and types.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// Such as `Acme.Shop`.
    pub namespace: String,
    /// The addresses of the location `global`; a file may give one in place of a list. With none there, the default
    /// or built-in provider serves the types. If the location is left out, a provider keeps its addresses.
    #[serde(default, deserialize_with = "locations")]
    pub location: BTreeMap<String, Vec<String>>,
    /// By name.
    pub types: BTreeMap<String, TypeManifest>,
    /// The bearer token that `ucp` is to send to the provider. It is never read from a file.
    /// With none, a provider keeps its token, and one that has a token cannot move. An empty one drops it.
    #[serde(skip)]
    pub token: Option<String>,
}

/// One resource type of a [`Manifest`]. The fields are those of [`ResourceType`](crate::ResourceType).
#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(missing_docs, reason = "documented on ResourceType")]
pub struct TypeManifest {
    pub description: Option<String>,
    pub capabilities: Option<Vec<String>>,
    pub default_api_version: Option<String>,
    pub icon: Option<String>,
    pub tracked: Option<bool>,
    pub stateful: Option<bool>,
    pub replaced_if: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child_types: Option<Vec<String>>,
    #[serde(default)]
    pub completed_by_operator: bool,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub protect_while_used: bool,
    pub validate: Option<bool>,
    #[serde(skip_serializing)]
    pub api_versions: BTreeMap<String, VersionManifest>,
}

/// One API version of a [`TypeManifest`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VersionManifest {
    /// The JSON Schema of a resource's `properties`.
    #[serde(deserialize_with = "null_as_default")]
    pub schema: Map<String, Value>,
    /// Whether clients are told to move to another version. If it is left out, the version stays as it is in this.
    pub deprecated: Option<bool>,
    /// What they are told.
    pub deprecation_warning: Option<String>,
    /// The time from which it may be removed.
    #[serde(default, deserialize_with = "super::registration::date_or_time")]
    pub sunset: Option<jiff::Timestamp>,
}

fn locations<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an address, or a list of addresses")]
    enum Given {
        One(Option<String>),
        Several(Vec<String>),
    }
    let addresses = |given| match given {
        Given::One(address) => address.into_iter().filter(|address| !address.is_empty()).collect(),
        Given::Several(addresses) => addresses,
    };
    let locations: BTreeMap<String, Given> = null_as_default(from)?;
    Ok(locations.into_iter().map(|(name, given)| (name, addresses(given))).collect())
}

impl Manifest {
    /// Has the provider called at `address`. With an empty one, the default or built-in provider serves the types.
    pub fn at(self, address: &str) -> Self {
        self.at_each(if address.is_empty() { Vec::new() } else { vec![address.into()] })
    }

    /// Has the provider's calls spread over these addresses.
    pub fn at_each(mut self, addresses: Vec<String>) -> Self {
        self.location = BTreeMap::from([("global".into(), addresses)]);
        self
    }
}
