//! Stacks: records like the others to a client, but stored as objects.

use std::collections::HashSet;

use serde_json::json;

use super::writing::{Change, Changed, Wish};
use crate::arm::message::{self, Reply, invalid, to_json};
use crate::arm::{ApiError, Page, ResourceId};
use crate::sdk::stack_record::{Member, Stack, may_hold};
use crate::server::model::activity::RecordEvent;
use crate::server::model::catalog::Catalog;
use crate::server::model::documents::{current_id, object_key, revisions_key, stack_id};
use crate::server::model::record::{Kind, Record};
use crate::server::proxy::Call;
use crate::server::proxy::gateway::being_deleted;
use crate::server::store::{ABSENT, Batch, KeyRange, Needs, Object, Store};

const ATTEMPTS: usize = 10;
const READ_AT_ONCE: usize = 100;
/// A page ends once the stacks that the caller may read have this many bytes.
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

pub fn reply_with_seals(record: &Record) -> Reply {
    let mut view = record.view();
    view["properties"]["members"] = json!(members(Some(record)));
    let mut reply = message::ok(&view);
    message::set(reply.headers_mut(), http::header::ETAG, record.etag());
    reply
}

fn members(record: Option<&Record>) -> &[Member] {
    record.and_then(Record::properties::<Stack>).map_or(&[], |stack| &stack.members)
}

/// The locks among a stack's members. It could never lift one that froze its own record.
pub fn own_locks(record: Option<&Record>) -> Vec<ResourceId> {
    let ids = members(record).iter().map(|member| &member.id);
    ids.filter(|id| Kind::of(id) == Some(Kind::Lock)).cloned().collect()
}

/// Whoever applies the stack next may delete any member, so adding one takes the right to delete it.
fn check_new_members(
    store: &Store,
    change: &Change,
    old: Option<&Record>,
    new: Option<&Record>,
) -> Result<(), ApiError> {
    let known: HashSet<_> = members(old).iter().map(|member| &member.id).collect();
    let group = change.id.parent();
    for Member { id, .. } in members(new).iter().filter(|member| !known.contains(&member.id)) {
        if !group.as_ref().is_some_and(|group| may_hold(group, id)) {
            return Err(invalid(format!("The member {id} is not in the stack's group.")).about("properties.members"));
        }
        change.call.caller.require(&store.catalog(), id, "delete")?;
    }
    Ok(())
}

/// Those written after the version `known` stay, as they may be a new stack's.
async fn drop_revisions(store: &Store, id: &ResourceId, known: i64) -> Result<(), ApiError> {
    Ok(store.drop_objects(&KeyRange::below(&revisions_key(id.key())), known).await?)
}

pub async fn page(store: &Store, call: &Call, scope: &str, url: &str) -> Result<Page<Record>, ApiError> {
    let query = call.query();
    let top = query.top()?;
    let filter = query.filter()?;
    let mut range = KeyRange::below(&object_key(scope));
    range.pass(&object_key(&query.position()?.unwrap_or_default()));
    let may_read = |key: &str| stack_id(key).is_some_and(|id| call.caller.may(&store.catalog(), &id, "read"));
    let mut found = Vec::new();
    let mut bytes = 0;
    while !range.is_empty() {
        let objects = store.reader().await?.objects(&mut range, READ_AT_ONCE.min(top), may_read).await?;
        for (index, object) in objects.iter().enumerate() {
            let Some(id) = current_id(&store.catalog(), &object.key, object.version) else { continue };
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
fn admit(change: &Change, catalog: &Catalog, is_new: bool, locks: &[ResourceId]) -> Result<(), ApiError> {
    let group = catalog.require_scope(&change.id)?;
    if is_new && group.is_some_and(|group| group.deletion.is_some()) {
        return Err(being_deleted(&change.id));
    }
    catalog.check_locks_but(&change.id, change.wish.verb(), locks)
}

pub async fn make(store: &Store, change: Change) -> Result<Changed, ApiError> {
    let key = object_key(change.id.key());
    let change = std::sync::Arc::new(change);
    for _ in 0..ATTEMPTS {
        store.refresh().await?;
        let known = store.catalog().version;
        let (old, version) = load(store, &change.id).await?;
        let existed = old.is_some();
        let new = change.outcome(&store.catalog(), old.as_ref())?;
        let mut record = new.map(|(tags, content)| change.preview(old.as_ref(), tags, content));
        if let Some(record) = &mut record {
            record.etag = fastrand::i64(1..);
        }
        let is_nothing_to_delete = !existed && matches!(change.wish, Wish::Delete);
        if is_nothing_to_delete {
            return Ok(Changed { existed, record });
        }
        check_new_members(store, &change, old.as_ref(), record.as_ref())?;
        let locks = [own_locks(old.as_ref()), own_locks(record.as_ref())].concat();
        admit(&change, &store.catalog(), !existed, &locks)?;
        if change.call.query().is_dry_run()? {
            return Ok(Changed { existed, record });
        }
        if !existed {
            // A crash may have left those of an earlier stack of this name.
            drop_revisions(store, &change.id, known).await?;
        }
        let body = record.as_ref().map(to_json);
        let event = RecordEvent::of(old.as_ref(), record.as_ref(), &change.call.origin);
        let needs = Needs::around(&change.id).object(&key).on_behalf_of(change.call.caller.identity());
        let own = change.clone();
        let key = key.clone();
        let commit = move |batch: &mut Batch, catalog: &Catalog| {
            admit(&own, catalog, !existed, &locks)?;
            let is_unchanged = batch.object_version(&key) == Some(version);
            let is_of_this_group = !existed || current_id(catalog, &key, version).is_some();
            if is_unchanged && is_of_this_group {
                batch.put_object(&key, body.clone());
                batch.put_record_event(event.clone());
            }
            Ok::<_, ApiError>(is_unchanged && is_of_this_group)
        };
        if store.change(needs, commit).await?? {
            if record.is_none() {
                drop_revisions(store, &change.id, known).await?;
            }
            return Ok(Changed { existed, record });
        }
    }
    Err(ApiError::conflict("Conflict", format!("{} keeps changing. Try again.", change.id)))
}
