//! Every record, in memory, so that routing and access checks need no database.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::properties::{Assignment, Group, Plane, Token};
use super::record::{Content, Kind, Properties, Record};
use crate::arm::{ApiError, ResourceId};

/// The scopes at which one principal has assignments, and those, by the scope's key.
pub type Grants = BTreeMap<String, (ResourceId, Vec<Arc<Record>>)>;

#[derive(Default)]
pub struct Catalog {
    /// Every change up to this commit number is applied.
    pub version: i64,
    by_kind: [BTreeMap<String, Arc<Record>>; Kind::ALL.len()],
    grants: HashMap<String, Grants>,
    tokens: HashMap<String, Arc<Record>>,
    untracked_types: usize,
}

/// Token names are part of an ID, so they compare without case. Other principals are as their issuer spells them.
pub fn principal_key(principal: &str) -> String {
    if principal.starts_with("token:") { principal.to_lowercase() } else { principal.to_owned() }
}

impl Catalog {
    /// Stores or removes the record with this key.
    pub fn apply(&mut self, key: String, record: Option<Record>) {
        if let Some(old) = self.by_kind.iter_mut().find_map(|records| records.remove(&key)) {
            self.unindex(&old);
        }
        let Some(record) = record.map(Arc::new) else { return };
        match &record.content {
            Content::Assignment(Assignment { principal, .. }) => {
                let grants = self.grants.entry(principal_key(principal)).or_default();
                if let Some(scope) = record.id.parent() {
                    grants.entry(scope.key().to_owned()).or_insert((scope, Vec::new())).1.push(record.clone());
                }
            }
            Content::Token(Token { hash, .. }) => drop(self.tokens.insert(hash.clone(), record.clone())),
            Content::ResourceType(declared) if declared.tracked == Some(false) => self.untracked_types += 1,
            _ => {}
        }
        self.by_kind[record.content.kind() as usize].insert(key, record);
    }

    fn unindex(&mut self, old: &Record) {
        match &old.content {
            Content::Assignment(Assignment { principal, .. }) => {
                let grants = self.grants.entry(principal_key(principal)).or_default();
                let Some((_, held)) = grants.get_mut(old.id.scope_key()) else { return };
                held.retain(|assignment| assignment.id != old.id);
                if held.is_empty() {
                    grants.remove(old.id.scope_key());
                }
            }
            Content::Token(Token { hash, .. }) => drop(self.tokens.remove(hash)),
            Content::ResourceType(declared) if declared.tracked == Some(false) => self.untracked_types -= 1,
            _ => {}
        }
    }

    pub fn record(&self, kind: Kind, key: &str) -> Option<&Arc<Record>> {
        self.by_kind[kind as usize].get(key)
    }

    pub fn get<T: Properties>(&self, key: &str) -> Option<&T> {
        self.record(T::KIND, key)?.properties()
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
        let prefix = format!("{scope}/");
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
        let kinds = Kind::ALL.iter().filter(|kind| self.has_any(**kind));
        kinds.flat_map(|kind| self.below(*kind, scope, "")).map(|record| record.id.clone()).collect()
    }

    pub fn grants(&self, principal_key: &str) -> Option<&Grants> {
        self.grants.get(principal_key)
    }

    pub fn token(&self, hash: &str) -> Option<&Arc<Record>> {
        self.tokens.get(hash)
    }

    pub fn has_untracked_types(&self) -> bool {
        self.untracked_types > 0
    }

    /// The oldest cursor from which the plane's feed still adds up to its list.
    pub fn feed_start(&self, plane_key: &str) -> i64 {
        self.below(Kind::FeedStart, plane_key, "").next().map_or(0, |start| start.etag)
    }

    /// Checks that the plane and the group of `id` exist, and returns the group if it names one.
    pub fn require_scope(&self, id: &ResourceId) -> Result<Option<&Group>, ApiError> {
        if self.get::<Plane>(id.plane_key()).is_none() {
            return Err(ApiError::not_found(format!("The plane {}", id.plane())).about(id));
        }
        let missing = || ApiError::not_found(format!("The resource group '{}'", id.group_name().unwrap_or_default()));
        id.group_key().map(|key| self.get(key).ok_or_else(|| missing().about(id))).transpose()
    }
}
