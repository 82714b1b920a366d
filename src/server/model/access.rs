//! Who may do what. Everything is denied unless a role assigned at or above its scope allows it.

use std::ops::Range;
use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;

use super::built_in_roles::{BUILT_IN_ROLES, built_in_role_allows, is_for_owners};
use super::catalog::{Catalog, Grants, principal_key};
use super::ceiling::Ceiling;
use super::properties::{Assignment, Role, Token};
use super::record::{Kind, Record};
use super::wildcard::matches;
use crate::arm::{ApiError, ResourceId, is_within, lineage};

/// The principal of the listener for providers that send no token.
pub const UNAUTHENTICATED_PROVIDER: &str = "listener:providers";
/// Each source of identity has a prefix of its own, so that names from two sources never collide.
pub const PRINCIPAL_PREFIXES: [&str; 5] = ["token:", "oidc:", "oidc-group:", "k8s:", "k8s-group:"];
/// An authenticated caller.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Caller {
    pub name: String,
    /// The keys under which it may hold roles: its own, and its groups'.
    principals: Vec<String>,
    is_admin: bool,
    /// A token is issued in one plane, and has no rights in another that uses the same name.
    plane: Option<String>,
    token_hash: Option<String>,
    expires: Option<Timestamp>,
    /// The names of the console sessions that it depends on: those that its own was made from, and then its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sessions: Vec<String>,
    /// Each must allow what it does, even if it is the admin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ceilings: Vec<Ceiling>,
}

impl Caller {
    pub fn new(name: String, groups: impl IntoIterator<Item = String>, expires: Option<Timestamp>) -> Self {
        let principals = std::iter::once(principal_key(&name)).chain(groups).collect();
        Self {
            name,
            principals,
            is_admin: false,
            plane: None,
            token_hash: None,
            expires,
            sessions: Vec::new(),
            ceilings: Vec::new(),
        }
    }

    pub fn admin(name: &str) -> Self {
        Self { is_admin: true, ..Self::new(name.into(), [], None) }
    }

    pub fn of_token(record: &Record, token: &Token) -> Self {
        let name = format!("token:{}", record.id.name());
        Self {
            plane: Some(record.id.plane_key().to_owned()),
            token_hash: Some(token.hash.clone()),
            ..Self::new(name, [], token.expires_at)
        }
    }

    /// Whether its credential still holds. Streams ask again and again.
    pub fn is_valid(&self, catalog: &Catalog) -> bool {
        let has_expired = self.expires.is_some_and(|expires| Timestamp::now() >= expires);
        let is_revoked = self.token_hash.as_ref().is_some_and(|hash| catalog.token(hash).is_none());
        !has_expired && !is_revoked
    }

    /// The same caller, with a credential that ends no later than `time`.
    pub fn until(&self, time: Timestamp) -> Self {
        let expires = self.expires.unwrap_or(time).min(time);
        Self { expires: Some(expires), ..self.clone() }
    }

    /// The same caller, for as long as the session `name` lasts.
    pub fn in_session(mut self, name: String) -> Self {
        self.sessions.push(name);
        self
    }

    /// The same caller, with no more rights than these allow.
    pub fn under(&self, ceilings: Vec<Ceiling>) -> Self {
        Self { ceilings: [self.ceilings.clone(), ceilings].concat(), ..self.clone() }
    }

    /// What holds a far `ucp` to this caller's rights, in a request that needs `verb` on `subject`.
    pub fn ceilings_for(&self, catalog: &Catalog, subject: &ResourceId, verb: &str) -> Vec<Ceiling> {
        let action = format!("{}/{verb}", subject.resource_type()).to_lowercase();
        let as_built_in = |record: &Arc<Record>| {
            let assignment = record.properties::<Assignment>()?;
            if assignment.role_definition_id.is_none() {
                return Some((assignment.role.clone(), record.id.scope_key().to_owned()));
            }
            // The far side knows no custom role, so it is told the least that lets this one request pass.
            let weakest = BUILT_IN_ROLES.into_iter().find(|role| built_in_role_allows(role, &action))?;
            allows(catalog, record, &action).then(|| (weakest.to_owned(), subject.key().to_owned()))
        };
        let mut ceilings = self.ceilings.clone();
        if !self.is_admin {
            ceilings.push(Ceiling::new(self.held_at(catalog, subject.key()).filter_map(as_built_in).collect()));
        }
        ceilings
    }

