//! A sweep's first step: reading the provider's listings, and adopting what has no row.

use super::pass::{Findings, Pass, fingerprint};
use crate::arm::reply::Envelope;
use crate::arm::{ApiError, ResourceId, Tags, Verb};
use crate::server::model::catalog::Catalog;
use crate::server::model::names::check_name;
use crate::server::model::properties::Group;
use crate::server::model::record::{Content, Kind, Record};
use crate::server::proxy::listing::{self, Listing};
use crate::server::store::{Batch, Needs};

/// Rows beyond this many are not remembered as confirmed, and cost a GET each instead of memory.
const MAX_REMEMBERED: usize = 900_000;
const MAX_NAMED: usize = 100;

pub async fn read_listings(pass: &Pass<'_>, findings: &mut Findings) -> Result<(), ApiError> {
    for type_name in &listing::offered_types(pass.proxy, pass.route) {
        let Some(error) = read_type(pass, type_name, findings).await? else { continue };
        if is_unreachable(&error) {
            findings.unreachable = Some(*error.detail.clone());
        }
        findings.listing_errors.push(error.detail.about(type_name));
    }
    Ok(())
}

/// Reads a type's listings for the plane and for each subscription, since a provider that goes by the text of IDs leaves
/// those out of the plane's. Returns why it could not.
async fn read_type(pass: &Pass<'_>, type_name: &str, findings: &mut Findings) -> Result<Option<ApiError>, ApiError> {
    let plane = pass.provider.plane();
    let subscriptions = scopes_in(pass, Kind::Subscription, &plane);
    let mut first_error = None;
    for scope in std::iter::once(plane).chain(subscriptions) {
        match read_scope(pass, &scope, type_name, findings).await? {
            Some(error) if is_unreachable(&error) => return Ok(Some(error)),
            // It knows nothing of subscriptions, or of this one.
            Some(error) if scope.subscription_key().is_some() && error.status.is_client_error() => {}
            error => first_error = first_error.or(error),
        }
    }
    Ok(first_error)
}

pub fn is_unreachable(error: &ApiError) -> bool {
    matches!(error.detail.code.as_str(), "BadGateway" | "GatewayTimeout")
}

/// The subscriptions or groups that stand directly in `scope`.
fn scopes_in(pass: &Pass<'_>, kind: Kind, scope: &ResourceId) -> Vec<ResourceId> {
    let catalog = pass.proxy.store.catalog();
    let below = catalog.below(kind, scope.key(), "").map(|record| record.id.clone());
    below.filter(|id| id.parent().as_ref() == Some(scope)).collect()
}

/// Reads the listing for a plane or subscription or, if the provider has none, for each of its groups.
async fn read_scope(
    pass: &Pass<'_>,
    scope: &ResourceId,
    type_name: &str,
    findings: &mut Findings,
) -> Result<Option<ApiError>, ApiError> {
    let Some(error) = read(pass, scope, type_name, findings).await? else { return Ok(None) };
    let has_no_such_listing = error.status.is_client_error() || error.status == 501;
    if !has_no_such_listing {
        return Ok(Some(error));
    }
    let mut unlisted = Some(error);
    for group in scopes_in(pass, Kind::Group, scope) {
        match read(pass, &group, type_name, findings).await? {
            None => unlisted = None,
            Some(error) if error.status == 404 => {}
            Some(error) if error.status == 403 => {
                if findings.listing_errors.len() < MAX_NAMED {
                    findings.listing_errors.push(error.detail.about(&group));
                }
            }
            Some(error) => return Ok(Some(error)),
        }
    }
    Ok(unlisted)
}

async fn read(
    pass: &Pass<'_>,
    scope: &ResourceId,
    type_name: &str,
    findings: &mut Findings,
) -> Result<Option<ApiError>, ApiError> {
    let mut listing = Listing::new(pass.proxy, pass.route, pass.origin, scope, type_name)?;
    loop {
        let page = match listing.next().await {
            Ok(Some(page)) => page,
            Ok(None) => return Ok(None),
            Err(error) => return Ok(Some(error)),
        };
        findings.is_present = true;
        compare(pass, page, findings).await?;
    }
}

pub async fn compare(
    pass: &Pass<'_>,
    page: Vec<(ResourceId, Envelope)>,
    findings: &mut Findings,
) -> Result<(), ApiError> {
    let ids: Vec<_> = page.iter().map(|(id, _)| id.clone()).collect();
    let rows = pass.proxy.store.reader().await?.rows(&ids).await?;
    let mut unknown = Vec::new();
    for (id, resource) in page {
        let row = rows.get(id.key());
        let differs = row.is_some_and(|row| row.lags_behind(&resource));
        if !differs && findings.confirmed.len() < MAX_REMEMBERED {
            let is_repeat = !findings.confirmed.insert(fingerprint(id.key()));
            if is_repeat {
                continue;
            }
        }
        if row.is_some() {
            continue;
        }
        if !has_group(pass, &id).await? {
            findings.without_group += 1;
            if findings.without_group > MAX_NAMED {
                continue;
            }
            // Its requery lists it among the failed operations.
            findings.resources_without_group.push(id.clone());
        }
        unknown.push(id);
    }
    let requeried = pass.requery(&unknown).await?;
    findings.adopted += requeried.existing;
    findings.unanswered += requeried.unanswered;
    Ok(())
}

/// Creates the resource's group, if the sweep may.
async fn has_group(pass: &Pass<'_>, id: &ResourceId) -> Result<bool, ApiError> {
    let store = &pass.proxy.store;
    let exists = || store.catalog().require_scope(id).is_ok();
    if exists() {
        return Ok(true);
    }
    let Some((above, group)) = id.group().and_then(|group| Some((group.parent()?, group))) else { return Ok(false) };
    let has_home = store.catalog().require_scope(&above).is_ok();
    let may_create = pass.options.create_groups && has_home && check_name(Kind::Group, group.name()).is_ok();
    if !may_create {
        return Ok(false);
    }
    let needs = Needs::records(&group);
    let origin = pass.origin.clone();
    let create = move |batch: &mut Batch, catalog: &Catalog| {
        catalog.require_scope(&above)?;
        if catalog.require_scope(&group).is_err() {
            catalog.check_locks(&group, Verb::Put)?;
            catalog.require_room(&group, None, 0)?;
            let content = Content::Group(Group::default());
            let record =
                Record::after(None, &origin.principal, &group, Tags::new(), content, batch.at.time(), batch.committed);
            batch.put_record(catalog, &origin, record);
        }
        Ok::<_, ApiError>(())
    };
    // A refusal leaves the resource without a group, and must not hold up the rest of the sweep.
    Ok(store.change(needs, create).await?.is_ok())
}
