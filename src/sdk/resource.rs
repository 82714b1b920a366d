//! A resource with its body, as providers serve it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use crate::arm::STATE;
use crate::arm::{ErrorDetail, Item, ResourceId, Tags, is_terminal, null_as_default};

/// A resource's `properties`, untyped.
pub type Properties = Map<String, Value>;

/// A resource whose `properties` are a `P`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "P: Deserialize<'de>"))]
pub struct Resource<P = Properties> {
    /// Its ID.
    pub id: ResourceId,
    /// The last segment of the ID.
    #[serde(default)]
    pub name: String,
    /// `Namespace/type`.
    #[serde(default, rename = "type")]
    pub resource_type: String,
    /// Where it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Its tags, which also serve as labels.
    #[serde(default, deserialize_with = "null_as_default")]
    pub tags: Tags,
    /// Changes with every write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
    /// Rises when a client changes `properties` or `location`. Only providers on the kit have it.
    #[serde(default)]
    pub generation: u64,
    /// Operators that must clean up before the resource can go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    /// When it was asked to go, if finalizers hold it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_time: Option<Timestamp>,
    /// Why the state is `Failed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning_error: Option<ErrorDetail>,
    /// Who created and last changed it, and when.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub system_data: Value,
    /// What the type defines, with `provisioningState`.
    pub properties: P,
}

/// The keyword of a type's schema that lists what its provider can do beyond ARM-RPC.
pub(crate) const ABILITIES: &str = "x-ucp-abilities";
pub(crate) const CAN_PLAN: &str = "plan";
pub(crate) const CAN_KEEP_DATA: &str = "keepData";

pub(crate) fn has_ability(schema: &Properties, ability: &str) -> bool {
    schema.get(ABILITIES).and_then(Value::as_array).is_some_and(|abilities| abilities.contains(&ability.into()))
}

impl Resource {
    /// `properties.provisioningState`.
    pub fn state(&self) -> &str {
        self.properties.get(STATE).and_then(Value::as_str).unwrap_or("Succeeded")
    }

    /// What a `$filter` judges.
    pub(crate) fn item(&self) -> Item {
        let time = |name| self.system_data[name].as_str().and_then(|time| time.parse().ok()).unwrap_or_default();
        Item {
            id: self.id.clone(),
            name: self.name.clone(),
            resource_type: self.resource_type.clone(),
            location: self.location.clone(),
            tags: self.tags.clone(),
            provisioning_state: self.state().to_owned(),
            created_time: time("createdAt"),
            changed_time: time("lastModifiedAt"),
            staple: None,
            truncated: false,
        }
    }

    /// Whether an operation on it is still running.
    pub fn is_running(&self) -> bool {
        !is_terminal(self.state())
    }

    /// Sets the state, and gives the resource a new ETag.
    pub fn set_state(&mut self, state: &str) {
        self.properties.insert(STATE.into(), state.into());
        self.provisioning_error = None;
        self.touch();
    }

    /// Ends the running operation as `Succeeded` or `Failed`.
    pub fn finish(&mut self, outcome: Result<(), ErrorDetail>) {
        self.set_state(if outcome.is_ok() { "Succeeded" } else { "Failed" });
        self.provisioning_error = outcome.err();
    }

    /// Gives the resource a new ETag, after any other change.
    pub fn touch(&mut self) {
        self.etag = Some(format!("\"{:016x}\"", fastrand::u64(..)));
    }
}