    pub fn groups(&self) -> &[String] {
        self.principals.get(1..).unwrap_or_default()
    }

    pub fn sessions(&self) -> &[String] {
        &self.sessions
    }

    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.expires
    }

    /// Every role assignment that counts for it.
    pub fn assignments<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Arc<Record>> {
        let grants = self.principals.iter().filter_map(|principal| catalog.grants(principal)).flat_map(Grants::values);
        grants.flat_map(|grant| &grant.assignments).filter(|record| self.is_honoured_in(catalog, record.id.plane_key()))
    }

    fn is_honoured_in(&self, catalog: &Catalog, plane_key: &str) -> bool {
        self.plane.as_deref().is_none_or(|own| catalog.honours_tokens_of(plane_key, own))
    }

    /// Tells apart tokens of the same name, in different planes or at different times.
    pub fn identity(&self) -> &str {
        self.token_hash.as_ref().unwrap_or(&self.name)
    }

    /// The grants of each of its principals; none if it does not belong in the plane.
    fn grants_in<'a>(&'a self, catalog: &'a Catalog, plane_key: &str) -> impl Iterator<Item = &'a Grants> + use<'a> {
        let principals = if self.is_honoured_in(catalog, plane_key) { self.principals.as_slice() } else { &[] };
        principals.iter().filter_map(|principal| catalog.grants(principal))
    }

    /// Whether it may do `verb` (`read`, `write`, `delete` or `{name}/action`) to `id`.
    pub fn may(&self, catalog: &Catalog, id: &ResourceId, verb: &str) -> bool {
        let has_every_right = self.is_admin && self.ceilings.is_empty();
        has_every_right || self.may_at(catalog, id, &format!("{}/{verb}", id.resource_type()))
    }

    /// Whether it holds an action string at a scope.
    pub fn may_at(&self, catalog: &Catalog, scope: &ResourceId, action: &str) -> bool {
        self.holds(catalog, scope.key(), action)
    }

    /// Whether it may read what has the type of `like`, anywhere in the scope with this key.
    pub fn reads_type_at(&self, catalog: &Catalog, key: &str, like: &ResourceId) -> bool {
        self.reads_all_at(catalog, key) || self.holds(catalog, key, &format!("{}/read", like.resource_type()))
    }

    fn holds(&self, catalog: &Catalog, key: &str, action: &str) -> bool {
        let action = action.to_lowercase();
        let is_granted = self.is_admin || self.held_at(catalog, key).any(|record| allows(catalog, record, &action));
        is_granted && self.ceilings.iter().all(|ceiling| ceiling.allows(key, &action))
    }

    pub fn require(&self, catalog: &Catalog, id: &ResourceId, verb: &str) -> Result<(), ApiError> {
        if self.may(catalog, id, verb) {
            return Ok(());
        }
        Err(self.refusal(&format!("{}/{verb}", id.resource_type()), id))
    }

    pub fn require_at(&self, catalog: &Catalog, scope: &ResourceId, action: &str) -> Result<(), ApiError> {
        if self.may_at(catalog, scope, action) { Ok(()) } else { Err(self.refusal(action, scope)) }
    }

    pub fn refusal(&self, action: &str, scope: impl std::fmt::Display) -> ApiError {
        let message = format!("{} has no role that allows {action} on {scope}. An Owner can assign one.", self.name);
        ApiError::new(StatusCode::FORBIDDEN, "AuthorizationFailed", message).about(scope)
    }

    /// Whether it may read every resource in `scope`, so that lists need not check each.
    pub fn reads_all(&self, catalog: &Catalog, scope: &ResourceId) -> bool {
        self.reads_all_at(catalog, scope.key())
    }

    /// Whether it is a Reader, or more, of some whole plane.
    pub fn reads_a_plane(&self, catalog: &Catalog) -> bool {
        self.is_admin || catalog.below(Kind::Plane, "", "").any(|plane| self.reads_all(catalog, &plane.id))
    }

    pub fn reads_all_at(&self, catalog: &Catalog, key: &str) -> bool {
        let is_granted = self.is_admin || self.held_at(catalog, key).any(|record| assigns_built_in_role(record));
        is_granted && self.ceilings.iter().all(|ceiling| ceiling.covers(key))
    }

    /// The outermost scopes within `scope` in which it holds any role, in the order of their rows' keys.
    pub fn footholds(&self, catalog: &Catalog, scope: &ResourceId) -> Vec<ResourceId> {
        if self.is_admin || self.held_at(catalog, scope.key()).next().is_some() {
            return vec![scope.clone()];
        }
        let mut scopes = Vec::new();
        for grants in self.grants_in(catalog, scope.plane_key()) {
            for (_, grant) in grants.range(keys_below(scope.key())) {
                scopes.push(grant.scope.clone());
            }
        }
        scopes.sort_by_cached_key(|scope| [scope.key(), "/"].concat());
        scopes.dedup_by(|inner, outer| is_within(inner.key(), outer.key()));
        scopes
    }

    /// Whether it holds any role in the plane of `id`.
    pub fn is_known_in(&self, catalog: &Catalog, id: &ResourceId) -> bool {
        self.has_role_for(catalog, &id.plane())
    }

    /// Whether it holds any role at, above or below `scope`.
    pub fn has_role_for(&self, catalog: &Catalog, scope: &ResourceId) -> bool {
        let has_role_below = |grants: &Grants| grants.range(keys_below(scope.key())).next().is_some();
        self.is_admin
            || self.held_at(catalog, scope.key()).next().is_some()
            || self.grants_in(catalog, scope.plane_key()).any(has_role_below)
    }

    /// Its assignments at the scope with this key, and at those above it.
    fn held_at<'a>(&'a self, catalog: &'a Catalog, key: &'a str) -> impl Iterator<Item = &'a Arc<Record>> {
        let plane = lineage(key).next().unwrap_or_default();
        let at_or_above = |grants: &'a Grants| lineage(key).filter_map(|scope| grants.get(scope));
        self.grants_in(catalog, plane).flat_map(at_or_above).flat_map(|grant| &grant.assignments)
    }
}

