//! Providers' summaries and icons.

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};

use super::records;
use crate::arm::message::{self, Reply, set};
use crate::arm::{ApiError, Page, ResourceId};
use crate::sdk::registration::{ApiVersion, ResourceType};
use crate::sdk::summary::{LocationSummary, ProviderSummary, TypeSummary};
use crate::server::jobs::sweep::Sweep;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Location;
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::Store;

/// Anyone with a role in the plane may see what can be created there.
fn admit(call: &Call, catalog: &Catalog, id: &ResourceId) -> Result<(), ApiError> {
    if !call.caller.is_known_in(catalog, id) {
        return Err(call.caller.refusal("System.Resources/resourceProviders/read", id.plane()));
    }
    catalog.require_scope(id).map(drop)
}

async fn summarize(proxy: &Proxy, call: &Call, id: &ResourceId, with_icons: bool) -> Result<ProviderSummary, ApiError> {
    let sweep = proxy.store.reader().await?.job::<Sweep>(id.key()).await?.map(|job| job.data).unwrap_or_default();
    let catalog = proxy.store.catalog();
    let mut health = sweep.health;
    health.merge(proxy.upstream.health().remove(id.key()).unwrap_or_default());
    let in_full = call.caller.may(&catalog, id, "read");
    let locations = catalog.each::<Location>(id.key()).map(|(record, location)| {
        let address = if in_full { location.address.clone() } else { None };
        (record.id.name().to_owned(), LocationSummary { served_by: location.served_by, address })
    });
    let types = catalog.each::<ResourceType>(id.key()).map(|(record, declared)| {
        let versions = catalog
            .each::<ApiVersion>(record.id.key())
            .map(|(record, version)| (record.id.name().to_owned(), version.clone()));
        let mut declared = declared.clone();
        if !with_icons {
            declared.icon = None;
        }
        (record.id.name().to_owned(), TypeSummary { declared, api_versions: versions.collect() })
    });
    // A sweep's report names resources from all over the plane.
    let reads_plane = call.caller.reads_all(&catalog, &id.plane());
    let last_sweep = if reads_plane { sweep.last } else { None };
    Ok(ProviderSummary {
        name: id.name().to_owned(),
        locations: locations.collect(),
        resource_types: types.collect(),
        health,
        last_sweep,
    })
}

pub async fn list(proxy: &Proxy, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.refresh().await?;
    admit(call, &proxy.store.catalog(), plane)?;
    let found = records::page(
        call,
        &proxy.store.catalog(),
        Kind::Provider,
        plane.key(),
        &(call.url(plane) + "/providers"),
        |_| true,
    )?;
    let mut value = Vec::new();
    for record in found.value {
        value.push(summarize(proxy, call, &record.id, true).await?);
    }
    Ok(message::ok(&Page::new(value, found.next_link)))
}

pub async fn get(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.refresh().await?;
    admit(call, &proxy.store.catalog(), id)?;
    let record = proxy.store.catalog().record(Kind::Provider, id.key()).cloned();
    let record = record.ok_or_else(|| ApiError::not_found(format!("The provider '{}'", id.name())))?;
    Ok(message::ok(&summarize(proxy, call, &record.id, call.query().flag("includeIcons")? == Some(true)).await?))
}

pub async fn icon(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let find = |catalog: &Catalog| {
        admit(call, catalog, id)?;
        let declared = id.parent().and_then(|owner| catalog.get::<ResourceType>(owner.key()));
        let declared = declared.filter(|declared| declared.icon_hash.as_deref() == Some(id.name()));
        declared.and_then(|declared| declared.icon.clone()).ok_or_else(|| ApiError::not_found(id))
    };
    let mut reply =
        message::typed(HeaderValue::from_static("image/svg+xml; charset=utf-8"), store.look_up(find).await?);
    set(reply.headers_mut(), CACHE_CONTROL, "public, max-age=31536000, immutable");
    set(reply.headers_mut(), X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(reply.headers_mut(), CONTENT_SECURITY_POLICY, "default-src 'none'; img-src data:; sandbox");
    Ok(reply)
}
