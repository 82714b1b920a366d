//! The two commits of a write: before it is forwarded, and when its reply has come.

use super::entry::{Entry, Ticket};
use super::operation::{DOUBT, Intent, LATE_LANDING, Moment, Phase};
use crate::arm::reply::{Envelope, Verdict};
use crate::arm::{ResourceId, Verb};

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
}
