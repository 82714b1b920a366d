//! Whether the answer to a GET is believed.

use super::entry::{Entry, Ticket};
use super::operation::{Moment, Operation, Phase};
use crate::arm::reply::{Envelope, Setback, Sighting};
use crate::arm::time::{Millis, SECOND};
use crate::arm::{ErrorDetail, Verb};

/// The bounds of the wait before a GET that was doubted is repeated.
const SHORTEST_DOUBT_INTERVAL: Millis = 250;
const LONGEST_DOUBT_INTERVAL: Millis = 2 * SECOND;

impl Entry {
    /// Acts on the answer to a GET.
    pub fn requeried(&mut self, ticket: Ticket, sighting: Sighting, at: &mut Moment) {
        self.end_requery(ticket);
        let is_needed = self.covered_by(ticket).next().is_some();
        if !is_needed {
            return;
        }
        match sighting {
            Err(setback) => self.set_back_covered(ticket, &setback, at),
            Ok(None) if self.is_retained() && !self.expects_absence(ticket) => {
                let message =
                    "The provider answers 404, and nothing deleted this stateful resource. Check its address.";
                let setback = ErrorDetail::new("UnexplainedAbsence", message).into();
                self.set_back_covered(ticket, &setback, at);
            }
            // The operations are still due, so the next claim repeats the GET.
            Ok(_) if !self.is_current(ticket) => {}
            Ok(seen) if self.doubts(ticket, seen.as_ref(), at.now) => self.look_again_soon(ticket, at),
            Ok(seen) => self.believe(ticket, seen, at),
        }
    }

    fn set_back_covered(&mut self, ticket: Ticket, setback: &Setback, at: &mut Moment) {
        for mut operation in std::mem::take(&mut self.pending.operations) {
            if ticket.covers(&operation) {
                operation.set_back(setback, at);
            }
            self.keep(operation);
        }
    }

    fn look_again_soon(&mut self, ticket: Ticket, at: &Moment) {
        for operation in &mut self.pending.operations {
            if ticket.covers(operation) {
                let age = at.now - operation.started;
                operation.due = at.now + (age / 4).clamp(SHORTEST_DOUBT_INTERVAL, LONGEST_DOUBT_INTERVAL);
            }
        }
    }

    fn believe(&mut self, ticket: Ticket, seen: Option<Envelope>, at: &mut Moment) {
        self.overtake(ticket, at);
        let operations = &self.pending.operations;
        let is_any_running = operations.iter().any(Operation::is_running);
        let is_delete_running = operations.iter().any(|op| op.is_running() && op.intent.verb == Verb::Delete);
        match seen {
            // The running operation will tell whether the resource is gone.
            None if is_any_running => self.advance(ticket, at),
            Some(resource) if is_delete_running => {
                let deleting = Envelope { state: Some("Deleting".into()), ..resource };
                self.store(ticket, Some(deleting), at);
            }
            seen => self.store(ticket, seen, at),
        }
    }

    /// Whether more than a 404 says that the resource may be gone: a DELETE, the provider's own report on a write,
    /// or someone who has looked into it and asked.
    fn expects_absence(&self, ticket: Ticket) -> bool {
        let is_deleting = self.pending.operations.iter().any(Operation::is_deleting);
        let is_confirming = self.covered_by(ticket).any(|op| matches!(op.phase, Phase::Confirming { .. }));
        is_deleting || is_confirming
    }

    /// Whether a GET contradicts what the provider has just reported, with no other write to explain it.
    fn doubts(&self, ticket: Ticket, seen: Option<&Envelope>, now: Millis) -> bool {
        if seen.is_some_and(Envelope::is_running) {
            return false;
        }
        let is_contradicted = |op: &Operation| {
            op.expected.is_some_and(|expected| expected.exists != seen.is_some() && now < expected.until)
        };
        self.covered_by(ticket).any(|op| !op.contested && is_contradicted(op))
    }
}
