//! The resources that a change of a record would strand.

use crate::arm::{ApiError, ErrorDetail, Item, ResourceId};
use crate::schema::fields::secret_marks;
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Location;
use crate::server::model::record::{Content, Kind};
use crate::server::model::routing::{Route, provider_key};
use crate::server::model::search_index;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{self, Connection, FIRST_OF_TERM, KeyRange, TermPosition};

const NAMED: usize = 5;
const PAGE: usize = 1000;

pub enum Stranded {
    Nothing,
    /// Everything in a plane or group.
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
        (Some(Content::Plane(_) | Content::Group(_)), None) => Stranded::Scope,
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

/// Pages through the rows that some types of one provider route.
pub struct RoutedRows {
    provider: String,
    terms: Vec<i64>,
    position: TermPosition,
}

impl RoutedRows {
    /// `registration` is the provider's record, or one below it.
    pub fn new(registration: &ResourceId, types: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (provider, ..) = registration_parts(registration);
        let namespace = provider.rsplit('/').next().unwrap_or_default();
        let terms = types
            .into_iter()
            .flat_map(|name| search_index::routed_by(registration.plane_key(), namespace, name.as_ref()));
        Self { provider: provider.to_owned(), terms: terms.collect(), position: FIRST_OF_TERM }
    }

    pub fn of_provider(catalog: &Catalog, provider: &ResourceId) -> Self {
        Self::new(provider, catalog.each::<ResourceType>(provider.key()).map(|(record, _)| record.id.name()))
    }

    /// An empty page is the last.
    pub async fn next(&mut self, connection: &mut Connection, limit: usize) -> Result<Vec<Item>, store::Error> {
        while let Some(term) = self.terms.last() {
            let listing = connection.by_term(*term, self.position, i64::MAX, limit).await?;
            self.position = listing.iter().last().map(|last| last.position).unwrap_or_else(|| {
                self.terms.pop();
                FIRST_OF_TERM
            });
            let items: Vec<_> =
                listing.items()?.into_iter().filter(|item| provider_key(&item.id) == self.provider).collect();
            if !items.is_empty() {
                return Ok(items);
            }
        }
        Ok(Vec::new())
    }
}

/// Some of the resources, and of the writes that may yet make one. Exact only inside a transaction.
pub async fn find(
    connection: &mut Connection,
    id: &ResourceId,
    stranded: &Stranded,
) -> Result<Vec<ResourceId>, store::Error> {
    let (items, scope) = match stranded {
        Stranded::Scope => (connection.items(&mut KeyRange::below(id.key()), NAMED).await?, id.key()),
        Stranded::Types(types) if !types.is_empty() => {
            (RoutedRows::new(id, types).next(connection, NAMED).await?, id.plane_key())
        }
        _ => return Ok(Vec::new()),
    };
    let concerns = |other: &ResourceId| match stranded {
        Stranded::Types(types) => {
            provider_key(other) == registration_parts(id).0 && types.iter().any(|name| name == other.route_key().1)
        }
        _ => true,
    };
    let (mut found, mut range): (Vec<_>, _) = (items.into_iter().map(|item| item.id).collect(), KeyRange::below(scope));
    while found.is_empty()
        && let page @ [_, ..] = &connection.pending(&mut range, PAGE).await?[..]
    {
        found.extend(
            page.iter()
                .filter(|pending| pending.holds() && concerns(&pending.id))
                .take(NAMED)
                .map(|pending| pending.id.clone()),
        );
    }
    Ok(found)
}

pub async fn refuse(
    proxy: &Proxy,
    call: &Call,
    connection: &mut Connection,
    id: &ResourceId,
    stranded: Stranded,
) -> Result<(), ApiError> {
    let mut found = find(connection, id, &stranded).await?;
    if found.is_empty() {
        return Ok(());
    }
    found.retain(|other| call.caller.may(&proxy.store.catalog(), other, "read"));
    let example = found.first().map(|first| format!(", such as {first}")).unwrap_or_default();
    let advice = match Kind::of(id) {
        Some(Kind::Group) => "Delete them first, or add cascade=true.",
        Some(Kind::ApiVersion) => "Delete them first, or offer another version that has all of its writeOnly fields.",
        _ => "Delete them first.",
    };
    let error =
        ApiError::conflict("Conflict", format!("{id} still has resources, or writes in flight{example}. {advice}"));
    Err(error
        .about(id)
        .with_details(found.iter().map(|other| ErrorDetail::new("ResourceExists", "It still exists.").about(other))))
}
