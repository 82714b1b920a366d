//! The one handler of small records. What is particular to a kind is in `validation` and `occupants`.

use std::sync::Arc;

use http::header::ETAG;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{occupants, validation};
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Page, ResourceId, Tags, Verb, precondition};
use crate::server::jobs::removal;
use crate::server::jobs::sweep::Sweep;
use crate::server::jobs::webhooks::Delivery;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::{Assignment, FeedStart, Plane};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::stranding::stranded_by;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{Batch, Store};

/// Clients send these back with what they have read.
const SET_BY_THE_SERVER: [&str; 6] = ["id", "name", "type", "location", "etag", "systemData"];

#[derive(Deserialize)]
struct Body {
    tags: Option<Tags>,
    properties: Option<serde_json::Map<String, Value>>,
}

fn may_read(call: &Call, catalog: &Catalog, id: &ResourceId) -> bool {
    call.caller.may(catalog, id, "read") || (id.key() == id.plane_key() && call.caller.is_known_in(catalog, id))
}

async fn view(store: &Store, record: &Record) -> Result<Value, ApiError> {
    let mut view = record.view();
    if record.content.kind() == Kind::Subscription {
        let delivery = store.reader().await?.job::<Delivery>(&Delivery::name(record)).await?;
        view["properties"]["status"] = json!(delivery.map(|job| job.data.status));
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
    let record = {
        let catalog = store.catalog();
        if !may_read(call, &catalog, id) {
            call.caller.require(&catalog, id, "read")?;
        }
        catalog.record(kind, id.key()).cloned().ok_or_else(|| ApiError::not_found(id).about(id))?
    };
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
    let (query, top) = (call.query(), call.query().top()?);
    let filter = query.filter()?;
    let is_match = |record: &Record| filter.as_ref().is_none_or(|filter| filter.matches(&record.item()));
    let after = query.position()?.unwrap_or_default();
    let mut records = catalog.below(kind, scope, &after).filter(|record| visible(&record.id) && is_match(record));
    let value: Vec<_> = records.by_ref().take(top).cloned().collect();
    let next_link = records.next().and(value.last()).map(|last| query.next_link(url, last.id.key()));
    Ok(Page::new(value, next_link))
}

/// Lists the records of a kind at and below `owner`; with no owner, the planes.
pub async fn list(
    store: &Store,
    call: &Call,
    kind: Kind,
    owner: Option<&ResourceId>,
    url: &str,
) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let found = {
        let catalog = store.catalog();
        if let Some(owner) = owner {
            if call.caller.footholds(&catalog, owner).is_empty() {
                return Err(call.caller.refusal(&format!("{}/read", kind.resource_type()), owner));
            }
            validation::require_owner(&catalog, kind, owner)?;
        }
        page(call, &catalog, kind, owner.map_or("", ResourceId::key), url, |id| may_read(call, &catalog, id))?
    };
    let mut value = Vec::new();
    for record in &found.value {
        value.push(view(store, record).await?);
    }
    Ok(message::ok(&Page::new(value, found.next_link)))
}

/// Checks what every change of a record must pass, and returns the record as it is.
pub fn admit(
    call: &Call,
    catalog: &Catalog,
    kind: Kind,
    id: &ResourceId,
    verb: Verb,
) -> Result<Option<Arc<Record>>, ApiError> {
    call.caller.require(catalog, id, if verb == Verb::Delete { "delete" } else { "write" })?;
    let old = catalog.record(kind, id.key()).cloned();
    if old.is_none() && verb != Verb::Put {
        return Ok(None);
    }
    precondition::check(&call.headers, old.as_ref().map(|old| old.etag()).as_deref())?;
    Ok(old)
}

/// A lock must not stand in the way of lifting a lock, or of taking someone's access away.
fn check_locks(catalog: &Catalog, kind: Kind, id: &ResourceId, verb: Verb) -> Result<(), ApiError> {
    if matches!(kind, Kind::Lock | Kind::Role | Kind::Assignment | Kind::Token) {
        Ok(())
    } else {
        catalog.check_locks(id, verb)
    }
}

