//! The tracking protocol, as a state machine over one resource.
//!
//! Writes overlap, and the order in which the provider applies them is unknown. Queueing them would
//! deadlock providers that call back, so each look at the resource (a write's reply, or a GET) carries
//! a [`Ticket`] with the ETag from before it began, and is stored only if no other look was stored
//! meanwhile. A look that loses is repeated as a GET. Every look belongs to a durable [`Operation`],
//! so a crash at any point leaves a reason to look again.

mod entry;
mod operation;
#[cfg(test)]
mod simulation;
mod storing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use entry::{Announcement, Entry, Pending, Row, Task, Ticket};
pub use operation::{Intent, Moment, Operation, Origin, Phase};
use operation::{LATE_LANDING, POLLS_TRUSTED};

use crate::arm::reply::{Envelope, Progress, Sighting, Verdict};
use crate::arm::time::{Millis, SECOND};
use crate::arm::{ErrorDetail, ResourceId, Verb};

/// How long a GET may contradict the provider's own report before it is believed.
const DOUBT: Millis = 4 * SECOND;
const DOUBT_INTERVAL: Millis = 250;
pub const ORPHANED: &str = "Orphaned";
/// A waiting client takes over a requery that has run this long, as its owner may be dead.
const REQUERY_PATIENCE: Millis = 2 * SECOND;

impl Entry {
    /// Records a write before it is forwarded.
    pub fn open(&mut self, spelled: &ResourceId, intent: Intent, at: &mut Moment) -> Ticket {
        let verb = intent.verb;
        if verb == Verb::Put
            && !self.pending.operations.iter().any(|op| op.holds() && !matches!(op.phase, Phase::Unknown { .. }))
        {
            self.pending.id = spelled.clone();
        }
        let mut operation = self.begin(intent, Phase::Forwarding, at);
        operation.due = at.lease_end();
        for other in self.pending.operations.iter_mut().filter(|other| other.phase != Phase::Failed) {
            if matches!(
                (verb, other.intent.verb),
                (Verb::Delete, Verb::Put | Verb::Patch) | (Verb::Put | Verb::Patch, Verb::Delete)
            ) {
                (operation.contested, other.contested) = (true, true);
            }
        }
        let ticket =
            Ticket { number: operation.number, etag: self.pending.etag, began: at.now, expires: operation.due };
        self.pending.operations.push(operation);
        ticket
    }

    /// Asks for the row to be checked against the provider. Returns the operation to wait for.
    pub fn refresh(&mut self, origin: Arc<Origin>, version: &str, at: &mut Moment) -> i64 {
        let version = self.row.as_ref().map_or(version, |row| &row.version).to_owned();
        let intent = Intent { verb: Verb::Refresh, version, origin };
        let operation = self.begin(intent, Phase::Confirming { succeeded: false }, at);
        let number = operation.number;
        self.keep(operation);
        number
    }

    /// Acts on the reply to a write. `asked` gives what the request asked for, to list a resource
    /// that the provider has accepted but not shown. Returns the operation that the reply should wait for.
    pub fn answer(
        &mut self,
        ticket: Ticket,
        intent: &Intent,
        verdict: Verdict,
        asked: impl FnOnce() -> Envelope,
        at: &mut Moment,
    ) -> Option<i64> {
        let mut operation = match self.find(ticket.number).map(|op| op.phase.clone()) {
            Some(Phase::Forwarding) => self.take(ticket.number)?,
            // An earlier try of this commit worked, though its acknowledgement was lost.
            Some(Phase::Polling { .. } | Phase::Watching | Phase::Confirming { .. }) => return None,
            // Its owner stalled, and the record was taken over.
            _ => self.begin(intent.clone(), Phase::Forwarding, at),
        };
        let (number, current) = (operation.number, ticket.etag == self.pending.etag);
        if intent.verb == Verb::Delete && !matches!(verdict, Verdict::Rejected { .. }) {
            self.requery_below = Some(intent.origin.clone());
        }
        let seen = match verdict {
            Verdict::Rejected { absent } => {
                // A DELETE has passed the guard. Any other 404 may come from a gateway, and must not end a protection.
                let may_drop_row = intent.verb == Verb::Delete || !self.is_retained();
                let is_hint = absent && self.row.is_some() && may_drop_row;
                return is_hint.then(|| self.refresh(intent.origin.clone(), &intent.version, at));
            }
            Verdict::Unknown(error) => {
                operation.lose(ticket.expires, error, at);
                self.keep(operation);
                return None;
            }
            Verdict::Running { poll, resource, retry_after } => {
                let shown = resource.is_some();
                operation.enter(
                    poll.map_or(Phase::Watching, |poll| Phase::Polling {
                        poll,
                        retry_after,
                        failing_since: None,
                        doubted: false,
                    }),
                    at,
                );
                if operation.phase == Phase::Watching {
                    // A create that was only accepted answers 404 for as long as it runs.
                    operation.expect(at.now + if shown { DOUBT } else { LATE_LANDING });
                }
                operation.retry(retry_after, at);
                self.pending.operations.push(operation);
                if !current {
                    return Some(self.refresh(intent.origin.clone(), &intent.version, at));
                }
                self.list_as_running(resource, asked, intent, at);
                return None;
            }
            Verdict::Stored(resource) => Some(Some(resource)),
            Verdict::Deleted => Some(None),
            Verdict::Done => None,
        };
        operation.enter(Phase::Confirming { succeeded: true }, at);
        operation.expect(at.now + DOUBT);
        match seen.filter(|_| current) {
            Some(seen) => {
                operation.since = 0;
                self.pending.operations.push(operation);
                self.overtake(ticket, at);
                self.store(ticket, seen, at);
                None
            }
            None => {
                self.pending.operations.push(operation);
                Some(number)
            }
        }
    }

