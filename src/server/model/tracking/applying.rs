//! A write to the built-in provider. Its object is in the same commit, so all steps of the protocol happen at once.

use super::entry::{Entry, Task};
use super::operation::{Intent, Moment, Operation};
use crate::arm::reply::{Envelope, Progress, Verdict};
use crate::arm::{ErrorDetail, ResourceId, Verb};

/// A resource as a write leaves it.
#[derive(Clone)]
pub struct Outcome {
    pub verdict: Verdict,
    pub resource: Option<Envelope>,
    /// Why its state is `Failed`.
    pub error: Option<ErrorDetail>,
}

impl Outcome {
    /// What a poll of an earlier write would now find. Nothing if that still runs.
    fn progress_of(&self, verb: Verb) -> Option<Progress> {
        let canceled = |why| Progress::Failed(ErrorDetail::new("OperationCanceled", why));
        Some(match (&self.resource, &self.error, verb) {
            (Some(resource), ..) if resource.is_running() => return None,
            (None, _, Verb::Delete) => Progress::Succeeded,
            (None, ..) => canceled("The resource was deleted meanwhile."),
            (_, Some(error), _) => Progress::Failed(error.clone()),
            (_, None, Verb::Delete) => canceled("The resource was written again meanwhile."),
            _ => Progress::Succeeded,
        })
    }
}

impl Entry {
    /// Returns the number of the write's operation.
    pub fn apply(&mut self, spelled: &ResourceId, intent: &Intent, outcome: &Outcome, at: &mut Moment) -> i64 {
        let polled = self.pending.operations.iter().filter(|op| op.is_polling());
        let ended = |op: &Operation| Some((op.number, outcome.progress_of(op.intent.verb)?));
        for (number, progress) in polled.filter_map(ended).collect::<Vec<_>>() {
            self.polled(number, progress, at);
        }
        // The object is the truth, so nothing that was reported earlier can put it in doubt.
        for operation in &mut self.pending.operations {
            operation.expected = None;
        }
        let ticket = self.open(spelled, intent.clone(), at);
        let awaited = self.answer(ticket, intent, outcome.verdict.clone(), Envelope::default, at);
        if awaited.is_some()
            && let Some(Task::Requery { ticket, .. }) = self.start_requery(at)
        {
            self.requeried(ticket, Ok(outcome.resource.clone()), at);
        }
        ticket.number
    }
}
