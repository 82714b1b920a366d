//! Which resources a change of a record would leave with no home.

use super::catalog::Catalog;
use super::properties::Location;
use super::record::Content;
use super::routing::Route;
use crate::arm::ResourceId;
use crate::schema::fields::secret_marks;
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};

#[derive(Clone, PartialEq)]
pub enum Stranded {
    Nothing,
    /// Everything in a plane, subscription or group.
    Scope,
    /// Everything that is routed by these types of the record's provider.
    Types(Vec<String>),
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
        (Some(Content::ApiVersion(dropped)), None) => {
            let owner = format!("{provider}/resourcetypes/{type_name}");
            let others: Vec<_> = catalog.each::<ApiVersion>(&owner).filter(|(record, _)| record.id != *id).collect();
            let route = catalog.route_to(provider);
            let has_other_route =
                route.iter().flat_map(|route| route.versions(type_name)).any(|other| other != version);
            // The built-in provider hides a stored field only while some version marks it.
            let marked: Vec<_> = others.iter().flat_map(|(_, other)| secret_marks(&other.schema)).collect();
            let reveals = route.as_ref().and_then(Route::location).is_some_and(|it| it.served_by == ServedBy::BuiltIn)
                && secret_marks(&dropped.schema).iter().any(|mark| !marked.contains(mark));
            if others.is_empty() || !has_other_route || reveals {
                Stranded::Types(vec![type_name.into()])
            } else {
                Stranded::Nothing
            }
        }
        _ => Stranded::Nothing,
    }
}
