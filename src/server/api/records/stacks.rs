//! Stacks: records like the others to a client, but stored as objects.

use super::writing::{Change, Changed, Wish};
use crate::arm::message::to_json;
use crate::arm::{ApiError, Page, ResourceId};
use crate::server::model::catalog::Catalog;
use crate::server::model::documents::{current_id, object_key};
use crate::server::model::record::Record;
use crate::server::proxy::Call;
use crate::server::proxy::gateway::being_deleted;
use crate::server::store::{ABSENT, Batch, KeyRange, Needs, Object, Store};

const ATTEMPTS: usize = 10;
const READ_AT_ONCE: usize = 100;
/// What one page may read, whether or not the caller may see it.
const PAGE_BYTES: usize = 2 << 20;

fn parse(object: &Object) -> Result<Record, ApiError> {
    serde_json::from_str(&object.body).map_err(|_| ApiError::internal("A stored stack is unreadable."))
}

/// The stack, and the version of whatever is stored in its place.
pub async fn load(store: &Store, id: &ResourceId) -> Result<(Option<Record>, i64), ApiError> {
    let Some(object) = store.reader().await?.object(&object_key(id.key())).await? else { return Ok((None, ABSENT)) };
    let is_current = current_id(&store.catalog(), &object.key, object.version).is_some();
    Ok((if is_current { Some(parse(&object)?) } else { None }, object.version))
}

pub async fn page(store: &Store, call: &Call, scope: &str, url: &str) -> Result<Page<Record>, ApiError> {
    let query = call.query();
    let top = query.top()?;
    let filter = query.filter()?;
    let mut range = KeyRange::below(&object_key(scope));
    range.pass(&object_key(&query.position()?.unwrap_or_default()));
    let mut found = Vec::new();
    let mut bytes = 0;
    while !range.is_empty() {
        let objects = store.reader().await?.objects(&mut range, READ_AT_ONCE.min(top)).await?;
        for (index, object) in objects.iter().enumerate() {
            let id = current_id(&store.catalog(), &object.key, object.version);
            let Some(id) = id.filter(|id| call.caller.may(&store.catalog(), id, "read")) else { continue };
            bytes += object.body.len();
            let record = parse(object).inspect_err(|_| tracing::error!(key = object.key, "a stack is unreadable"));
            found.extend(record.ok().filter(|record| filter.as_ref().is_none_or(|it| it.matches(&record.item()))));
            let has_more = index + 1 < objects.len() || !range.is_empty();
            if has_more && (found.len() == top || bytes > PAGE_BYTES) {
                return Ok(Page::new(found, Some(query.next_link(url, id.key()))));
            }
        }
    }
    Ok(Page::new(found, None))
}

/// What the commit checks again, against the records as they are then.
fn admit(change: &Change, catalog: &Catalog, is_new: bool) -> Result<(), ApiError> {
    let group = catalog.require_scope(&change.id)?;
    if is_new && group.is_some_and(|group| group.deletion.is_some()) {
        return Err(being_deleted(&change.id));
    }
    catalog.check_locks(&change.id, change.wish.verb())
}

pub async fn make(store: &Store, change: Change) -> Result<Changed, ApiError> {
    let key = object_key(change.id.key());
    let change = std::sync::Arc::new(change);
    for _ in 0..ATTEMPTS {
        store.refresh().await?;
        let (old, version) = load(store, &change.id).await?;
        let existed = old.is_some();
        let new = change.outcome(&store.catalog(), old.as_ref())?;
        let mut record = new.map(|(tags, content)| change.preview(old.as_ref(), tags, content));
        if let Some(record) = &mut record {
            record.etag = fastrand::i64(1..);
        }
        let is_nothing_to_delete = !existed && matches!(change.wish, Wish::Delete);
        if is_nothing_to_delete || change.call.query().is_dry_run()? {
            return Ok(Changed { existed, record });
        }
        let body = record.as_ref().map(to_json);
        let needs = Needs::around(&change.id).object(&key).on_behalf_of(change.call.caller.identity());
        let own = change.clone();
        let key = key.clone();
        let commit = move |batch: &mut Batch, catalog: &Catalog| {
            admit(&own, catalog, !existed)?;
            let is_unchanged = batch.object_version(&key) == Some(version);
            let is_of_this_group = !existed || current_id(catalog, &key, version).is_some();
            if is_unchanged && is_of_this_group {
                batch.put_object(&key, body.clone());
            }
            Ok::<_, ApiError>(is_unchanged && is_of_this_group)
        };
        if store.change(needs, commit).await?? {
            return Ok(Changed { existed, record });
        }
    }
    Err(ApiError::conflict("Conflict", format!("{} keeps changing. Try again.", change.id)))
}
