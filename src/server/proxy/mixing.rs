//! Keeping apart the writes whose mixture could break a policy.

use std::time::Duration;

use tokio::time::Instant;

use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::server::model::policies::Policies;
use crate::server::model::tracking::{Entry, Operation, Phase};

const OVERLAP: &str = "AnotherOperationInProgress";
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) fn overlap(id: &ResourceId) -> ApiError {
    let message = format!(
        "Another write to {id} may still be running, so a policy cannot tell what this would leave. Retry later."
    );
    ApiError::conflict(OVERLAP, message).about(id)
}

/// Keeps a PATCH apart from other writes, where a rule could be broken by their mixture.
pub(super) fn require_own_turn(policies: &Policies, entry: &Entry, verb: Verb) -> Result<(), ApiError> {
    let mut forwarding = entry.pending.forwarding();
    let would_mix = forwarding.any(|other| matches!((verb, other), (Verb::Patch, Verb::Put) | (_, Verb::Patch)));
    let is_tied_to_etag = entry.row.as_ref().is_some_and(|row| row.provider_etag.is_some());
    let may_be_overtaken = !is_tied_to_etag && entry.pending.operations.iter().any(is_unanswered_patch);
    if (would_mix || may_be_overtaken) && policies.span_writes() { Err(overlap(entry.id())) } else { Ok(()) }
}

/// A provider that has answered with an error of its own is taken to be done.
fn is_unanswered_patch(operation: &Operation) -> bool {
    let is_silence = |error: &ErrorDetail| matches!(&*error.code, "GatewayTimeout" | "BadGateway" | "ReplyLost");
    let may_still_land = matches!(operation.phase, Phase::Unknown { .. });
    operation.intent.verb == Verb::Patch && may_still_land && operation.error.as_ref().is_some_and(is_silence)
}

/// Waits a little if the write was refused only for overlapping another, and otherwise gives the refusal back.
/// The wait has an end, since the other write may be waiting for this one.
pub(super) async fn wait_for_turn(refusal: ApiError, since: Instant) -> Result<(), ApiError> {
    let waited = since.elapsed();
    if refusal.detail.code != OVERLAP || waited >= LONGEST_WAIT {
        return Err(refusal);
    }
    tokio::time::sleep(Duration::from_millis(5) + waited.mul_f32(fastrand::f32() / 4.0)).await;
    Ok(())
}