/// PUT replaces a record; PATCH replaces its tags.
pub async fn put(proxy: &Proxy, call: &Call, kind: Kind, id: &ResourceId) -> Result<Reply, ApiError> {
    let verb = if call.method == Method::PATCH { Verb::Patch } else { Verb::Put };
    // Before the head lock, so that a caller with no rights, or a bad body, holds up nobody.
    proxy.store.look_up(|catalog| call.caller.require(catalog, id, "write")).await?;
    let is_dry_run = call.query().is_dry_run()?;
    let mut body: serde_json::Map<_, _> = message::parse(&call.body)?;
    body.retain(|name, _| !SET_BY_THE_SERVER.contains(&name.as_str()));
    let Body { tags, properties } = message::convert_exactly(body.into(), "")?;
    validation::check_tags(tags.as_ref())?;
    let mut properties = properties.unwrap_or_default();
    // Clients send back what they have read.
    properties.retain(|name, _| name != "provisioningState" && (name != "status" || kind != Kind::Subscription));
    let asked = match properties {
        properties if verb == Verb::Put => Some(validation::check(id, kind.parse(properties.into())?)?),
        properties if properties.is_empty() => None,
        _ => return Err(message::invalid("PATCH changes only tags here; send properties with PUT.")),
    };

    let mut transaction = proxy.store.begin().await?;
    let needs = Delivery::needs(&proxy.store.catalog(), id);
    transaction.load(needs).await?;
    let (old, content, stranded) = {
        let catalog = proxy.store.catalog();
        let old = admit(call, &catalog, kind, id, verb)?;
        let old_content = old.as_ref().map(|old| &old.content);
        let content = asked.or_else(|| old_content.cloned()).ok_or_else(|| ApiError::not_found(id).about(id))?;
        check_locks(&catalog, kind, id, verb)?;
        let content = validation::complete(proxy, call, &catalog, id, old_content, content)?;
        let stranded = stranded_by(&catalog, id, old_content, Some(&content));
        (old, content, stranded)
    };
    occupants::refuse(&proxy.store, call, &mut transaction.connection, id, stranded).await?;
    let tags =
        tags.or_else(|| old.as_ref().filter(|_| verb == Verb::Patch).map(|old| old.tags.clone())).unwrap_or_default();
    let record = save(&proxy.store, &mut transaction.batch, &call.caller.name, id, tags, content);
    if is_dry_run {
        return Ok(message::ok(&record.view()));
    }
    transaction.commit().await?;
    if let Some(Assignment { principal: grantee, role, .. }) = record.properties() {
        tracing::info!(target: "audit", principal = call.caller.name, grantee, role, path = &*id.url_path(), correlation = call.origin.correlation);
    }
    let is_new = old.is_none() && !matches!(kind, Kind::Plane | Kind::Group);
    reply(&proxy.store, if is_new { StatusCode::CREATED } else { StatusCode::OK }, &record).await
}

/// Stores a record that has been checked, and starts the job that goes with a new one.
pub fn save(
    store: &Store,
    batch: &mut Batch,
    principal: &str,
    id: &ResourceId,
    tags: Tags,
    content: Content,
) -> Record {
    let old = store.catalog().record(content.kind(), id.key()).cloned();
    let record = Record::after(old.as_deref(), principal, id, tags, content, &mut batch.at);
    let record = batch.put_record(record);
    match (&record.content, old.as_ref().map(|old| &old.content)) {
        (Content::Provider(_), None) => Sweep::schedule(id, batch),
        (Content::Subscription(_), _) => Delivery::start(&record, batch),
        (Content::ResourceType(new), Some(Content::ResourceType(old))) if new.is_tracked() != old.is_tracked() => {
            if let Ok(start) = id.plane().resource(Kind::FeedStart.resource_type(), "default") {
                let content = Content::FeedStart(FeedStart {});
                let start = Record::after(None, principal, &start, Tags::new(), content, &mut batch.at);
                batch.put_record(start);
            }
        }
        _ => {}
    }
    record
}

pub async fn delete(store: &Store, call: &Call, kind: Kind, id: &ResourceId) -> Result<Reply, ApiError> {
    store.look_up(|catalog| call.caller.require(catalog, id, "delete")).await?;
    let is_dry_run = call.query().is_dry_run()?;
    let mut transaction = store.begin().await?;
    let needs = Delivery::needs(&store.catalog(), id);
    transaction.load(needs).await?;
    let stranded = {
        let catalog = store.catalog();
        let Some(old) = admit(call, &catalog, kind, id, Verb::Delete)? else {
            return Ok(message::empty(StatusCode::NO_CONTENT));
        };
        check_locks(&catalog, kind, id, Verb::Delete)?;
        validation::check_removal(&catalog, &old)?;
        stranded_by(&catalog, id, Some(&old.content), None)
    };
    occupants::refuse(store, call, &mut transaction.connection, id, stranded).await?;
    if !is_dry_run {
        removal::remove(&mut transaction.batch, &store.catalog(), kind, id);
        transaction.commit().await?;
    }
    Ok(message::empty(StatusCode::OK))
}

pub async fn ensure_plane(store: &Store, id: &ResourceId) -> Result<(), ApiError> {
    let mut transaction = store.begin().await?;
    if store.catalog().get::<Plane>(id.key()).is_none() {
        save(store, &mut transaction.batch, "ucp", id, Tags::new(), Content::Plane(Plane::default()));
    }
    Ok(transaction.commit().await?)
}
