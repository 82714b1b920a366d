//! Every record, in memory, so that routing and access checks need no database.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;

use super::properties::{Assignment, Group, Plane, Subscription, Token};
use super::record::{Content, Kind, Properties, Record};
use super::registered::Registered;
use super::room::Rooms;
use super::routing::Route;
use super::stapled::Stapled;
use crate::arm::{ApiError, ResourceId};

/// What one principal has been assigned, by the scope's key.
pub type Grants = BTreeMap<String, Grant>;

/// One principal's assignments at one scope.
pub struct Grant {
    pub scope: ResourceId,
    pub assignments: Vec<Arc<Record>>,
}

#[derive(Default)]
pub struct Catalog {
    /// Every change up to this commit number is applied.
    pub version: i64,
    /// From `--other-planes`.
    pub other_planes: Option<String>,
    by_kind: [BTreeMap<String, Arc<Record>>; Kind::ALL.len()],
    grants: HashMap<String, Grants>,
    tokens: HashMap<String, Arc<Record>>,
    untracked_types: usize,
    deprecated_versions: usize,
    rooms: Rooms,
    pub registered: Registered,
    /// By the key of a forwarded plane.
    pub(super) far_routes: HashMap<String, Route>,
    pub stapled: Stapled,
}

/// Token names are part of an ID, so they compare without case. Other principals are as their issuer spells them.
pub fn principal_key(principal: &str) -> String {
    if principal.starts_with("token:") { principal.to_lowercase() } else { principal.to_owned() }
}

impl Catalog {
    /// Stores or removes the record with this key.
    pub fn apply(&mut self, key: String, record: Option<Record>) {
        let old = self.by_kind.iter_mut().find_map(|records| records.remove(&key));
        if let Some(old) = old {
            self.unindex(&old);
        }
        let Some(record) = record.map(Arc::new) else { return };
        self.index(&record);
        self.by_kind[record.content.kind() as usize].insert(key, record);
    }

    fn index(&mut self, record: &Arc<Record>) {
        self.rooms.add(record);
        self.registered.add(record);
        self.stapled.add(record);
        match &record.content {
            Content::Assignment(Assignment { principal, .. }) => {
                let grants = self.grants.entry(principal_key(principal)).or_default();
                let Some(scope) = record.id.parent() else { return };
                let grant = grants.entry(scope.key().to_owned()).or_insert(Grant { scope, assignments: Vec::new() });
                grant.assignments.push(record.clone());
            }
            Content::Token(Token { hash, .. }) => {
                self.tokens.insert(hash.clone(), record.clone());
            }
            Content::Plane(_) => {
                self.far_routes.extend(Route::to_far_side(record).map(|route| (record.id.key().to_owned(), route)));
            }
            Content::ResourceType(declared) if declared.tracked == Some(false) => self.untracked_types += 1,
            Content::ApiVersion(version) if version.deprecated => self.deprecated_versions += 1,
            _ => {}
        }
    }

    fn unindex(&mut self, old: &Record) {
        self.rooms.remove(old);
        self.registered.remove(old);
        self.stapled.remove(old);
        match &old.content {
            Content::Assignment(Assignment { principal, .. }) => {
                let grants = self.grants.entry(principal_key(principal)).or_default();
                let Some(grant) = grants.get_mut(old.id.scope_key()) else { return };
                grant.assignments.retain(|assignment| assignment.id != old.id);
                if grant.assignments.is_empty() {
                    grants.remove(old.id.scope_key());
                }
            }
            Content::Token(Token { hash, .. }) => {
                self.tokens.remove(hash);
            }
            Content::Plane(_) => {
                self.far_routes.remove(old.id.key());
            }
            Content::ResourceType(declared) if declared.tracked == Some(false) => self.untracked_types -= 1,
            Content::ApiVersion(version) if version.deprecated => self.deprecated_versions -= 1,
            _ => {}
        }
    }

    pub fn record(&self, kind: Kind, key: &str) -> Option<&Arc<Record>> {
        self.by_kind[kind as usize].get(key)
    }

    pub fn get<T: Properties>(&self, key: &str) -> Option<&T> {
        self.record(T::KIND, key)?.properties()
    }

