//! Finding the resources that depend on a record.

use super::Error;
use super::Store;
use super::connection::Connection;
use super::resources::{FIRST_OF_TERM, KeyRange, TermPosition};
use super::scan::Scan;
use crate::arm::{Item, ResourceId};
use crate::sdk::registration::ResourceType;
use crate::server::model::routing::provider_key;
use crate::server::model::search_index;
use crate::server::model::stranding::{Stranded, registration_parts};

const NAMED: usize = 5;
const PAGE: usize = 1000;

/// Pages through the rows that some types of one provider route.
struct RoutedRows {
    provider: String,
    terms: Vec<i64>,
    position: TermPosition,
}

impl RoutedRows {
    /// `registration` is the provider's record, or one below it.
    fn new(registration: &ResourceId, types: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let (provider, ..) = registration_parts(registration);
        let namespace = provider.rsplit('/').next().unwrap_or_default();
        let terms = types
            .into_iter()
            .flat_map(|name| search_index::routed_by(registration.plane_key(), namespace, name.as_ref()));
        Self { provider: provider.to_owned(), terms: terms.collect(), position: FIRST_OF_TERM }
    }

    /// An empty page is the last.
    async fn next(&mut self, connection: &mut Connection, limit: usize) -> Result<Vec<Item>, Error> {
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

impl Store {
    /// The listed resources that a provider's types route.
    pub fn routed_items(&self, provider: &ResourceId) -> Scan<Item> {
        let catalog = self.catalog();
        let types = catalog.each::<ResourceType>(provider.key()).map(|(record, _)| record.id.name());
        let rows = RoutedRows::new(provider, types);
        self.scan(rows, |mut reader, mut rows| async move { Ok((rows.next(&mut reader, PAGE).await?, rows)) })
    }
}

/// Some of the resources, and of the writes that may yet make one. Exact only inside a transaction.
pub async fn find(connection: &mut Connection, id: &ResourceId, stranded: &Stranded) -> Result<Vec<ResourceId>, Error> {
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
