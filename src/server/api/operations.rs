//! Showing what is open or stuck, and the status of `ucp`'s own operations.

mod outdated;

use std::sync::Arc;

use futures_util::TryStreamExt;
use http::StatusCode;
use http::header::{LOCATION, RETRY_AFTER};

use super::inventory::View;
use crate::arm::message::{self, Reply, set};
use crate::arm::query::bad_skip_token;
use crate::arm::time::{Millis, SECOND, timestamp};
use crate::arm::{ApiError, OpenOperation, Page, ResourceId, header, is_within};
use crate::sdk::registration::RECORD_VERSION;
use crate::server::jobs::reports::{Report, ReportKind};
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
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
        is_outdated: false,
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
        is_outdated: false,
    }
}

/// A report names resources anywhere in its group or, for a sweep, in its plane. A group or subscription does not
/// inherit those of an earlier one of its name.
fn may_read(call: &Call, catalog: &Catalog, report: &Report) -> bool {
    let subject = &report.subject;
    let began_before = |record: &Arc<Record>| report.status.start_time < Some(record.system.created_at);
    let is_later = |kind, key: Option<&str>| key.and_then(|key| catalog.record(kind, key)).is_some_and(began_before);
    let scope = if report.activity == ReportKind::Sweep || is_later(Kind::Subscription, subject.subscription_key()) {
        subject.plane_key()
    } else if is_later(Kind::Group, subject.group_key()) {
        subject.subscription_key().unwrap_or(subject.plane_key())
    } else {
        subject.key()
    };
    call.caller.reads_all_at(catalog, scope)
}

/// `ucp`'s own operations come first, then those on resources, by key.
pub async fn list(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    let view = View::open(store, &call.caller, scope).await?;
    let query = call.query();
    let top = query.top()?;
    let position = query.position()?.unwrap_or("own".into());
    let url = call.url(scope) + "/operations";
    let page = |value, position: Option<String>| {
        let next_link = position.map(|position| query.next_link(&url, &position));
        marked(store, Page::new(value, next_link))
    };
    let now = store.clock.now();
    let skew = store.clock.skew();
    let mut found = Vec::new();

    let mut after_key = None;
    if let Some(after) = position.strip_prefix("own") {
        let mut range = KeyRange::below(scope.plane_key());
        range.pass(&Report::name(scope, after));
        let mut reports = store.expiring::<Report>(range);
        let mut seen = 0;
        while let Some(report) = reports.try_next().await? {
            let position = format!("own{}", report.status.name);
            let is_open_or_failed = matches!(report.status.status.as_str(), "InProgress" | "Failed");
            let is_in_scope = is_within(report.subject.key(), scope.key());
            if is_open_or_failed && is_in_scope && may_read(call, &store.catalog(), &report) {
                found.push(describe_own(report, now - skew));
            }
            seen += 1;
            if found.len() == top || seen == REPORTS_AT_ONCE {
                return page(found, Some(position)).await;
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
                return page(found, Some(pending.id.key().to_owned())).await;
            }
        }
    }
    page(found, None).await
}

async fn marked(store: &Store, mut page: Page<OpenOperation>) -> Result<Reply, ApiError> {
    outdated::mark(store, &mut page.value).await?;
    Ok(message::ok(&page))
}

/// The row and the operations of the resource that `resourceId` names. Its provider is not asked.
pub async fn of_resource(store: &Store, call: &Call, plane: &ResourceId) -> Result<Reply, ApiError> {
    let id = super::repair::named_resource(store, call, plane).await?;
    store.look_up(|catalog| call.caller.require(catalog, &id, "read")).await?;
    let row = store.reader().await?.rows(std::slice::from_ref(&id)).await?.remove(id.key());
    let item = row.map(|row| row.item).filter(|_| !store.catalog().hides(id.key()));
    let pending = store.pending(KeyRange::only(id.key())).try_next().await?;
    let now = store.clock.now();
    let mut operations = Vec::new();
    for operation in pending.iter().flat_map(|pending| &pending.operations) {
        operations.push(describe(&id, operation, now, store.clock.skew()));
    }
    outdated::mark(store, &mut operations).await?;
    Ok(message::ok(&serde_json::json!({"item": item, "operations": operations})))
}

pub async fn report(store: &Store, call: &Call, plane: &ResourceId, operation: &str) -> Result<Report, ApiError> {
    let found = store.value::<Report>(&Report::name(plane, operation)).await?;
    let refusal = || call.caller.refusal("System.Resources/operations/read", plane);
    let reads_above = |report: &Report, catalog: &Catalog| {
        call.caller.reads_all_at(catalog, report.subject.subscription_key().unwrap_or(plane.key()))
    };
    store
        .look_up(|catalog| match found.clone() {
            Some(report) if may_read(call, catalog, &report) && reads_above(&report, catalog) => Ok(report),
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
        set(reply.headers_mut(), name, format!("{root}/{collection}/{operation}?api-version={RECORD_VERSION}"));
    }
    set(reply.headers_mut(), RETRY_AFTER, "1");
    reply
}
