//! Which listed operations no longer say how things stand. The monitor keeps some only to be safe.

use crate::arm::{ApiError, Item, OpenOperation, is_terminal};
use crate::server::jobs::sweep::Sweep;
use crate::server::model::properties::Group;
use crate::server::model::record::Kind;
use crate::server::store::Store;

/// The operations of one resource must be next to each other.
pub async fn mark(store: &Store, operations: &mut [OpenOperation]) -> Result<(), ApiError> {
    let unknown = operations.iter().filter(|operation| operation.status == "Unknown");
    let ids: Vec<_> = unknown.map(|operation| operation.resource_id.clone()).collect();
    let rows = if ids.is_empty() { Default::default() } else { store.reader().await?.rows(&ids).await? };
    for siblings in operations.chunk_by_mut(|a, b| a.resource_id == b.resource_id) {
        for index in 0..siblings.len() {
            let operation = &siblings[index];
            let item = rows.get(operation.resource_id.key()).map(|row| &row.item);
            siblings[index].is_outdated = match operation.kind.as_str() {
                "GroupDeletion" => is_deletion_outdated(store, operation),
                "Sweep" => is_sweep_outdated(store, operation).await?,
                _ => is_overtaken(operation, item) || siblings.iter().any(|other| speaks_for(other, operation)),
            };
        }
    }
    Ok(())
}

/// Whether it failed, and the group has gone since or is being deleted again.
fn is_deletion_outdated(store: &Store, deletion: &OpenOperation) -> bool {
    let catalog = store.catalog();
    let group = catalog.record(Kind::Group, deletion.resource_id.key());
    let group = group.filter(|group| group.system.created_at <= deletion.start_time);
    let is_at_rest = group.and_then(|group| group.properties::<Group>()).is_some_and(|group| group.deletion.is_none());
    deletion.status == "Failed" && !is_at_rest
}

/// Whether it failed, and a later one has worked.
async fn is_sweep_outdated(store: &Store, sweep: &OpenOperation) -> Result<bool, ApiError> {
    if sweep.status != "Failed" {
        return Ok(false);
    }
    let job = store.reader().await?.job::<Sweep>(sweep.resource_id.key()).await?;
    let last = job.and_then(|job| job.data.last);
    Ok(last.is_some_and(|last| last.error.is_none() && last.end_time > Some(sweep.start_time)))
}

/// Whether its outcome is unknown, and the resource has since come to the end that it asked for.
fn is_overtaken(operation: &OpenOperation, item: Option<&Item>) -> bool {
    let has_settled = |item: &Item| item.changed_time > operation.start_time && is_terminal(&item.provisioning_state);
    match (operation.status.as_str(), operation.kind.as_str()) {
        ("Unknown", "Delete") => item.is_none(),
        ("Unknown", "Put" | "Patch") => item.is_some_and(has_settled),
        _ => false,
    }
}

/// Whether `other`, on the same resource, tells all that an admin needs of `operation`.
fn speaks_for(other: &OpenOperation, operation: &OpenOperation) -> bool {
    let is_later = other.start_time > operation.start_time;
    match (operation.kind.as_str(), operation.status.as_str()) {
        ("Refresh", _) => other.kind != "Refresh" && matches!(other.status.as_str(), "Running" | "Confirming"),
        (_, "Confirming") => other.status == "Failed" && other.start_time == operation.start_time,
        (_, "Unknown" | "Failed") => is_later && other.kind == operation.kind,
        _ => false,
    }
}
