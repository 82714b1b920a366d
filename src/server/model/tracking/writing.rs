//! The two commits of a write: before it is forwarded, and when its reply has come.

use super::entry::{Entry, Ticket};
use super::operation::{DOUBT, Intent, LATE_LANDING, Moment, Operation, Phase};
use crate::arm::reply::{Envelope, Verdict};
use crate::arm::{ErrorDetail, ResourceId, Verb};

const MAX_POLLED: usize = 8;

impl Entry {
    /// Records a write before it is forwarded.
    pub fn open(&mut self, spelled: &ResourceId, intent: Intent, at: &mut Moment) -> Ticket {
        let verb = intent.verb;
        if verb == Verb::Put && !self.pending.operations.iter().any(has_fixed_spelling) {
            self.pending.id = spelled.clone();
        }
        let mut operation = self.begin(intent, Phase::Forwarding, at);
        operation.due = at.lease_end();
        for other in &mut self.pending.operations {
            if other.phase != Phase::Failed && are_opposed(verb, other.intent.verb) {
                operation.contested = true;
                other.contested = true;
            }
        }
        let ticket =
            Ticket { number: operation.number, etag: self.pending.etag, began: at.now, expires: operation.due };
        // Most entries never have a second, and a list would make room for four.
        self.pending.operations.reserve_exact(1);
        self.pending.operations.push(operation);
        self.keep_place_for_patches();
        ticket
    }

    /// Some providers create on PATCH, so a place in the quotas must outlast a DELETE that overtakes one.
    fn keep_place_for_patches(&mut self) {
        let has_place = self.is_counted();
        for patch in self.pending.operations.iter_mut().filter(|op| op.intent.verb == Verb::Patch) {
            patch.keeps_place |= has_place;
        }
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
        let mut operation = match self.find(ticket.number).map(|op| &op.phase) {
            Some(Phase::Forwarding) => self.take(ticket.number)?,
            // An earlier try of this commit worked, though its acknowledgement was lost.
            Some(Phase::Polling { .. } | Phase::Watching | Phase::Confirming { .. }) => return None,
            // Its owner stalled, and the record was taken over.
            _ => self.begin(intent.clone(), Phase::Forwarding, at),
        };
        let is_rejected = matches!(verdict, Verdict::Rejected { .. });
        if intent.verb == Verb::Delete && !is_rejected {
            self.requery_below = Some(intent.origin.clone());
        }
        match verdict {
            Verdict::Rejected { absent: false } => None,
            Verdict::Rejected { absent: true } => self.check_absence(intent, at),
            Verdict::Unknown(error) => {
                operation.lose(ticket.expires, error, at);
                self.keep(operation);
                None
            }
            Verdict::Running { poll, resource, retry_after } => {
                if let Some(poll) = poll {
                    operation.enter(Phase::Polling { poll, retry_after, failing_since: None, doubted: false }, at);
                } else {
                    operation.enter(Phase::Watching, at);
                    // A create that was only accepted answers 404 for as long as it runs.
                    let patience = if resource.is_some() { DOUBT } else { LATE_LANDING };
                    operation.expect(at.now + patience);
                }
                operation.retry(retry_after, at);
                self.make_room_for(&operation, at);
                self.pending.operations.push(operation);
                if !self.is_current(ticket) {
                    return Some(self.refresh(intent.origin.clone(), &intent.version, at));
                }
                self.list_as_running(resource, asked, intent, at);
                None
            }
            Verdict::Stored(resource) if self.is_current(ticket) => {
                self.store_reply(ticket, operation, Some(resource), at);
                None
            }
            Verdict::Deleted if self.is_current(ticket) => {
                self.store_reply(ticket, operation, None, at);
                None
            }
            // The reply has lost to another look, or shows nothing, so a GET must settle it.
            Verdict::Stored(_) | Verdict::Deleted | Verdict::Done => {
                let number = operation.number;
                operation.succeed(at);
                self.pending.operations.push(operation);
                Some(number)
            }
        }
    }

    /// Keeps running operations from piling up. A newer watch does all that an older one would, and the oldest of
    /// too many polled ones is followed through the resource instead.
    fn make_room_for(&mut self, running: &Operation, at: &mut Moment) {
        if running.phase == Phase::Watching {
            self.pending.operations.retain(|op| op.phase != Phase::Watching || op.intent.verb != running.intent.verb);
            return;
        }
        let polled: Vec<_> = self.pending.operations.iter().filter(|op| op.is_polling()).map(|op| op.number).collect();
        let oldest = polled.iter().min().filter(|_| polled.len() >= MAX_POLLED);
        if let Some(mut oldest) = oldest.and_then(|number| self.take(*number)) {
            let error = ErrorDetail::new("Overtaken", "Too many later writes are running to go on polling this one.");
            oldest.lose(at.now, error, at);
            self.keep(oldest);
        }
    }

    /// Asks for a GET if a write's 404 hints that the row is stale. Returns the operation to wait for.
    fn check_absence(&mut self, intent: &Intent, at: &mut Moment) -> Option<i64> {
        // A DELETE has passed the guard. Any other 404 may come from a gateway, and must not end a protection.
        let may_drop_row = intent.verb == Verb::Delete || !self.is_retained();
        if self.row.is_none() || !may_drop_row {
            return None;
        }
        Some(self.refresh(intent.origin.clone(), &intent.version, at))
    }

    /// Stores what the reply to a write shows, given that its ticket is current.
    fn store_reply(&mut self, ticket: Ticket, mut operation: Operation, seen: Option<Envelope>, at: &mut Moment) {
        operation.succeed(at);
        // The reply speaks for its own operation, though its ticket is older than the phase.
        operation.since = 0;
        self.pending.operations.push(operation);
        self.overtake(ticket, at);
        self.store(ticket, seen, at);
    }
}

/// Whether it is a PUT that may be creating the resource, so that the provider will keep its spelling.
fn has_fixed_spelling(operation: &Operation) -> bool {
    let is_lost = matches!(operation.phase, Phase::Unknown { .. });
    operation.intent.verb == Verb::Put && operation.holds() && !is_lost
}

/// Whether one verb makes the resource exist, and the other removes it.
fn are_opposed(one: Verb, other: Verb) -> bool {
    matches!((one, other), (Verb::Delete, Verb::Put | Verb::Patch) | (Verb::Put | Verb::Patch, Verb::Delete))
}