    /// Refuses a record of about `bytes` for which its group, provider or plane has no room.
    pub fn require_room(&self, id: &ResourceId, old: Option<&Record>, bytes: usize) -> Result<(), ApiError> {
        self.rooms.require(id, old, bytes)
    }

    pub fn has_any(&self, kind: Kind) -> bool {
        !self.by_kind[kind as usize].is_empty()
    }

    /// The records of one kind below `scope`, in key order, beginning after the key `after`.
    pub fn below<'a>(
        &'a self,
        kind: Kind,
        scope: &str,
        after: &str,
    ) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        let prefix = [scope, "/"].concat();
        let start = after.max(prefix.as_str());
        let records = self.by_kind[kind as usize].range::<str, _>((Bound::Excluded(start), Bound::Unbounded));
        records.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, record)| record)
    }

    /// The records of one kind below `scope`, with their properties.
    pub fn each<'a, T: Properties + 'a>(
        &'a self,
        scope: &str,
    ) -> impl Iterator<Item = (&'a Record, &'a T)> + use<'a, T> {
        self.below(T::KIND, scope, "").filter_map(|record| Some((&**record, record.properties()?)))
    }

    /// The records of every kind below `scope`: what goes with it.
    pub fn owned_by(&self, scope: &str) -> Vec<ResourceId> {
        let mut owned = Vec::new();
        for kind in Kind::ALL.iter().copied() {
            if self.has_any(kind) {
                owned.extend(self.below(kind, scope, "").map(|record| record.id.clone()));
            }
        }
        owned
    }

    pub fn grants(&self, principal_key: &str) -> Option<&Grants> {
        self.grants.get(principal_key)
    }

    pub fn token(&self, hash: &str) -> Option<&Arc<Record>> {
        self.tokens.get(hash)
    }

    pub fn has_deprecated_versions(&self) -> bool {
        self.deprecated_versions > 0
    }

    pub fn has_untracked_types(&self) -> bool {
        self.untracked_types > 0
    }

    /// The oldest cursor from which the plane's feed still adds up to its list.
    pub fn feed_start(&self, plane_key: &str) -> i64 {
        self.below(Kind::FeedStart, plane_key, "").next().map_or(0, |start| start.version)
    }

    /// The key of the scope at which a caller needs its role to see an event about `subject`, if the event is from an
    /// earlier subscription or group of the same name.
    pub fn scope_outliving<'a>(&self, subject: &'a ResourceId, number: i64, time: Timestamp) -> Option<&'a str> {
        let is_successor = |kind, key: Option<&str>| {
            key.and_then(|key| self.record(kind, key)).is_some_and(|scope| !scope.was_there_for(number, time))
        };
        if is_successor(Kind::Subscription, subject.subscription_key()) {
            return Some(subject.plane_key());
        }
        let above_group = subject.subscription_key().unwrap_or(subject.plane_key());
        is_successor(Kind::Group, subject.group_key()).then_some(above_group)
    }

    /// Checks that the plane, the subscription and the group of `id` exist, and returns the group if it names one.
    pub fn require_scope(&self, id: &ResourceId) -> Result<Option<&Group>, ApiError> {
        let is_served_here = self.get::<Plane>(id.plane_key()).is_some_and(|plane| plane.url.is_none());
        if !is_served_here {
            // Its scopes are the far side's to know.
            if self.is_forwarded(id.plane_key()) {
                return Ok(None);
            }
            return Err(ApiError::not_found(format!("The plane {}", id.plane())).about(id));
        }
        if id.subscription_key().is_some_and(|key| self.get::<Subscription>(key).is_none()) {
            let name = id.subscription_name().unwrap_or_default();
            return Err(ApiError::not_found(format!("The subscription '{name}'")).about(id));
        }
        let Some(group_key) = id.group_key() else { return Ok(None) };
        let Some(group) = self.get(group_key) else {
            let name = id.group_name().unwrap_or_default();
            return Err(ApiError::not_found(format!("The resource group '{name}'")).about(id));
        };
        Ok(Some(group))
    }
}
