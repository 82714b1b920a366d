//! Finding the resources that depend on a record.

use futures_util::{TryStreamExt, future};

use super::Store;
use super::error::Error;
use super::needs::Vacancy;
use super::pages::KeyRange;
use super::resources::FIRST_OF_TERM;
use super::scan::{Scan, next_chunk};
use crate::arm::{Item, ResourceId};
use crate::sdk::registration::ResourceType;
use crate::server::model::keys::provider_key;
use crate::server::model::search_index;
use crate::server::model::stranding::{Stranded, registration_parts};

const NAMED: usize = 5;
const PAGE: usize = 1000;
/// For more types than this, a write of any type of their provider has the search repeated.
const TYPES_TOLD_APART: usize = 16;

pub enum Occupancy {
    /// Some of the resources, or of the writes that may yet make one.
    Occupied(Vec<ResourceId>),
    /// With what a change must insist on to rely on that, if there could have been any.
    Vacant(Option<Vacancy>),
}

fn namespace(registration: &ResourceId) -> &str {
    registration_parts(registration).0.rsplit('/').next().unwrap_or_default()
}

impl Store {
    /// The listed resources that a provider's types route.
    pub fn routed_items(&self, provider: &ResourceId) -> Scan<Item> {
        let catalog = self.catalog();
        self.items_of_types(provider, catalog.each::<ResourceType>(provider.key()).map(|(record, _)| record.id.name()))
    }

    /// `registration` is the provider's record, or one below it.
    fn items_of_types<'a>(&self, registration: &ResourceId, types: impl Iterator<Item = &'a str>) -> Scan<Item> {
        let of_type = |name| search_index::routed_by(registration.plane_key(), namespace(registration), name);
        let terms: Vec<_> = types.flat_map(of_type).collect();
        let items = self.scan((terms, FIRST_OF_TERM), |mut reader, (mut terms, position)| async move {
            let Some(term) = terms.last() else { return Ok((Vec::new(), None)) };
            let page = reader.by_term(*term, position, i64::MAX, PAGE).await?;
            let next = match page.iter().last() {
                Some(last) if !page.is_last() => last.position(),
                _ => {
                    terms.pop();
                    FIRST_OF_TERM
                }
            };
            Ok((page.iter().filter_map(|listed| listed.item()).collect(), Some((terms, next))))
        });
        let provider = registration_parts(registration).0.to_owned();
        Box::pin(items.try_filter(move |item: &Item| future::ready(provider_key(&item.id) == provider)))
    }

    /// Looks for what a change of the record `id` would strand. It holds up no writer, however long it takes.
    pub async fn occupancy(&self, id: &ResourceId, stranded: &Stranded) -> Result<Occupancy, Error> {
        let own_type = vec![registration_parts(id).1.to_owned()];
        let types = match stranded {
            Stranded::Scope => None,
            Stranded::Secrets(_) => Some(&own_type),
            Stranded::Types(types) if !types.is_empty() => Some(types),
            _ => return Ok(Occupancy::Vacant(None)),
        };
        let since = self.reader().await?.counters().await?.number;
        let scope = if types.is_some() { id.plane_key() } else { id.key() };
        let provider = registration_parts(id).0;
        let mut items = match types {
            Some(types) => self.items_of_types(id, types.iter().map(String::as_str)),
            None => self.items(KeyRange::below(scope)),
        };
        let mut found: Vec<_> = next_chunk(&mut items, NAMED).await?.into_iter().map(|item| item.id).collect();
        let mut open = self.pending(KeyRange::below(scope));
        while found.is_empty()
            && let Some(pending) = open.try_next().await?
        {
            let is_among = |types: &Vec<String>| {
                provider_key(&pending.id) == provider && types.iter().any(|name| name == pending.id.route_key().1)
            };
            if pending.holds() && types.is_none_or(is_among) {
                found.push(pending.id);
            }
        }
        if !found.is_empty() {
            return Ok(Occupancy::Occupied(found));
        }
        let of_provider = types.map(|types| (provider.to_owned(), key_parts(namespace(id), types)));
        Ok(Occupancy::Vacant(Some(Vacancy { since, scope: scope.to_owned(), of_provider })))
    }
}

fn key_parts(namespace: &str, types: &[String]) -> Vec<String> {
    if types.len() > TYPES_TOLD_APART {
        return vec![format!("/providers/{namespace}/")];
    }
    types.iter().map(|name| format!("/providers/{namespace}/{name}/")).collect()
}
