//! Adopting children, by reading the collections of a type's declared child types below each of its resources.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::adoption::{compare, is_unreachable};
use super::pass::{CALLS_AT_ONCE, Findings, Pass};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::registration::ResourceType;
use crate::server::proxy::listing::Listing;
use crate::server::store::next_chunk;

/// How the listings of one child type have gone.
#[derive(Default)]
struct Outcome {
    has_worked: bool,
    error: Option<ErrorDetail>,
    /// One 404 may be that of a parent that has gone. If there is nothing else, the provider has no such listing.
    absence: Option<ErrorDetail>,
}

/// By the child's full type.
type Outcomes = BTreeMap<String, Outcome>;

pub async fn read_listings(pass: &Pass<'_>, findings: &mut Findings) -> Result<(), ApiError> {
    let mut outcomes = Outcomes::new();
    // Each level's parents are rows once the level above has been adopted.
    for depth in 0..levels(pass) {
        let mut items = pass.proxy.store.routed_items(pass.provider);
        while findings.unreachable.is_none() {
            let parents = next_chunk(&mut items, CALLS_AT_ONCE).await?;
            if parents.is_empty() {
                break;
            }
            let collections: Vec<_> = parents.iter().flat_map(|parent| collections(pass, &parent.id, depth)).collect();
            for some in collections.chunks(CALLS_AT_ONCE) {
                read_together(pass, some, &mut outcomes, findings).await?;
            }
        }
    }
    for (child_type, Outcome { has_worked, error, absence }) in outcomes {
        let error = error.or(if has_worked { None } else { absence });
        findings.listing_errors.extend(error.map(|error| error.about(child_type)));
    }
    Ok(())
}

fn levels(pass: &Pass<'_>) -> usize {
    let catalog = pass.proxy.store.catalog();
    let paths = catalog.each::<ResourceType>(pass.provider.key()).flat_map(|(_, declared)| &declared.child_types);
    paths.map(|path| path.split('/').count()).max().unwrap_or(0)
}

/// The declared collections directly below `parent`, if that is `depth` levels below a top-level resource.
fn collections(pass: &Pass<'_>, parent: &ResourceId, depth: usize) -> Vec<ResourceId> {
    let own_depth = parent.resource_type().split('/').skip(2).count();
    if own_depth == depth { pass.proxy.store.catalog().child_collections(parent) } else { Vec::new() }
}

async fn read_together(
    pass: &Pass<'_>,
    collections: &[ResourceId],
    outcomes: &mut Outcomes,
    findings: &mut Findings,
) -> Result<(), ApiError> {
    let mut open = Vec::new();
    for collection in collections {
        let listing = Listing::of(pass.proxy, pass.route, pass.origin, collection.clone());
        open.push((collection.resource_type().to_lowercase(), listing));
    }
    while !open.is_empty() {
        let reads: Vec<_> = open.iter_mut().map(|(_, listing)| listing.next()).collect();
        let pages = join_all(reads).await;
        for ((child_type, listing), page) in std::mem::take(&mut open).into_iter().zip(pages) {
            let outcome = outcomes.entry(child_type.clone()).or_default();
            match page {
                Ok(None) => {}
                Ok(Some(page)) => {
                    outcome.has_worked = true;
                    compare(pass, page, findings).await?;
                    open.push((child_type, listing));
                }
                Err(error) if error.status == 404 => outcome.absence = Some(*error.detail),
                Err(error) => {
                    if is_unreachable(&error) {
                        findings.unreachable = Some(*error.detail.clone());
                    }
                    outcome.error = Some(*error.detail);
                }
            }
        }
    }
    Ok(())
}
