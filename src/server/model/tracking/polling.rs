//! What the answer to a poll does to its operation.

use super::entry::Entry;
use super::operation::{DOUBT, LATE_LANDING, Moment, Operation, POLLS_TRUSTED, Phase};
use crate::arm::reply::Progress;

impl Entry {
    /// Acts on a poll, the monitor's or a client's.
    pub fn polled(&mut self, number: i64, progress: Progress, at: &mut Moment) {
        let Some(Phase::Polling { mut poll, retry_after, failing_since, doubted }) =
            self.find(number).map(|op| op.phase.clone())
        else {
            return;
        };
        let Some(mut operation) = self.take(number) else { return };
        let (mut failure, mut is_unsure) = (None, false);
        match progress {
            Progress::Running { moved_to, retry_after: asked } => {
                poll.url = moved_to.unwrap_or(poll.url);
                let retry_after = asked.or(retry_after);
                (operation.phase, operation.error) =
                    (Phase::Polling { poll, retry_after, failing_since: None, doubted: false }, None);
                operation.retry(retry_after, at);
            }
            Progress::Succeeded => {
                operation.enter(Phase::Confirming { succeeded: true }, at);
                operation.expect(at.now + DOUBT);
            }
            Progress::Failed(error) => {
                let mut listed = Operation { number: at.next(), ..operation.clone() };
                listed.fail(error, at);
                failure = Some(listed);
                operation.enter(Phase::Confirming { succeeded: false }, at);
            }
            Progress::Lost(error) => operation.lose(at.now, error, at),
            Progress::Retry(setback) => {
                if failing_since.is_none() {
                    operation.attempts = 0;
                }
                let since = failing_since.unwrap_or(at.now);
                is_unsure = at.now - since >= POLLS_TRUSTED;
                let doubted = doubted || (is_unsure && setback.may_be_outcome);
                operation.phase = Phase::Polling { poll, retry_after, failing_since: Some(since), doubted };
                if at.now - since > LATE_LANDING {
                    operation.lose(at.now, setback.error, at);
                } else {
                    operation.set_back(&setback, at);
                }
            }
        }
        let intent = operation.intent.clone();
        self.keep(operation);
        failure.into_iter().for_each(|failure| self.keep(failure));
        if is_unsure {
            self.refresh(intent.origin, &intent.version, at);
        }
    }
}
