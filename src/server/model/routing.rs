//! Which provider serves a resource.

use std::sync::Arc;

use super::catalog::Catalog;
use super::keys::{REGISTRATIONS, provider_key, type_key};
use super::properties::{Location, Provider};
use super::record::{Kind, Record};
use crate::arm::text::lowercase;
use crate::arm::{ApiError, ResourceId};
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};

/// A provider's `global` location, the only one that is routed to.
#[derive(Clone)]
pub struct Route(pub Arc<Record>);

impl Route {
    pub fn location(&self) -> Option<&Location> {
        self.0.properties()
    }

    pub fn is_built_in(&self) -> bool {
        self.location().is_some_and(|location| location.served_by == ServedBy::BuiltIn)
    }

    pub fn provider_key(&self) -> &str {
        self.0.id.key().strip_suffix("/locations/global").unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.0.id.as_str().rsplit('/').nth(2).unwrap_or_default()
    }

    /// The routable API versions of a type, oldest first.
    pub fn versions(&self, type_name: &str) -> impl DoubleEndedIterator<Item = &str> {
        let offered = self.location().and_then(|location| location.offered(type_name));
        let mut versions: Vec<_> =
            offered.into_iter().flat_map(|offered| offered.api_versions.keys().map(String::as_str)).collect();
        versions.sort_by_cached_key(|version| age_order(version));
        versions.into_iter()
    }

    /// The version for a call of our own: `preferred` unless it has been withdrawn, else the newest.
    pub fn version_for<'a>(&'a self, id: &'a ResourceId, preferred: &'a str) -> &'a str {
        let (_, type_name) = id.route_key();
        if self.offers(type_name, preferred) {
            return preferred;
        }
        self.versions(type_name).next_back().unwrap_or(preferred)
    }

    fn offers(&self, type_name: &str, version: &str) -> bool {
        let offered = self.location().and_then(|location| location.offered(type_name));
        offered.is_some_and(|offered| offered.api_versions.contains_key(version))
    }
}

/// What API versions are sorted by, oldest first: `v1beta1` comes before `v1`, `v2` before `v10`, and a date's preview
/// before the date.
pub fn age_order(version: &str) -> Vec<u8> {
    const DIGITS: usize = 10;
    let mut order = Vec::new();
    for run in version.as_bytes().chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit()) {
        if run.iter().all(u8::is_ascii_digit) {
            order.extend(std::iter::repeat_n(b'0', DIGITS.saturating_sub(run.len())));
        }
        order.extend(run);
    }
    order.push(b'~');
    order
}

