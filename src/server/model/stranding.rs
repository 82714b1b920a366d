//! Which resources a change of a record would leave with no home, or with their secrets shown.

use super::catalog::Catalog;
use super::properties::Location;
use super::record::Content;
use crate::arm::ResourceId;
use crate::sdk::registration::{ApiVersion, ResourceType};

#[derive(Clone, PartialEq)]
pub enum Stranded {
    Nothing,
    /// Everything in a plane, subscription or group.
    Scope,
    /// Everything that is routed by these types of the record's provider.
    Types(Vec<String>),
    /// What the record's type has stored in this field, which would no longer be hidden.
    Secrets(String),
}

/// The key of the provider, and the names of the type and version, in the ID of a registration.
pub fn registration_parts(id: &ResourceId) -> (&str, &str, &str) {
    let name = |index| id.key().split('/').nth(index).unwrap_or_default();
    (id.lineage().nth(2).unwrap_or_default(), name(9), name(11))
}

/// What would have no home if the record changed from `old` to `new`.
pub fn stranded_by(catalog: &Catalog, id: &ResourceId, old: Option<&Content>, new: Option<&Content>) -> Stranded {
    let (provider, type_name, version) = registration_parts(id);
    let types = || catalog.each::<ResourceType>(provider).map(|(record, _)| record.id.name().to_lowercase());
    let offers = |location: &Location, name: &str| {
        location.offered(name).is_some_and(|offered| !offered.api_versions.is_empty())
    };
    let is_routed = id.name().eq_ignore_ascii_case("global");
    match (old, new) {
        (Some(Content::Plane(_) | Content::Subscription(_) | Content::Group(_)), None) => Stranded::Scope,
        (Some(Content::Provider(_)), None) => Stranded::Types(types().collect()),
        (Some(Content::Location(_)), None) if is_routed => Stranded::Types(types().collect()),
        (Some(Content::Location(old)), Some(Content::Location(new))) if is_routed => Stranded::Types(
            types()
                .filter(|name| old.served_by != new.served_by || (offers(old, name) && !offers(new, name)))
                .collect(),
        ),
        (Some(Content::ResourceType(_)), None) => Stranded::Types(vec![type_name.into()]),
        (Some(Content::ApiVersion(_)), None) => {
            let owner = format!("{provider}/resourcetypes/{type_name}");
            let is_last = catalog.each::<ApiVersion>(&owner).all(|(record, _)| record.id == *id);
            let route = catalog.route_to(provider);
            let has_other_route =
                route.iter().flat_map(|route| route.versions(type_name)).any(|other| other != version);
            if is_last || !has_other_route { Stranded::Types(vec![type_name.into()]) } else { Stranded::Nothing }
        }
        _ => Stranded::Nothing,
    }
}
