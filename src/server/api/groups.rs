//! Deleting a group with all that it holds: the start and the end. `emptying` does the work between.

mod absences;
mod coverage;
mod emptying;
mod preview;

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use self::coverage::{Coverage, OUTDATED};
use self::preview::Survey;
use super::{operations, records};
use crate::arm::message::{self, Reply};
use crate::arm::time::Millis;
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::sdk::stateful::PROTECTED;
use crate::server::jobs::reports::{self, Activity, Report};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Group;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::tracking::Origin;
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{Batch, Job, JobState};

const PAGE: usize = 1000;

/// A running deletion. Named by the group's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    report: Report,
    caller: Arc<Caller>,
    origin: Arc<Origin>,
    confirmed: Confirmed,
    deadline: Millis,
    /// All that it may remove, if it follows a preview.
    #[serde(default)]
    coverage: Option<Coverage>,
    /// The keys of the providers that have had rows in the group, which are asked to list it even once those are gone.
    #[serde(default)]
    providers: BTreeSet<String>,
}

impl JobState for Deletion {
    const LANE: &'static str = "deletion";
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Body {
    /// More IDs than a URL can hold may be confirmed here.
    allow_removal: Vec<ResourceId>,
    /// The digest of a preview, outside which nothing may be deleted.
    digest: Option<String>,
}

pub async fn delete(proxy: &Arc<Proxy>, call: &Call, id: &ResourceId, timeout: Millis) -> Result<Reply, ApiError> {
    let (cascade, dry_run) = (call.query().flag("cascade")? == Some(true), call.query().is_dry_run()?);
    let body = if call.body.is_empty() {
        Body::default()
    } else {
        message::parse::<Option<_>>(&call.body)?.unwrap_or_default()
    };
    if !cascade && !dry_run {
        if body.digest.is_some() {
            return Err(ApiError::bad_request("A preview's digest needs cascade=true."));
        }
        return records::delete(proxy, call, Kind::Group, id).await;
    }
    proxy.store.refresh().await?;
    let group = records::admit(call, &proxy.store.catalog(), Kind::Group, id, Verb::Delete)?;
    let Some(group) = group else {
        return if dry_run { Err(ApiError::not_found(id)) } else { Ok(message::empty(StatusCode::NO_CONTENT)) };
    };
    if let Some(running) = group.properties::<Group>().and_then(|group| group.deletion.as_ref()).filter(|_| !dry_run) {
        return Ok(reports::accepted(call, id, running));
    }
    let confirmed = Confirmed::from_query(call.query()).with(&body.allow_removal);

    let mut survey = Survey::of(proxy, call, &group).await?;
    // A deletion that follows no preview asks them once it is running.
    if dry_run || body.digest.is_some() {
        survey.ask_providers().await?;
    }
    let (preview, coverage) = survey.finish(&confirmed).await?;
    let is_outdated = body.digest.as_ref().is_some_and(|digest| *digest != preview.digest);
    let outdated = || {
        ApiError::conflict(
            OUTDATED,
            "The group has changed since the preview, so nothing was deleted. Preview it again.",
        )
        .about(id)
    };
    if dry_run {
        let mut preview = preview;
        preview.blockers.extend(is_outdated.then(|| *outdated().detail));
        return Ok(message::ok(&preview));
    }
    match preview.blockers.iter().find(|blocker| blocker.code != PROTECTED) {
        Some(other) => {
            let status = if other.code == "AuthorizationFailed" { StatusCode::FORBIDDEN } else { StatusCode::CONFLICT };
            return Err(ApiError { status, detail: other.clone().into() });
        }
        None if is_outdated => return Err(outdated()),
        None => refuse(preview.blockers)?,
    }

    let coverage = body.digest.is_some().then_some(coverage);
    let mut transaction = proxy.store.begin().await?;
    let operation = start(proxy, call, id, confirmed, coverage, timeout, &mut transaction.batch)?;
    transaction.commit().await?;
    Ok(operation
        .map_or_else(|| message::empty(StatusCode::NO_CONTENT), |operation| reports::accepted(call, id, &operation)))
}

/// Marks the group, which stops creates from this commit on. Returns the operation's name.
fn start(
    proxy: &Proxy,
    call: &Call,
    id: &ResourceId,
    confirmed: Confirmed,
    coverage: Option<Coverage>,
    timeout: Millis,
    batch: &mut Batch,
) -> Result<Option<String>, ApiError> {
    let catalog = proxy.store.catalog();
    let Some(group) = records::admit(call, &catalog, Kind::Group, id, Verb::Delete)? else { return Ok(None) };
    if let Content::Group(Group { deletion: running @ Some(_) }) = &group.content {
        return Ok(running.clone());
    }
    catalog.check_locks(id, Verb::Delete)?;
    let report = Report::begin(Activity::GroupDeletion, &group.id, (&call.caller.name, call.caller.identity()), batch);
    let (operation, deadline) = (Some(report.status.name.clone()), batch.at.now + timeout);
    batch.put_record(Record { content: Content::Group(Group { deletion: operation.clone() }), ..(*group).clone() });
    let deletion = Deletion {
        report,
        caller: call.caller.clone(),
        origin: call.origin.clone(),
        confirmed,
        deadline,
        coverage,
        providers: BTreeSet::new(),
    };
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
        Some(_) => drop(batch.put_record(Record { content: Content::Group(Group::default()), ..(**group).clone() })),
    }
    batch.remove_job::<Deletion>(group.id.key());
    report.end(error, batch);
    true
}

/// Stops a deletion. DELETEs that providers have accepted still run to their end.
pub async fn cancel(proxy: &Proxy, call: &Call, plane: &ResourceId, operation: &str) -> Result<Reply, ApiError> {
    let only_deletions =
        || ApiError::conflict("Conflict", "Only the deletion of a group can be canceled, while it runs.");
    let report = operations::report(proxy, call, plane, operation).await?;
    if report.activity != Activity::GroupDeletion {
        return Err(only_deletions());
    }
    let mut transaction = proxy.store.begin().await?;
    call.caller.require(&proxy.store.catalog(), &report.subject, "delete")?;
    let error = ErrorDetail::new("OperationCanceled", format!("{} canceled the deletion.", call.caller.name));
    if !end(report, Some(error), &mut transaction.batch, &proxy.store.catalog()) {
        return Err(only_deletions());
    }
    transaction.commit().await?;
    Ok(message::empty(StatusCode::OK))
}
