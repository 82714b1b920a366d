//! What the inventory answers about the past, and about numbers.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ApiError, Change, ResourceId};

/// One change of a resource or of a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity<State = Value> {
    /// When it was committed.
    pub time: Timestamp,
    /// Who asked.
    pub principal: String,
    /// What happened.
    #[serde(with = "as_word")]
    pub change: Change,
    /// The resource or record.
    pub id: ResourceId,
    /// `Namespace/type`.
    #[serde(rename = "type")]
    pub resource_type: String,
    /// The `x-ms-correlation-request-id` of the request.
    pub correlation_id: String,
    /// The inventory's item, or the record without its secrets. Nothing before a creation.
    pub before: Option<State>,
    /// The same. Nothing after a deletion.
    pub after: Option<State>,
}

/// How many resources share a type, state, location, group or tag value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// Nothing for those that have no such thing.
    pub key: Option<String>,
    /// How many there are.
    pub count: u64,
}

impl Change {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

impl FromStr for Change {
    type Err = ApiError;

    /// Reads `created`, `updated` or `deleted`, alone or as the end of an event's type.
    fn from_str(text: &str) -> Result<Self, ApiError> {
        let word = text.strip_prefix("ucp.resource.").unwrap_or(text);
        let mut all = [Self::Created, Self::Updated, Self::Deleted].into_iter();
        all.find(|change| change.word().eq_ignore_ascii_case(word))
            .ok_or_else(|| ApiError::bad_request(format!("A change is created, updated or deleted, not '{text}'.")))
    }
}

mod as_word {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Change;

    pub fn serialize<S: Serializer>(change: &Change, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(change.word())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Change, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
