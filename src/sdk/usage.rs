//! How much the API versions of a provider are still used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::client::{Client, Error, Pages};

const MAX_PRINCIPALS: usize = 20;

/// The use of one API version of a type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VersionUsage {
    /// Such as `Acme.Shop/carts`.
    pub resource_type: String,
    /// The version.
    pub name: String,
    /// When it was deprecated, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated_since: Option<Timestamp>,
    /// The time from which it may be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sunset: Option<Timestamp>,
    /// How many listed resources were last written in it.
    pub resources: u64,
    /// Counted only while it is deprecated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Requests>,
}

/// Clients' requests in an API version since it was deprecated, on all replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    /// How many there were.
    pub count: u64,
    /// When the last one came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_time: Option<Timestamp>,
    /// The last 20 principals that made one, and when. Only for callers who may change the registration.
    pub principals: BTreeMap<String, Timestamp>,
}

impl Requests {
    pub(crate) fn one(principal: &str, time: Timestamp) -> Self {
        Self { count: 1, last_time: Some(time), principals: [(principal.to_owned(), time)].into() }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.count += other.count;
        self.last_time = self.last_time.max(other.last_time);
        for (principal, time) in other.principals {
            let latest = self.principals.entry(principal).or_insert(time);
            *latest = time.max(*latest);
        }
        while self.principals.len() > MAX_PRINCIPALS {
            let earliest = self.principals.iter().min_by_key(|(_, time)| **time).map(|(name, _)| name.clone());
            self.principals.remove(&earliest.unwrap_or_default());
        }
    }
}

impl Client {
    /// The API versions of all of a provider's types, and how much each is used.
    pub fn version_usage(&self, namespace: &str) -> Result<Pages<VersionUsage>, Error> {
        Ok(self.pages(format!("{}/usage", self.registration(namespace)?.url_path())))
    }
}
