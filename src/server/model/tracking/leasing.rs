//! Who makes the next call to the provider, and when.

use super::entry::{Entry, Task, Ticket};
use super::operation::{Moment, Phase};
use crate::arm::ErrorDetail;
use crate::arm::time::{Millis, SECOND};

/// A waiting client takes over a requery that has run this long, as its owner may be dead.
const REQUERY_PATIENCE: Millis = 2 * SECOND;

impl Entry {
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
        let is_requery_leased = self.pending.requery.is_some_and(|lease| at.now < lease.expires);
        if !is_requery_leased {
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
        let is_under_way = self.pending.requery.is_some_and(|lease| at.now < lease.began + REQUERY_PATIENCE);
        if is_under_way {
            return None;
        }
        self.start_requery(at)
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
            Task::Poll { operation: number, .. } => {
                for operation in &mut self.pending.operations {
                    if operation.number == *number && operation.is_polling() {
                        operation.due = at.now;
                    }
                }
            }
            Task::Requery { ticket, .. } => self.end_requery(*ticket),
        }
    }

    pub(super) fn start_requery(&mut self, at: &mut Moment) -> Option<Task> {
        let latest_due = self.pending.operations.iter().rfind(|op| op.wants_requery() && op.due <= at.now)?;
        let intent = latest_due.intent.clone();
        let ticket = Ticket { number: at.next(), etag: self.pending.etag, began: at.now, expires: at.lease_end() };
        self.pending.requery = Some(ticket);
        Some(Task::Requery { ticket, intent })
    }
}
