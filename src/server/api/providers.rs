//! Providers' summaries, icons and OpenAPI documents.

mod document;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use serde::{Serialize, Serializer};

use super::records;
use crate::arm::message::{self, Reply, set};
use crate::arm::{ApiError, OperationStatus, Page, ResourceId};
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};
use crate::sdk::summary::{Health, LocationSummary};
use crate::server::compute;
use crate::server::jobs::sweep::Sweep;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Location;
use crate::server::model::record::{Kind, Record};
use crate::server::model::routing::Route;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::Store;

/// A page takes no provider that would bring it past this many bytes, unless that is its first.
const PAGE_BYTES: usize = 1 << 20;

/// A `ProviderSummary` that shares the catalog's records, since a parsed schema is many times the size of its text.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: String,
    locations: BTreeMap<String, LocationSummary>,
    resource_types: BTreeMap<String, SharedType>,
    health: Health,
    last_sweep: Option<OperationStatus>,
}

struct SharedType {
    record: Arc<Record>,
    versions: Vec<Arc<Record>>,
    with_icon: bool,
}

impl Summary {
    /// The size of its types and versions as they are stored.
    fn bytes(&self) -> usize {
        let records = self.resource_types.values().flat_map(|shared| shared.versions.iter().chain([&shared.record]));
        records.map(|record| record.bytes).sum()
    }
}

impl Serialize for SharedType {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct View<'a> {
            #[serde(flatten)]
            declared: Option<Cow<'a, ResourceType>>,
            api_versions: BTreeMap<&'a str, Option<&'a ApiVersion>>,
        }
        let mut declared = self.record.properties::<ResourceType>().map(Cow::Borrowed);
        if !self.with_icon
            && let Some(declared) = &mut declared
        {
            declared.to_mut().icon = None;
        }
        let api_versions = self.versions.iter().map(|version| (version.id.name(), version.properties())).collect();
        View { declared, api_versions }.serialize(to)
    }
}

/// One provider's summary may have megabytes, so it is written off the reactor.
async fn reply(body: impl Serialize + Send + 'static) -> Result<Reply, ApiError> {
    tokio::task::spawn_blocking(move || message::ok(&body)).await.map_err(ApiError::internal)
}

/// Anyone with a role in the plane may see what can be created there.
fn admit(call: &Call, catalog: &Catalog, id: &ResourceId) -> Result<(), ApiError> {
    if !call.caller.is_known_in(catalog, id) {
        return Err(call.caller.refusal("System.Resources/resourceProviders/read", id.plane()));
    }
    catalog.require_scope(id).map(drop)
}

fn summarize_location(proxy: &Proxy, record: &Arc<Record>, in_full: bool) -> Option<LocationSummary> {
    let location: &Location = record.properties()?;
    let is_routed = record.id.name().eq_ignore_ascii_case("global");
    let mut summary = LocationSummary { served_by: location.served_by, ..Default::default() };
    if is_routed {
        summary.instances = proxy.upstream.instances(&Route(record.clone()));
    }
    // The default provider's address is a setting of the server, and no part of the registration.
    if in_full && location.served_by == ServedBy::Address {
        summary.address.clone_from(&location.address);
        summary.addresses = location.addresses.clone().unwrap_or_default();
    } else {
        summary.instances.iter_mut().for_each(|instance| instance.address = None);
    }
    Some(summary)
}

async fn summarize(proxy: &Proxy, call: &Call, id: &ResourceId, with_icons: bool) -> Result<Summary, ApiError> {
    let sweep = proxy.store.reader().await?.job::<Sweep>(id.key()).await?.map(|job| job.data).unwrap_or_default();
    let catalog = proxy.store.catalog();
    let mut health = sweep.health;
    health.merge(proxy.upstream.health().remove(id.key()).unwrap_or_default());
    let in_full = call.caller.may(&catalog, id, "read");
    let locations = catalog
        .below(Kind::Location, id.key(), "")
        .filter_map(|record| Some((record.id.name().to_owned(), summarize_location(proxy, record, in_full)?)));
    let types = catalog.below(Kind::ResourceType, id.key(), "").map(|record| {
        let versions = catalog.below(Kind::ApiVersion, record.id.key(), "").cloned().collect();
        (record.id.name().to_owned(), SharedType { record: record.clone(), versions, with_icon: with_icons })
    });
    // A sweep's report names resources from all over the plane.
    let reads_plane = call.caller.reads_all(&catalog, &id.plane());
    let last_sweep = if reads_plane { sweep.last } else { None };
    Ok(Summary {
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
    let url = call.url(plane) + "/providers";
    let found = records::page(call, &proxy.store.catalog(), Kind::Provider, plane.key(), &url, |_| true)?;
    let mut page = Page::new(Vec::new(), found.next_link);
    let mut bytes = 0;
    let mut last_key = None;
    for record in &found.value {
        let summary = summarize(proxy, call, &record.id, true).await?;
        bytes += summary.bytes();
        if bytes > PAGE_BYTES
            && let Some(last_key) = last_key
        {
            page.next_link = Some(call.query().next_link(&url, last_key));
            break;
        }
        page.value.push(summary);
        last_key = Some(record.id.key());
    }
    reply(page).await
}

pub async fn get(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.refresh().await?;
    admit(call, &proxy.store.catalog(), id)?;
    let record = proxy.store.catalog().record(Kind::Provider, id.key()).cloned();
    let record = record.ok_or_else(|| ApiError::not_found(format!("The provider '{}'", id.name())))?;
    let with_icons = call.query().flag("includeIcons")? == Some(true);
    reply(summarize(proxy, call, &record.id, with_icons).await?).await
}

pub async fn openapi(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let version = call.query().get("version")?;
    let registration = {
        let catalog = store.catalog();
        admit(call, &catalog, id)?;
        document::Registration::of(&catalog, id, version.as_deref())?
    };
    compute::run(call.caller.identity(), usize::MAX, move || Ok(message::ok(&registration.document()))).await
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
