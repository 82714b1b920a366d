//! The one handler of records. What is particular to a kind is in `validation` and `occupants`.

mod body;
pub mod revisions;
mod schemas;
mod secrecy;
pub mod stacks;
mod writing;

use std::sync::Arc;

use http::StatusCode;
use http::header::ETAG;
use serde_json::{Value, json};

use self::writing::{Change, Changed, Wish};
pub use self::writing::{admit, save};
use super::validation;
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Page, ResourceId, Tags};
use crate::sdk::registration::ServedBy;
use crate::server::jobs::webhooks::Delivery;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::{Assignment, Plane, Quota};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::tracking::Origin;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{Batch, Needs, Store};

/// A page ends once its records have this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// Whoever works in a plane or subscription may see that it exists.
fn may_read(call: &Call, catalog: &Catalog, id: &ResourceId) -> bool {
    let is_above_groups = id.is_scope() && id.group_key().is_none();
    call.caller.may(catalog, id, "read") || (is_above_groups && call.caller.has_role_for(catalog, id))
}

async fn view(store: &Store, record: &Record) -> Result<Value, ApiError> {
    let mut view = record.view();
    if record.content.kind() == Kind::Webhook {
        let delivery = store.reader().await?.job::<Delivery>(&Delivery::name(record)).await?;
        view["properties"]["status"] = json!(delivery.map(|job| job.data.status));
    }
    if let Some(quota) = record.properties::<Quota>() {
        let counts = store.reader().await?.counts(record.id.scope_key()).await?;
        let counted = counts.iter().filter(|count| quota.resource_types.cover(&count.resource_type));
        view["properties"]["used"] = json!(counted.map(|count| count.total).sum::<i64>());
    }
    Ok(view)
}

async fn reply(store: &Store, status: StatusCode, record: &Record) -> Result<Reply, ApiError> {
    let mut reply = message::json(status, &view(store, record).await?);
    message::set(reply.headers_mut(), ETAG, record.etag());
    Ok(reply)
}

pub async fn get(store: &Store, call: &Call, kind: Kind, id: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    if !may_read(call, &store.catalog(), id) {
        call.caller.require(&store.catalog(), id, "read")?;
    }
    // A missing scope is told in the same words as by a list of it.
    if matches!(kind, Kind::Group | Kind::Subscription) {
        store.catalog().require_scope(id)?;
    }
    let record = match kind {
        Kind::Stack => stacks::load(store, id).await?.0.map(Arc::new),
        _ => store.catalog().record(kind, id.key()).cloned(),
    };
    let record = record.ok_or_else(|| ApiError::not_found(id).about(id))?;
    if kind == Kind::Stack && call.caller.may(&store.catalog(), id, "write") {
        return Ok(stacks::reply_with_seals(&record));
    }
    reply(store, StatusCode::OK, &record).await
}

/// One page of the records that `visible` admits, with the link to the next.
pub fn page(
    call: &Call,
    catalog: &Catalog,
    kind: Kind,
    scope: &str,
    url: &str,
    visible: impl Fn(&ResourceId) -> bool,
) -> Result<Page<Arc<Record>>, ApiError> {
    let query = call.query();
    let top = query.top()?;
    let filter = query.filter()?;
    let is_match = |record: &Record| filter.as_ref().is_none_or(|filter| filter.matches(&record.item()));
    let after = query.position()?.unwrap_or_default();
    let mut value: Vec<Arc<Record>> = Vec::new();
    let mut bytes = 0;
    for record in catalog.below(kind, scope, &after).filter(|record| visible(&record.id) && is_match(record)) {
        if value.len() == top || bytes > PAGE_BYTES {
            let next_link = value.last().map(|last| query.next_link(url, last.id.key()));
            return Ok(Page::new(value, next_link));
        }
        bytes += record.bytes;
        value.push(record.clone());
    }
    Ok(Page::new(value, None))
}

/// Lists the records of a kind at and below `owner`; with no owner, the planes or subscriptions.
pub async fn list(
    store: &Store,
    call: &Call,
    kind: Kind,
    owner: Option<&ResourceId>,
    url: &str,
) -> Result<Reply, ApiError> {
    store.refresh().await?;
    if let Some(owner) = owner {
        let catalog = store.catalog();
        if call.caller.footholds(&catalog, owner).is_empty() {
            return Err(call.caller.refusal(&format!("{}/read", kind.resource_type()), owner));
        }
        validation::require_owner(&catalog, kind, owner)?;
    }
    let scope = owner.map_or("", ResourceId::key);
    let found = if kind == Kind::Stack {
        let found = stacks::page(store, call, scope, url).await?;
        Page::new(found.value.into_iter().map(Arc::new).collect(), found.next_link)
    } else {
        let catalog = store.catalog();
        page(call, &catalog, kind, scope, url, |id| may_read(call, &catalog, id))?
    };
    let mut value = Vec::new();
    for record in &found.value {
        value.push(view(store, record).await?);
    }
    Ok(message::ok(&Page::new(value, found.next_link)))
}

async fn change(store: &Store, call: &Call, kind: Kind, id: &ResourceId, wish: Wish) -> Result<Changed, ApiError> {
    let change = Change { call: call.clone(), kind, id: id.clone(), wish };
    if kind == Kind::Stack { stacks::make(store, change).await } else { change.make(store).await }
}

pub async fn put(proxy: &Proxy, call: &Call, kind: Kind, id: &ResourceId) -> Result<Reply, ApiError> {
    let store = &proxy.store;
    store.look_up(|catalog| call.caller.require(catalog, id, "write")).await?;
    let has_default = proxy.upstream.default_provider.is_some();
    let wish =
        body::read(call, kind, id, if has_default { ServedBy::DefaultProvider } else { ServedBy::BuiltIn }).await?;
    let Changed { existed, record } = change(store, call, kind, id, wish).await?;
    let record = record.ok_or_else(|| ApiError::not_found(id))?;
    if call.query().is_dry_run()? {
        return Ok(message::ok(&record.view()));
    }
    if let Some(Assignment { principal: grantee, role, .. }) = record.properties() {
        let path = &*id.url_path();
        let correlation = &call.origin.correlation;
        tracing::info!(target: "audit", principal = call.caller.name, grantee, role, path, correlation);
    }
    let is_new = !existed && !id.is_scope();
    reply(store, if is_new { StatusCode::CREATED } else { StatusCode::OK }, &record).await
}

pub async fn delete(store: &Store, call: &Call, kind: Kind, id: &ResourceId) -> Result<Reply, ApiError> {
    store.look_up(|catalog| call.caller.require(catalog, id, "delete")).await?;
    let Changed { existed, .. } = change(store, call, kind, id, Wish::Delete).await?;
    Ok(message::empty(if existed { StatusCode::OK } else { StatusCode::NO_CONTENT }))
}

pub async fn ensure_plane(store: &Store, id: &ResourceId) -> Result<(), ApiError> {
    let plane = id.clone();
    let origin = Arc::new(Origin { principal: "ucp".into(), ..Origin::default() });
    let ensure = move |batch: &mut Batch, catalog: &Catalog| {
        if catalog.get::<Plane>(plane.key()).is_none() {
            save(batch, catalog, &origin, &plane, Tags::new(), Content::Plane(Plane::default()));
        }
    };
    Ok(store.change(Needs::records(id), ensure).await?)
}
