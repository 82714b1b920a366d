//! A stack's revisions. They are objects beside the stack, and the rights on the stack are the rights on them.

use futures_util::TryStreamExt;
use http::StatusCode;

use super::stacks;
use crate::arm::message::{self, Reply, invalid, to_json};
use crate::arm::query::bad_skip_token;
use crate::arm::{ApiError, Page, ResourceId, Verb};
use crate::sdk::stack_record::Revision;
use crate::server::model::catalog::Catalog;
use crate::server::model::documents::{revision_key, revision_number, revisions_key};
use crate::server::model::record::{Kind, Record};
use crate::server::proxy::Call;
use crate::server::store::{ABSENT, Batch, KeyRange, Needs, Object, Store};

const KEPT: u32 = 100;
/// Of the source, the digest and the description together, which a list holds for each revision.
const MAX_SUMMARY_BYTES: usize = 8 << 10;

fn all_of(stack: &ResourceId) -> KeyRange {
    KeyRange::below(&revisions_key(stack.key()))
}

fn read(call: &Call, object: &Object) -> Result<Revision, ApiError> {
    let stored: Revision =
        serde_json::from_str(&object.body).map_err(|_| ApiError::internal("A stored revision is unreadable."))?;
    Ok(Revision { is_by_caller: stored.created_by == call.caller.name, ..stored })
}

/// The stack, if the caller has this right on it.
async fn open(store: &Store, call: &Call, stack: &ResourceId, right: &str) -> Result<Option<Record>, ApiError> {
    store.refresh().await?;
    call.caller.require(&store.catalog(), stack, right)?;
    Ok(stacks::load(store, stack).await?.0)
}

/// Newest first, and without their content. A stack that does not exist has none.
pub async fn list(store: &Store, call: &Call, stack: &ResourceId) -> Result<Reply, ApiError> {
    let exists = open(store, call, stack, "read").await?.is_some();
    let query = call.query();
    let top = query.top()?;
    let mut range = all_of(stack);
    if let Some(position) = query.position()? {
        range.pass(&revision_key(stack, position.parse().map_err(|_| bad_skip_token())?));
    }
    let mut found = Vec::new();
    while exists && !range.is_empty() && found.len() < top {
        for object in store.reader().await?.objects(&mut range, top - found.len(), |_| true).await? {
            found.push(Revision { content: None, ..read(call, &object)? });
        }
    }
    let url = call.url(stack) + "/revisions";
    let last = found.last().filter(|_| !range.is_empty());
    let next_link = last.map(|last| query.next_link(&url, &last.number.to_string()));
    Ok(message::ok(&Page::new(found, next_link)))
}

pub async fn get(store: &Store, call: &Call, stack: &ResourceId, id: &ResourceId) -> Result<Reply, ApiError> {
    let absent = || ApiError::not_found(id).about(id);
    open(store, call, stack, "read").await?.ok_or_else(absent)?;
    let number = id.name().parse().map_err(|_| absent())?;
    let object = store.reader().await?.object(&revision_key(stack, number)).await?;
    Ok(message::ok(&read(call, &object.ok_or_else(absent)?)?))
}

pub async fn add(store: &Store, call: &Call, stack: &ResourceId) -> Result<Reply, ApiError> {
    let record = open(store, call, stack, "write").await?.ok_or_else(|| ApiError::not_found(stack).about(stack))?;
    let given: Revision = crate::arm::json::decode(&call.body).map_err(invalid)?;
    if given.source.len() + given.digest.len() + given.description.len() > MAX_SUMMARY_BYTES {
        return Err(invalid("A revision's source, digest and description may have 8 KiB in all."));
    }
    let newest = store.object_versions(all_of(stack)).try_next().await?;
    let number = newest.and_then(|(key, _)| revision_number(&key)).unwrap_or(0).saturating_add(1);
    let assigning = format!("{}/write", Kind::Assignment.resource_type());
    let is_by_owner = stack.parent().is_some_and(|group| call.caller.may_at(&store.catalog(), &group, &assigning));
    let created_by = call.caller.name.clone();
    let revision =
        Revision { number, created_at: jiff::Timestamp::now(), created_by, is_by_owner, is_by_caller: true, ..given };
    save(store, call, &record, &revision).await?;

    let mut expired = all_of(stack);
    expired.pass(&revision_key(stack, number.saturating_sub(KEPT - 1)));
    store.drop_objects(&expired, i64::MAX).await?;
    Ok(message::json(StatusCode::CREATED, &Revision { content: None, ..revision }))
}

async fn save(store: &Store, call: &Call, stack: &Record, revision: &Revision) -> Result<(), ApiError> {
    let id = stack.id.clone();
    let key = revision_key(&id, revision.number);
    let body = to_json(revision);
    let locks = stacks::own_locks(Some(stack));
    let needs = Needs::around(&id).object(&key).on_behalf_of(call.caller.identity());
    let commit = move |batch: &mut Batch, catalog: &Catalog| {
        catalog.require_scope(&id)?;
        catalog.check_locks_but(&id, Verb::Put, &locks)?;
        if batch.object_version(&key) != Some(ABSENT) {
            return Err(ApiError::conflict("Conflict", format!("Another revision of {id} was added meanwhile.")));
        }
        batch.put_object(&key, Some(body.clone()));
        Ok(())
    };
    store.change(needs, commit).await?
}
