//! Previewing, starting and canceling the deletion of a group.

mod preview;

use std::collections::BTreeSet;

use http::StatusCode;
use serde::Deserialize;

use self::preview::Survey;
use super::{operations, records};
use crate::arm::message::{self, Reply};
use crate::arm::time::Millis;
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::sdk::stateful::PROTECTED;
use crate::server::jobs::deletion::coverage::{Coverage, OUTDATED};
use crate::server::jobs::deletion::{self, Deletion};
use crate::server::jobs::reports::{Report, ReportKind};
use crate::server::model::properties::Group;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{Batch, Job, Store};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Body {
    /// More IDs than a URL can hold may be confirmed here.
    allow_removal: Vec<ResourceId>,
    /// The digest of a preview, outside which nothing may be deleted.
    digest: Option<String>,
}

pub async fn delete(proxy: &Proxy, call: &Call, id: &ResourceId, timeout: Millis) -> Result<Reply, ApiError> {
    let cascade = call.query().flag("cascade")? == Some(true);
    let dry_run = call.query().is_dry_run()?;
    let body = if call.body.is_empty() {
        Body::default()
    } else {
        message::parse::<Option<_>>(&call.body)?.unwrap_or_default()
    };
    if !cascade && !dry_run {
        if body.digest.is_some() {
            return Err(ApiError::bad_request("A preview's digest needs cascade=true."));
        }
        return records::delete(&proxy.store, call, Kind::Group, id).await;
    }
    proxy.store.refresh().await?;
    let group = records::admit(call, &proxy.store.catalog(), Kind::Group, id, Verb::Delete)?;
    let Some(group) = group else {
        return if dry_run { Err(ApiError::not_found(id)) } else { Ok(message::empty(StatusCode::NO_CONTENT)) };
    };
    if !dry_run && let Content::Group(Group { deletion: Some(running) }) = &group.content {
        return Ok(operations::accepted(call, id, running));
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
        if is_outdated {
            preview.blockers.push(*outdated().detail);
        }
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
    let operation = start(&proxy.store, call, id, confirmed, coverage, timeout, &mut transaction.batch)?;
    transaction.commit().await?;
    match operation {
        Some(operation) => Ok(operations::accepted(call, id, &operation)),
        None => Ok(message::empty(StatusCode::NO_CONTENT)),
    }
}

/// Marks the group, which stops creates from this commit on. Returns the operation's name.
fn start(
    store: &Store,
    call: &Call,
    id: &ResourceId,
    confirmed: Confirmed,
    coverage: Option<Coverage>,
    timeout: Millis,
    batch: &mut Batch,
) -> Result<Option<String>, ApiError> {
    let catalog = store.catalog();
    let Some(group) = records::admit(call, &catalog, Kind::Group, id, Verb::Delete)? else { return Ok(None) };
    if let Content::Group(Group { deletion: running @ Some(_) }) = &group.content {
        return Ok(running.clone());
    }
    catalog.check_locks(id, Verb::Delete)?;
    let report =
        Report::begin(ReportKind::GroupDeletion, &group.id, (&call.caller.name, call.caller.identity()), batch);
    let operation = Some(report.status.name.clone());
    let deadline = batch.at.now + timeout;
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

/// Stops a deletion. DELETEs that providers have accepted still run to their end.
pub async fn cancel(store: &Store, call: &Call, plane: &ResourceId, operation: &str) -> Result<Reply, ApiError> {
    let only_deletions =
        || ApiError::conflict("Conflict", "Only the deletion of a group can be canceled, while it runs.");
    let report = operations::report(store, call, plane, operation).await?;
    if report.activity != ReportKind::GroupDeletion {
        return Err(only_deletions());
    }
    let mut transaction = store.begin().await?;
    call.caller.require(&store.catalog(), &report.subject, "delete")?;
    let error = ErrorDetail::new("OperationCanceled", format!("{} canceled the deletion.", call.caller.name));
    if !deletion::end(report, Some(error), &mut transaction.batch, &store.catalog()) {
        return Err(only_deletions());
    }
    transaction.commit().await?;
    Ok(message::empty(StatusCode::OK))
}
