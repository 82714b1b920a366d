//! Questions about the inventory: what changed, and how many there are.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::connection::Client;
use super::pages::Pages;
use crate::arm::query::escape;
use crate::arm::{Activity, Change, Count, ResourceId};

/// Which activity to read. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct ActivityFilter {
    /// Only at or after this time.
    pub since: Option<Timestamp>,
    /// Only at or before this time.
    pub until: Option<Timestamp>,
    /// Only what this principal did, such as `token:ci`.
    pub principal: Option<String>,
    /// Only of this `Namespace/type`.
    pub resource_type: Option<String>,
    /// Only this kind of change.
    pub change: Option<Change>,
    /// Only of this resource or record.
    pub id: Option<ResourceId>,
    /// Only what is newer than an earlier answer, whose [`Pages::cursor`] this is.
    pub after: Option<String>,
}

pub(super) fn parameter(name: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!("&{name}={}", escape(&value.to_string()))).unwrap_or_default()
}

impl Client {
    /// The changes of resources and records in a scope, newest first.
    pub fn activity(&self, scope: &ResourceId, filter: &ActivityFilter) -> Pages<Activity> {
        let query = [
            parameter("since", filter.since),
            parameter("until", filter.until),
            parameter("principal", filter.principal.as_ref()),
            parameter("type", filter.resource_type.as_ref()),
            parameter("change", filter.change),
            parameter("id", filter.id.as_ref()),
            parameter("after", filter.after.as_ref()),
        ];
        self.pages(format!("{}/activity?$top=200{}", scope.url_path(), query.concat()))
    }

    /// Counts the resources that match a `$filter`, by `type`, `state`, `location`, `group` or `tag:NAME`.
    pub fn count(&self, scope: &ResourceId, by: &str, filter: Option<&str>) -> Pages<Count> {
        let query = [parameter("by", Some(by)), parameter("$filter", filter)];
        self.pages(format!("{}/resources/counts?$top=1000{}", scope.url_path(), query.concat()))
    }

    /// Like [`Self::list_as`], with the most recently changed first.
    pub fn list_by_change<T: DeserializeOwned>(&self, scope: &ResourceId, filter: Option<&str>) -> Pages<T> {
        let filter = parameter("$filter", filter);
        self.pages(format!("{}/resources?$top=1000&$orderby=changedTime%20desc{filter}", scope.url_path()))
    }
}