/// Every key that begins with `key` and a slash, since `0` is the character after `/`.
fn keys_below(key: &str) -> Range<String> {
    format!("{key}/")..format!("{key}0")
}

fn assigns_built_in_role(record: &Record) -> bool {
    record.properties::<Assignment>().is_some_and(|assignment| assignment.role_definition_id.is_none())
}

fn allows(catalog: &Catalog, record: &Record, action: &str) -> bool {
    let Some(assignment) = record.properties::<Assignment>() else { return false };
    let Some(definition_id) = &assignment.role_definition_id else {
        return built_in_role_allows(&assignment.role, action);
    };
    let Some(role) = catalog.get::<Role>(definition_id.key()) else { return false };
    let is_listed = |patterns: &[String]| patterns.iter().any(|pattern| matches(&pattern.to_lowercase(), action));
    let is_excepted = match action.strip_prefix('*') {
        Some(ending) => role.not_actions.iter().any(|pattern| excepts_some_type(&pattern.to_lowercase(), ending)),
        None => is_listed(&role.not_actions),
    };
    is_listed(&role.actions) && !is_excepted && !is_for_owners(action)
}

/// Whether a pattern matches an action with this ending for any type, other than those that are for Owners anyway.
fn excepts_some_type(pattern: &str, ending: &str) -> bool {
    let is_open_ended = pattern.rsplit_once('*').is_some_and(|(_, last)| ending.ends_with(last));
    !pattern.starts_with("system.authorization/") && (is_open_ended || pattern.ends_with(ending))
}