    /// Takes over what is past due, and leases the calls that are due.
    pub fn claim(&mut self, at: &mut Moment) -> Vec<Task> {
        let mut tasks = Vec::new();
        for mut operation in std::mem::take(&mut self.pending.operations) {
            match &operation.phase {
                _ if operation.due > at.now => {}
                Phase::Failed => continue,
                Phase::Forwarding => {
                    let error = ErrorDetail::new("ReplyLost", "The server that sent the request saved no reply.");
                    operation.lose(operation.due, error, at);
                }
                Phase::Polling { poll, .. } => {
                    let origin = operation.intent.origin.clone();
                    tasks.push(Task::Poll { operation: operation.number, poll: poll.clone(), origin });
                    operation.due = at.lease_end();
                }
                _ => {}
            }
            self.keep(operation);
        }
        if self.pending.requery.is_none_or(|lease| lease.expires <= at.now) {
            tasks.extend(self.start_requery(at));
        }
        tasks
    }

    /// Whether a reply should go on waiting for this operation.
    pub fn is_awaited(&self, operation: i64) -> bool {
        self.find(operation).is_some_and(|op| matches!(op.phase, Phase::Confirming { .. }) && op.attempts == 0)
    }

    /// Leases the GET that a reply waits for, unless one is under way.
    pub fn hurry(&mut self, at: &mut Moment) -> Option<Task> {
        self.pending
            .requery
            .is_none_or(|lease| lease.began + REQUERY_PATIENCE <= at.now)
            .then(|| self.start_requery(at))?
    }

    /// Makes every poll due, since a client has seen the resource at rest. Returns whether the row says otherwise.
    pub fn hasten(&mut self, at: &Moment) -> bool {
        if !self.is_listed_as_running() {
            return false;
        }
        for operation in &mut self.pending.operations {
            if matches!(operation.phase, Phase::Polling { .. } | Phase::Watching) {
                operation.due = at.now;
            }
        }
        true
    }

    /// Hands back a lease without having used it.
    pub fn release(&mut self, task: &Task, at: &Moment) {
        match task {
            Task::Poll { operation, .. } => {
                let polling =
                    |op: &&mut Operation| op.number == *operation && matches!(op.phase, Phase::Polling { .. });
                self.pending.operations.iter_mut().filter(polling).for_each(|op| op.due = at.now);
            }
            Task::Requery { ticket, .. } => drop(self.pending.requery.take_if(|lease| lease == ticket)),
        }
    }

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

    /// Acts on the answer to a GET.
    pub fn requeried(&mut self, ticket: Ticket, sighting: Sighting, at: &mut Moment) {
        self.pending.requery.take_if(|lease| *lease == ticket);
        if !self.pending.operations.iter().any(|op| covers(ticket, op)) {
            return;
        }
        let sighting = match sighting {
            Ok(None) if self.is_retained() && !self.expects_absence(ticket) => {
                let message =
                    "The provider answers 404, and nothing deleted this stateful resource. Check its address.";
                Err(ErrorDetail::new("UnexplainedAbsence", message).into())
            }
            other => other,
        };
        match sighting {
            Err(setback) => {
                for mut operation in std::mem::take(&mut self.pending.operations) {
                    if covers(ticket, &operation) {
                        operation.set_back(&setback, at);
                    }
                    self.keep(operation);
                }
            }
            // The operations are still due, so the next claim repeats the GET.
            Ok(_) if ticket.etag != self.pending.etag => {}
            Ok(seen) if self.doubts(ticket, &seen, at.now) => {
                for operation in self.pending.operations.iter_mut().filter(|op| covers(ticket, op)) {
                    operation.due = at.now + DOUBT_INTERVAL.max((at.now - operation.started) / 4).min(2 * SECOND);
                }
            }
            Ok(seen) => {
                self.overtake(ticket, at);
                let running = |verb: Option<Verb>| {
                    self.pending
                        .operations
                        .iter()
                        .any(|op| op.is_running() && verb.is_none_or(|verb| verb == op.intent.verb))
                };
                match seen {
                    None if running(None) => self.advance(ticket, at),
                    Some(resource) if running(Some(Verb::Delete)) => {
                        self.store(ticket, Some(Envelope { state: Some("Deleting".into()), ..resource }), at);
                    }
                    seen => self.store(ticket, seen, at),
                }
            }
        }
    }

