//! Whether the answer to a GET is believed.

use super::entry::{Entry, Ticket, covers};
use super::operation::{Moment, Phase};
use crate::arm::reply::{Envelope, Sighting};
use crate::arm::time::{Millis, SECOND};
use crate::arm::{ErrorDetail, Verb};

const DOUBT_INTERVAL: Millis = 250;

impl Entry {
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
