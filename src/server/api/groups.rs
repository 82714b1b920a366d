//! Previewing, starting and canceling the deletion of a group.

mod preview;

use std::collections::BTreeSet;
use std::sync::Arc;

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
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Group;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::proxy::{Call, Proxy};
use crate::server::shares::Party;
use crate::server::store::{Batch, Job, Needs, Store};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Body {
    /// More IDs than a URL can hold may be confirmed here.
    allow_removal: Vec<ResourceId>,
    /// The digest of a preview, outside which nothing may be deleted.
    digest: Option<String>,
}

pub async fn delete(proxy: &Proxy, call: &Call, id: &ResourceId, timeout: Millis) -> Result<Reply, ApiError> {
    // Azure's clients know no other way to delete a group with its resources.
    let cascade = call.query().flag("cascade")?.unwrap_or(id.subscription_key().is_some());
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
    let group = admit(call, &proxy.store.catalog(), id)?;
    let Some(group) = group else {
        return if dry_run { Err(ApiError::not_found(id)) } else { Ok(message::empty(StatusCode::NO_CONTENT)) };
    };
    if !dry_run && let Content::Group(Group { deletion: Some(running), .. }) = &group.content {
        return Ok(operations::accepted(call, id, running));
    }
    let confirmed = Confirmed::from_query(call.query()).with(&body.allow_removal).within(id);

    // A survey reads the whole group, and holds its IDs.
    let turn = proxy.upstream.shares.reads.turn(Party::served()).await?;
    let mut survey = Survey::of(proxy, call, &group).await?;
    // A deletion that follows no preview asks them once it is running.
    if dry_run || body.digest.is_some() {
        survey.ask_providers().await?;
    }
    let (preview, coverage) = survey.finish(&confirmed).await?;
    drop(turn);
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
    let needs = Needs::records(id).on_behalf_of(call.caller.identity());
    let own_call = call.clone();
    let own_id = id.clone();
    let begin = move |batch: &mut Batch, catalog: &Catalog| {
        start(catalog, &own_call, &own_id, confirmed.clone(), coverage.clone(), timeout, batch)
    };
    let operation = proxy.store.change(needs, begin).await??;
    match operation {
        Some(operation) => Ok(operations::accepted(call, id, &operation)),
        None => Ok(message::empty(StatusCode::NO_CONTENT)),
    }
}

/// The group, if there is one and the caller may delete it.
fn admit(call: &Call, catalog: &Catalog, id: &ResourceId) -> Result<Option<Arc<Record>>, ApiError> {
    let group = catalog.record(Kind::Group, id.key()).cloned();
    records::admit(call, catalog, id, group.as_deref(), Verb::Delete)?;
    Ok(group)
}

/// Marks the group, which stops creates from this commit on. Returns the operation's name.
fn start(
    catalog: &Catalog,
    call: &Call,
    id: &ResourceId,
    confirmed: Confirmed,
    coverage: Option<Coverage>,
    timeout: Millis,
    batch: &mut Batch,
) -> Result<Option<String>, ApiError> {
    let Some(group) = admit(call, catalog, id)? else { return Ok(None) };
    if let Content::Group(Group { deletion: running @ Some(_), .. }) = &group.content {
        return Ok(running.clone());
    }
    catalog.check_locks(id, Verb::Delete)?;
    let report =
        Report::begin(ReportKind::GroupDeletion, &group.id, (&call.caller.name, call.caller.identity()), batch);
    let operation = Some(report.status.name.clone());
    let deadline = batch.at.now + timeout;
    batch.put_record(catalog, &call.origin, group.with_deletion(operation.clone()));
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
    let needs = Needs::records(&report.subject).job::<Deletion>(report.subject.key());
    let caller = call.caller.clone();
    let origin = call.origin.clone();
    let cancel = move |batch: &mut Batch, catalog: &Catalog| {
        caller.require(catalog, &report.subject, "delete")?;
        let error = ErrorDetail::new("OperationCanceled", format!("{} canceled the deletion.", caller.name));
        Ok::<_, ApiError>(deletion::end(report.clone(), Some(error), &origin, batch, catalog))
    };
    if !store.change(needs, cancel).await?? {
        return Err(only_deletions());
    }
    Ok(message::empty(StatusCode::OK))
}
