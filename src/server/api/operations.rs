//! Showing what is open or stuck, and the status of `ucp`'s own operations.

use futures_util::TryStreamExt;
use http::StatusCode;
use http::header::{LOCATION, RETRY_AFTER};

use super::inventory::View;
use crate::arm::message::{self, Reply, set};
use crate::arm::query::bad_skip_token;
use crate::arm::time::{Millis, SECOND, timestamp};
use crate::arm::{ApiError, OpenOperation, Page, ResourceId, header};
use crate::server::jobs::reports::{Report, ReportKind};
use crate::server::model::catalog::Catalog;
use crate::server::model::tracking::{Operation, Phase};
use crate::server::proxy::Call;
use crate::server::store::{KeyRange, Store};

const REPORTS_AT_ONCE: usize = 2000;

fn describe(id: &ResourceId, operation: &Operation, now: Millis, skew: Millis) -> OpenOperation {
    let status = match operation.phase {
        Phase::Forwarding => "Forwarding",
        Phase::Polling { .. } | Phase::Watching => "Running",
        Phase::Confirming { .. } => "Confirming",
        Phase::Unknown { .. } => "Unknown",
        Phase::Failed => "Failed",
    };
    OpenOperation {
        name: operation.number.to_string(),
        resource_id: id.clone(),
        kind: format!("{:?}", operation.intent.verb),
        status: status.into(),
        principal: operation.intent.origin.principal.clone(),
        start_time: timestamp(operation.started - skew),
        age_seconds: (now - operation.started) / SECOND,
        attempts: operation.attempts,
        next_attempt_time: (operation.phase != Phase::Failed).then(|| timestamp(operation.due - skew)),
        last_error: operation.error.clone(),
    }
}

fn describe_own(Report { activity, subject, principal, status, .. }: Report, now: Millis) -> OpenOperation {
    let start_time = status.start_time.unwrap_or_default();
    OpenOperation {
        name: status.name,
        resource_id: subject,
        kind: format!("{activity:?}"),
        status: if status.end_time.is_some() { "Failed" } else { "Running" }.into(),
        principal,
        start_time,
        age_seconds: (now - start_time.as_millisecond()) / SECOND,
        attempts: 1,
        next_attempt_time: None,
        last_error: status.error,
    }
}

/// A report names resources anywhere in its group or, for a sweep, in its plane.
fn may_read(call: &Call, catalog: &Catalog, report: &Report) -> bool {
    let reach = if report.activity == ReportKind::Sweep { &report.subject.plane() } else { &report.subject };
    call.caller.reads_all(catalog, reach)
}

/// `ucp`'s own operations come first, then those on resources, by key.
pub async fn list(store: &Store, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let admit = |catalog: &Catalog| {
        let view = View::new(catalog, &call.caller, plane)?;
        catalog.require_scope(plane)?;
        Ok(view)
    };
    let view = store.look_up(admit).await?;
    let query = call.query();
    let top = query.top()?;
    let position = query.position()?.unwrap_or("own".into());
    let url = call.url(plane) + "/operations";
    let page = |value, position: Option<String>| {
        let next_link = position.map(|position| query.next_link(&url, &position));
        Ok(message::ok(&Page::new(value, next_link)))
    };
    let now = store.clock.now();
    let skew = store.clock.skew();
    let mut found = Vec::new();

    let mut after_key = None;
    if let Some(after) = position.strip_prefix("own") {
        let mut range = KeyRange::below(plane.key());
        range.pass(&Report::name(plane, after));
        let mut reports = store.expiring::<Report>(range);
        let mut seen = 0;
        while let Some(report) = reports.try_next().await? {
            let position = format!("own{}", report.status.name);
            let is_open_or_failed = matches!(report.status.status.as_str(), "InProgress" | "Failed");
            if is_open_or_failed && may_read(call, &store.catalog(), &report) {
                found.push(describe_own(report, now - skew));
            }
            seen += 1;
            if found.len() == top || seen == REPORTS_AT_ONCE {
                return page(found, Some(position));
            }
        }
    } else if position.starts_with('/') {
        after_key = Some(position.as_str());
    } else {
        return Err(bad_skip_token());
    }

    for range in view.ranges(after_key) {
        let mut resources = store.pending(range);
        while let Some(pending) = resources.try_next().await? {
            if !view.may_read(&store.catalog(), pending.id.key()) {
                continue;
            }
            found.extend(pending.operations.iter().map(|operation| describe(&pending.id, operation, now, skew)));
            if found.len() >= top {
                return page(found, Some(pending.id.key().to_owned()));
            }
        }
    }
    page(found, None)
}

pub async fn report(store: &Store, call: &Call, plane: &ResourceId, operation: &str) -> Result<Report, ApiError> {
    let found = store.value::<Report>(&Report::name(plane, operation)).await?;
    let refusal = || call.caller.refusal("System.Resources/operations/read", plane);
    store
        .look_up(|catalog| match found.clone() {
            Some(report) if call.caller.reads_all(catalog, plane) => Ok(report),
            // Its roles may have gone with the group, so it sees how its operation ended, but not what else is there.
            Some(mut report) if call.caller.identity() == report.identity => {
                if !may_read(call, catalog, &report) {
                    report.status.properties = None;
                    if let Some(error) = &mut report.status.error {
                        error.details.clear();
                    }
                }
                Ok(report)
            }
            None if call.caller.reads_all(catalog, plane) => {
                Err(ApiError::not_found(format!("The operation '{operation}'")))
            }
            _ => Err(refusal()),
        })
        .await
}

/// The target of `Azure-AsyncOperation`.
pub async fn status(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let status = report(store, call, &id.plane(), id.name()).await?.status;
    let mut reply = message::ok(&status);
    if status.end_time.is_none() {
        set(reply.headers_mut(), RETRY_AFTER, "1");
    }
    Ok(reply)
}

/// The target of `Location`.
pub async fn result(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let status = report(store, call, &id.plane(), id.name()).await?.status;
    match status.error {
        Some(error) => Err(ApiError { status: StatusCode::CONFLICT, detail: error.into() }),
        None if status.end_time.is_some() => Ok(message::empty(StatusCode::NO_CONTENT)),
        None => Ok(accepted(call, id, &status.name)),
    }
}

/// The 202 that sends a client to an operation's status.
pub fn accepted(call: &Call, subject: &ResourceId, operation: &str) -> Reply {
    let mut reply = message::empty(StatusCode::ACCEPTED);
    let root = call.url(&subject.plane()) + "/providers/System.Resources/locations/global";
    for (name, collection) in [(header::ASYNC_OPERATION, "operationStatuses"), (LOCATION, "operationResults")] {
        set(reply.headers_mut(), name, format!("{root}/{collection}/{operation}?api-version=2023-10-01-preview"));
    }
    set(reply.headers_mut(), RETRY_AFTER, "1");
    reply
}
