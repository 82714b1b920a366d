//! What the answer to a poll does to its operation.

use super::entry::Entry;
use super::operation::{LATE_LANDING, Moment, Operation, POLLS_TRUSTED, Phase};
use crate::arm::reply::{Progress, Setback};
use crate::arm::time::Millis;

impl Entry {
    /// Acts on a poll, the monitor's or a client's.
    pub fn polled(&mut self, number: i64, progress: Progress, at: &mut Moment) {
        if !self.find(number).is_some_and(Operation::is_polling) {
            return;
        }
        let Some(mut operation) = self.take(number) else { return };
        let intent = operation.intent.clone();
        let mut failure = None;
        let mut needs_requery = false;
        match progress {
            Progress::Running { moved_to, retry_after } => poll_again(&mut operation, moved_to, retry_after, at),
            Progress::Succeeded => operation.succeed(at),
            Progress::Failed(error) => {
                // A copy stays listed as failed, while a GET finds out what the write left behind.
                let mut copy = Operation { number: at.next(), ..operation.clone() };
                copy.fail(error, at);
                failure = Some(copy);
                operation.enter(Phase::Confirming { succeeded: false }, at);
            }
            Progress::Lost(error) => operation.lose(at.now, error, at),
            Progress::Retry(setback) => needs_requery = note_bad_poll(&mut operation, setback, at),
        }
        self.keep(operation);
        if let Some(failure) = failure {
            self.keep(failure);
        }
        if needs_requery {
            self.refresh(intent.origin, &intent.version, at);
        }
    }
}

/// Notes a good poll of an operation that is still running, and sets the next.
fn poll_again(operation: &mut Operation, moved_to: Option<String>, asked_delay: Option<Millis>, at: &mut Moment) {
    let Phase::Polling { poll, retry_after, failing_since, doubted } = &mut operation.phase else { return };
    if let Some(url) = moved_to {
        poll.url = url;
    }
    let delay = asked_delay.or(*retry_after);
    *retry_after = delay;
    *failing_since = None;
    *doubted = false;
    operation.error = None;
    operation.retry(delay, at);
}

/// Notes a poll that told nothing. Returns whether they have failed for so long that the resource must be read too.
fn note_bad_poll(operation: &mut Operation, setback: Setback, at: &mut Moment) -> bool {
    let Phase::Polling { failing_since, doubted, .. } = &mut operation.phase else { return false };
    if failing_since.is_none() {
        operation.attempts = 0;
    }
    let first_failure = *failing_since.get_or_insert(at.now);
    let failing_for = at.now - first_failure;
    let is_unsure = failing_for >= POLLS_TRUSTED;
    if is_unsure && setback.may_be_outcome {
        *doubted = true;
    }
    if failing_for > LATE_LANDING {
        operation.lose(at.now, setback.error, at);
    } else {
        operation.set_back(&setback, at);
    }
    is_unsure
}