/// The first few names, for a message.
fn name_some<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.take(50).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl Catalog {
    pub fn route_to(&self, provider_key: &str) -> Option<Route> {
        let plane_key = crate::arm::lineage(provider_key).next()?;
        let namespace = provider_key[plane_key.len()..].strip_prefix(REGISTRATIONS);
        self.route_in(plane_key, namespace.unwrap_or_default())
    }

    /// The route to the provider of `id`, or of the resource that it staples.
    pub fn route_of(&self, id: &ResourceId) -> Option<Route> {
        let called = self.resource_behind(id);
        self.route_in(called.plane_key(), called.route_key().0)
    }

    fn route_in(&self, plane_key: &str, namespace: &str) -> Option<Route> {
        match self.registered.global_location(plane_key, namespace) {
            Some(location) => Some(Route(location.clone())),
            None => self.far_route(plane_key),
        }
    }

    /// The routes to all providers of all planes.
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.below(Kind::Provider, "", "").filter_map(|provider| self.route_to(provider.id.key()))
    }

    /// The API versions that a type is offered in: its default, and then the newest first.
    pub fn versions_by_preference(&self, provider_key: &str, type_name: &str) -> Vec<String> {
        let Some(route) = self.route_to(provider_key) else { return Vec::new() };
        let declared = self.get::<ResourceType>(&format!("{provider_key}/resourcetypes/{}", type_name.to_lowercase()));
        let default = declared.and_then(|declared| declared.default_api_version.as_ref());
        let mut versions: Vec<_> = route.versions(type_name).rev().map(str::to_owned).collect();
        versions.sort_by_key(|version| Some(version) != default);
        versions
    }

    /// What the top-level type of `id` declares.
    pub fn declared(&self, id: &ResourceId) -> Option<&ResourceType> {
        self.registered.type_of(id)?.properties()
    }

    /// Whether `id` is a child of a type that its provider has declared.
    pub fn declares_child(&self, id: &ResourceId) -> bool {
        let resource_type = id.resource_type();
        let own = resource_type.splitn(3, '/').nth(2).unwrap_or_default();
        self.declared(id).is_some_and(|declared| declared.child_types.iter().any(|it| it.eq_ignore_ascii_case(own)))
    }

    /// The collections of the declared child types directly below a resource.
    pub fn child_collections(&self, parent: &ResourceId) -> Vec<ResourceId> {
        let Some(declared) = self.declared(parent) else { return Vec::new() };
        let parent_type = parent.resource_type();
        let own_path = parent_type.splitn(3, '/').nth(2).unwrap_or_default();
        let below = |path: &String| {
            let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
            if above.eq_ignore_ascii_case(own_path) { parent.join(name).ok() } else { None }
        };
        declared.child_types.iter().filter_map(below).collect()
    }

    /// The schema of a resource, if the built-in provider serves it and so is known to apply its defaults.
    pub fn built_in_schema(
        &self,
        id: &ResourceId,
        version: &str,
    ) -> Option<&serde_json::Map<String, serde_json::Value>> {
        let route = self.route_of(id)?;
        if !route.is_built_in() {
            return None;
        }
        let version_key = format!("{}/apiversions/{version}", type_key(id));
        Some(&self.get::<ApiVersion>(&version_key)?.schema)
    }

    /// The API version whose schema a resource's body is held to. A type's schema says nothing of its children.
    pub fn enforced_version(&self, id: &ResourceId, version: &str) -> Option<&Arc<Record>> {
        let declared = self.registered.type_of(id)?;
        if id.is_child() || !declared.properties::<ResourceType>()?.is_validated() {
            return None;
        }
        let record =
            self.record(Kind::ApiVersion, &[declared.id.key(), "/apiversions/", &lowercase(version)].concat())?;
        (!record.properties::<ApiVersion>()?.schema.is_empty()).then_some(record)
    }

    /// Whether the inventory and the feed leave out the resource with this key.
    pub fn hides(&self, key: &str) -> bool {
        if !self.has_untracked_types() {
            return false;
        }
        let Ok(id) = key.parse() else { return false };
        self.declared(&id).is_some_and(|declared| declared.tracked == Some(false))
    }

    /// The same, for all resources of a type that is given in lower case.
    pub fn hides_type(&self, plane_key: &str, resource_type: &str) -> bool {
        let routed_type = || resource_type.split('/').take(2).collect::<Vec<_>>().join("/");
        self.has_untracked_types() && self.hides(&format!("{plane_key}/providers/{}/any", routed_type()))
    }

    /// The route of a request for a resource or collection; a refusal names what is registered.
    pub fn route(&self, id: &ResourceId, version: &str) -> Result<Route, ApiError> {
        let route = self.route_operation(id)?;
        if route.is_forwarded() {
            return Ok(route);
        }
        let (_, type_name) = id.route_key();
        let refuse = |message: String| Err(ApiError::bad_request(message).about(id));
        if self.declared(id).is_none() {
            let types = name_some(self.each::<ResourceType>(route.provider_key()).map(|(record, _)| record.id.name()));
            let namespace = id.namespace();
            return refuse(format!("{namespace} has no resource type '{type_name}'. Registered types: {types}."));
        }
        if !route.offers(type_name, version) {
            let versions = name_some(route.versions(type_name));
            let namespace = id.namespace();
            return refuse(format!(
                "The location 'global' of {namespace} does not offer '{type_name}' in API version '{version}'. \
                 Registered versions: {versions}."
            ));
        }
        Ok(route)
    }

    /// The route of a poll, which needs only the provider.
    pub fn route_operation(&self, id: &ResourceId) -> Result<Route, ApiError> {
        self.require_scope(id)?;
        if let Some(route) = self.route_of(id) {
            return Ok(route);
        }
        let namespace = id.namespace();
        let message = if self.get::<Provider>(&provider_key(self.resource_behind(id))).is_some() {
            format!("The provider {namespace} has no location named 'global'.")
        } else {
            let known = name_some(self.each::<Provider>(id.plane_key()).map(|(record, _)| record.id.name()));
            format!("No provider is registered for '{namespace}'. Registered providers: {known}.")
        };
        Err(ApiError::bad_request(message).about(id))
    }
}

#[cfg(test)]
mod tests {
    use super::age_order;

    #[test]
    fn versions_are_sorted_by_their_numbers_and_after_their_previews() {
        assert!(["v1alpha2", "v1beta2", "v1beta10", "v1", "v2", "v10"].map(age_order).is_sorted());
        assert!(["2024-12-01", "2025-01-01-preview", "2025-01-01"].map(age_order).is_sorted());
    }
}
