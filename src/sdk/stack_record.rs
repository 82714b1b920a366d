//! What the server keeps of a stack: its record and its revisions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::arm::{Item, ResourceId, is_within};

/// What the server keeps about a stack. It holds no value of any resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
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
    /// In a large stack, the members' `fields` and `restated`, compressed. The client unpacks them as it reads.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub packed_fields: String,
}

/// One apply of a stack. It is never changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Revision {
    /// From 1. Set by the server.
    pub number: u32,
    /// How the apply ended.
    pub status: StackStatus,
    /// The file or package.
    pub source: String,
    /// What identifies that content.
    pub digest: String,
    /// Such as `Based on revision 3`.
    pub description: String,
    /// Set by the server.
    pub created_at: Timestamp,
    /// Set by the server.
    pub created_by: String,
    /// Whether its author could assign roles in the group. Set by the server.
    pub is_by_owner: bool,
    /// Whether the caller is its author. Set by the server.
    pub is_by_caller: bool,
    /// What was deployed, which only clients read. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Box<RawValue>>,
}

/// Whether a stack of this group may have this member.
pub(crate) fn may_hold(group: &ResourceId, member: &ResourceId) -> bool {
    member != group && is_within(member.key(), group.key())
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
    /// The pointers of the fields that the provider showed in another form than was written: left out for being
    /// empty, in another order, or in other letter case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restated: Vec<String>,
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
    /// Only those who may write the stack get it.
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
