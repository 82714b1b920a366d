//! Deleting a group with all that it holds: the preview, the start and the end. `emptying` does the work between.

mod emptying;

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::reports::{self, Activity, Report};
use super::{operations, records};
use crate::arm::message::{self, Reply};
use crate::arm::time::Millis;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::model::access::Caller;
use crate::model::catalog::Catalog;
use crate::model::protection::{Confirmed, PROTECTED, locked, refuse};
use crate::model::record::{Kind, Record, Spec};
use crate::model::spec::Group;
use crate::model::summary::DeletionPreview;
use crate::model::tracking::{Origin, Verb};
use crate::proxy::{Call, Core, guard};
use crate::store::{Batch, Job, JobData, KeyRange};

const MAX_PREVIEWED: usize = 10_000;
const PAGE: usize = 1000;

/// A running deletion. Named by the group's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    report: Report,
    caller: Arc<Caller>,
    origin: Arc<Origin>,
    confirmed: Confirmed,
    deadline: Millis,
}

impl JobData for Deletion {
    const LANE: &'static str = "deletion";
}

/// More IDs than a URL can hold may be confirmed in the body.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Body {
    allow_removal: Vec<ResourceId>,
}

pub async fn delete(core: &Arc<Core>, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let (cascade, dry_run) = (call.query().flag("cascade")? == Some(true), call.query().flag("dryRun")? == Some(true));
    if !cascade && !dry_run {
        return records::delete(core, call, Kind::Group, id).await;
    }
    core.store.refresh().await?;
    let group = records::admit(call, &core.store.catalog(), Kind::Group, id, Verb::Delete)?;
    let Some(group) = group else {
        return if dry_run { Err(ApiError::not_found(id)) } else { Ok(message::empty(StatusCode::NO_CONTENT)) };
    };
    if let Some(running) = group.properties::<Group>().and_then(|group| group.deletion.as_ref()).filter(|_| !dry_run) {
        return Ok(reports::accepted(call, id, running));
    }
    let body = if call.body.is_empty() {
        Body::default()
    } else {
        message::parse::<Option<_>>(&call.body)?.unwrap_or_default()
    };
    let confirmed = Confirmed::from_query(call.query()).with(&body.allow_removal);

    let preview = preview(core, call, id, &confirmed).await?;
    match preview.blockers.iter().find(|blocker| blocker.code != PROTECTED) {
        _ if dry_run => return Ok(message::ok(&preview)),
        Some(other) => {
            let status = if other.code == "AuthorizationFailed" { StatusCode::FORBIDDEN } else { StatusCode::CONFLICT };
            return Err(ApiError { status, detail: other.clone().into() });
        }
        None => refuse(preview.blockers)?,
    }

    let mut transaction = core.store.begin().await?;
    let operation = start(core, call, id, confirmed, &mut transaction.batch)?;
    transaction.commit().await?;
    Ok(operation
        .map_or_else(|| message::empty(StatusCode::NO_CONTENT), |operation| reports::accepted(call, id, &operation)))
}

async fn preview(
    core: &Core,
    call: &Call,
    id: &ResourceId,
    confirmed: &Confirmed,
) -> Result<DeletionPreview, ApiError> {
    let mut preview = DeletionPreview::default();
    let (mut undeclared, mut forbidden, mut range) = (BTreeSet::new(), false, KeyRange::below(id.key()));
    while let page @ [_, ..] = &core.store.reader().await?.items(&mut range, PAGE).await?[..] {
        let catalog = core.store.catalog();
        for item in page {
            preview.count += 1;
            // Its blockers and its failure would name the resource, so it takes the right to read too.
            if !["read", "delete"].iter().all(|verb| call.caller.may(&catalog, &item.id, verb)) {
                forbidden = true;
                continue;
            }
            if catalog.declared(&item.id).is_none_or(|declared| declared.stateful.is_none()) {
                undeclared.insert(item.resource_type.split('/').take(2).collect::<Vec<_>>().join("/"));
            }
            preview.resources.extend((preview.count <= MAX_PREVIEWED).then(|| item.id.clone()));
        }
    }
    preview.undeclared_types.extend(undeclared);
    if forbidden {
        preview.blockers.push(*call.caller.refusal("reading and deleting every resource", id).detail);
    } else {
        preview.blockers.extend(
            core.store.catalog().locks_against(id, Verb::Delete).into_iter().map(|(record, lock)| locked(record, lock)),
        );
        preview.blockers.extend(guard::retained_below(core, id, confirmed, &call.origin, true).await?);
    }
    Ok(preview)
}

/// Marks the group, which stops creates from this commit on. Returns the operation's name.
fn start(
    core: &Core,
    call: &Call,
    id: &ResourceId,
    confirmed: Confirmed,
    batch: &mut Batch,
) -> Result<Option<String>, ApiError> {
    let catalog = core.store.catalog();
    let Some(group) = records::admit(call, &catalog, Kind::Group, id, Verb::Delete)? else { return Ok(None) };
    if let Spec::Group(Group { deletion: running @ Some(_) }) = &group.spec {
        return Ok(running.clone());
    }
    catalog.check_locks(id, Verb::Delete)?;
    let report = Report::begin(Activity::GroupDeletion, &group.id, (&call.caller.name, call.caller.identity()), batch);
    let (operation, deadline) = (Some(report.status.name.clone()), batch.at.now + core.group_deletion_timeout);
    batch.put_record(Record { spec: Spec::Group(Group { deletion: operation.clone() }), ..(*group).clone() });
    let deletion = Deletion { report, caller: call.caller.clone(), origin: call.origin.clone(), confirmed, deadline };
    batch.put_job(id.key(), &Job::new(batch.at.now, deletion));
    Ok(operation)
}

/// Ends a deletion, unless it has ended already: the group goes or, after an error, is usable again.
fn end(mut report: Report, error: Option<ErrorDetail>, batch: &mut Batch, catalog: &Catalog) -> bool {
    let is_running = |group: &&Arc<Record>| {
        group.properties::<Group>().is_some_and(|group| group.deletion.as_ref() == Some(&report.status.name))
    };
    let Some(group) = catalog.record(Kind::Group, report.subject.key()).filter(is_running) else { return false };
    match error {
        None => records::remove(batch, catalog, Kind::Group, &group.id),
        Some(_) => drop(batch.put_record(Record { spec: Spec::Group(Group::default()), ..(**group).clone() })),
    }
    batch.remove_job::<Deletion>(group.id.key());
    report.end(error, batch);
    true
}

/// Stops a deletion. DELETEs that providers have accepted still run to their end.
pub async fn cancel(core: &Core, call: &Call, plane: &ResourceId, operation: &str) -> Result<Reply, ApiError> {
    let only_deletions =
        || ApiError::conflict("Conflict", "Only the deletion of a group can be canceled, while it runs.");
    let report = operations::report(core, call, plane, operation).await?;
    if report.activity != Activity::GroupDeletion {
        return Err(only_deletions());
    }
    let mut transaction = core.store.begin().await?;
    call.caller.require(&core.store.catalog(), &report.subject, "delete")?;
    let error = ErrorDetail::new("OperationCanceled", format!("{} canceled the deletion.", call.caller.name));
    if !end(report, Some(error), &mut transaction.batch, &core.store.catalog()) {
        return Err(only_deletions());
    }
    transaction.commit().await?;
    Ok(message::empty(StatusCode::OK))
}