    /// Drops the row and its operations, whatever the provider has.
    pub fn forget(&mut self, origin: &Arc<Origin>, at: &mut Moment) {
        self.remove(origin, at);
        // A write in flight keeps its record, and will find the ETag changed.
        self.pending.operations.retain(|op| op.phase == Phase::Forwarding);
        (self.pending.etag, self.pending.requery) = (at.next(), None);
    }

    fn find(&self, number: i64) -> Option<&Operation> {
        self.pending.operations.iter().find(|op| op.number == number)
    }

    fn take(&mut self, number: i64) -> Option<Operation> {
        let index = self.pending.operations.iter().position(|op| op.number == number)?;
        Some(self.pending.operations.remove(index))
    }

    fn begin(&mut self, intent: Intent, phase: Phase, at: &mut Moment) -> Operation {
        let number = at.next();
        if self.pending.operations.is_empty() {
            (self.pending.etag, self.pending.requery) = (number, None);
        }
        Operation::new(number, intent, phase, at)
    }

    /// Adds an operation, merged with another if both are stuck, so that retries pile nothing up.
    fn keep(&mut self, operation: Operation) {
        let mergeable = matches!(operation.phase, Phase::Unknown { .. } | Phase::Confirming { .. } | Phase::Failed);
        if !(mergeable && self.pending.operations.iter_mut().any(|earlier| earlier.absorb(&operation))) {
            self.pending.operations.push(operation);
        }
    }

    fn start_requery(&mut self, at: &mut Moment) -> Option<Task> {
        let intent = self.pending.operations.iter().rfind(|op| op.wants_requery() && op.due <= at.now)?.intent.clone();
        let ticket = Ticket { number: at.next(), etag: self.pending.etag, began: at.now, expires: at.lease_end() };
        self.pending.requery = Some(ticket);
        Some(Task::Requery { ticket, intent })
    }

    /// An operation that began before a write which has succeeded is most likely over, so it is polled at once.
    fn overtake(&mut self, ticket: Ticket, at: &Moment) {
        let succeeded = self
            .pending
            .operations
            .iter()
            .filter(|op| covers(ticket, op) && op.has_succeeded() && op.intent.verb != Verb::Action);
        let newest = succeeded.map(|op| op.number).max().unwrap_or(0);
        for operation in self.pending.operations.iter_mut().filter(|op| op.number < newest) {
            if let Phase::Polling { doubted: doubted @ false, .. } = &mut operation.phase {
                (*doubted, operation.due) = (true, at.now);
            }
        }
    }

    /// Whether more than a 404 says that the resource may be gone: a DELETE, the provider's own report on a write,
    /// or someone who has looked into it and asked.
    fn expects_absence(&self, ticket: Ticket) -> bool {
        self.pending.operations.iter().any(|op| {
            let is_deleting = op.intent.verb == Verb::Delete && op.phase != Phase::Failed;
            is_deleting || (covers(ticket, op) && matches!(op.phase, Phase::Confirming { .. }))
        })
    }

    /// Whether a GET contradicts what the provider has just reported, with no other write to explain it.
    fn doubts(&self, ticket: Ticket, seen: &Option<Envelope>, now: Millis) -> bool {
        let settled = seen.as_ref().is_none_or(|resource| !resource.is_running());
        let expectations = self.pending.operations.iter().filter(|op| covers(ticket, op) && !op.contested);
        settled && expectations.filter_map(|op| op.expected).any(|e| e.exists != seen.is_some() && now < e.until)
    }
}

/// Whether a look began after the operation had last changed, and so speaks for it.
fn covers(ticket: Ticket, operation: &Operation) -> bool {
    operation.wants_requery() && operation.since < ticket.number
}
