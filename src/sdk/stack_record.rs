//! The record that the server keeps of a stack.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::arm::{Item, ResourceId};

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
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::sdk::files::duration")]
    pub delete_timeout: Option<std::time::Duration>,
}

impl Member {
    /// Whether it was deleted, and someone else has made one of its name. `inventory` is in the order of IDs.
    pub(crate) fn is_superseded(&self, inventory: &[Item]) -> bool {
        let Some(recorded) = self.created_time else { return false };
        self.listed_since(inventory).is_some_and(|listed| listed != recorded)
    }

    pub(crate) fn listed_since(&self, inventory: &[Item]) -> Option<Timestamp> {
        let found = inventory.binary_search_by_key(&self.id.key(), |item| item.home().key());
        found.ok().map(|index| inventory[index].created_time)
    }
}
