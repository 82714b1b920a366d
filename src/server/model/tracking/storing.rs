//! What a look that has won does to the row, and to the operations that were waiting for it.

use std::sync::Arc;

use super::entry::{Announcement, Entry, Row, Ticket, covers};
use super::operation::{Intent, LATE_LANDING, Moment, ORPHANED, Operation, Origin, Phase, TIMED_OUT};
use crate::arm::reply::Envelope;
use crate::arm::time::{Millis, SECOND, timestamp};
use crate::arm::{Change, ErrorDetail, Item, Verb};

impl Entry {
    pub(super) fn list_as_running(
        &mut self,
        shown: Option<Envelope>,
        asked: impl FnOnce() -> Envelope,
        intent: &Intent,
        at: &mut Moment,
    ) {
        let listed = self.row.as_ref().map(|row| Envelope {
            location: row.item.location.clone(),
            tags: row.item.tags.clone(),
            state: None,
            etag: row.provider_etag.clone(),
        });
        let state = match (intent.verb, &listed) {
            (Verb::Delete, _) => "Deleting",
            (_, Some(_)) => "Updating",
            (Verb::Action, None) => return,
            (_, None) => "Accepted",
        };
        let mut resource = shown.or(listed).unwrap_or_else(|| Envelope { state: None, etag: None, ..asked() });
        if !resource.is_running() {
            resource.state = Some(state.into());
        }
        self.pending.etag = at.next();
        if self.has_home {
            self.list(resource, std::slice::from_ref(intent), intent, at);
        }
    }

    /// Stores a look whose ticket is current, and settles the operations that it covers.
    pub(super) fn store(&mut self, ticket: Ticket, seen: Option<Envelope>, at: &mut Moment) {
        // Even when nothing differs: an older look that is still on its way must lose to this one.
        self.pending.etag = at.next();
        let covered = || self.pending.operations.iter().filter(|op| covers(ticket, op));
        let Some(cause) = covered().max_by_key(|op| (op.intent.verb != Verb::Refresh, op.number)).cloned() else {
            return;
        };
        let wrote = |op: &&Operation| op.has_succeeded() && op.intent.verb != Verb::Delete;
        // With no ETag, nothing shows whether a lost write changed `properties`, so watchers are told once to look.
        let may_have_written = |op: &&Operation| {
            matches!(op.phase, Phase::Unknown { answered: false, last, .. } if ticket.began >= last)
                && matches!(op.intent.verb, Verb::Put | Verb::Patch)
                && self.row.as_ref().is_some_and(|row| {
                    row.provider_etag.is_none() && row.item.changed_time <= timestamp(op.started - at.skew)
                })
        };
        let writers: Vec<Intent> =
            covered().filter(|op| wrote(op) || may_have_written(op)).map(|op| op.intent.clone()).collect();
        let deleter =
            self.pending.operations.iter().rfind(|op| op.intent.verb == Verb::Delete && op.phase != Phase::Failed);
        let deleter = deleter.map(|op| op.intent.origin.clone());
        let running = seen.as_ref().is_some_and(Envelope::is_running);
        // A provider's failure is outdated by a later success, and one of ours by any answer.
        let has_succeeded = covered().any(Operation::has_succeeded);
        let is_ours = |op: &Operation| {
            op.error.as_ref().is_some_and(|error| [ORPHANED, TIMED_OUT].contains(&error.code.as_str()))
        };
        self.pending
            .operations
            .retain(|op| op.phase != Phase::Failed || op.since > ticket.number || !(has_succeeded || is_ours(op)));
        match seen {
            Some(_) if !self.has_home => {
                self.pending.operations.retain(|op| !covers(ticket, op));
                let message = "The provider has this resource, but its group or type has been deleted. \
                               Create that again, then refresh the resource.";
                let mut report = cause;
                report.fail(ErrorDetail::new(ORPHANED, message), at);
                return self.keep(report);
            }
            Some(resource) => self.list(resource, &writers, &cause.intent, at),
            None if self.row.is_some() || deleter.is_some() => {
                let origin = deleter.unwrap_or(cause.intent.origin.clone());
                self.remove(&origin, at);
                self.requery_below = Some(origin);
            }
            None => {}
        }
        self.advance(ticket, at);
        if running && !self.pending.operations.iter().any(|op| matches!(op.phase, Phase::Polling { .. })) {
            // A state that is not terminal always has a monitor.
            let attempts = if cause.phase == Phase::Watching { cause.attempts } else { 0 };
            let number = if self.find(cause.number).is_some() { at.next() } else { cause.number };
            let mut watcher = Operation { number, ..cause };
            watcher.enter(Phase::Watching, at);
            watcher.attempts = attempts;
            watcher.retry(None, at);
            if !self.pending.operations.iter().any(|op| op.phase == Phase::Watching) {
                self.keep(watcher);
            }
        }
    }

    /// Closes the operations that a conclusive look covers, but for writes that may still land.
    pub(super) fn advance(&mut self, ticket: Ticket, at: &Moment) {
        self.pending.operations.retain_mut(|op| {
            if !covers(ticket, op) {
                return true;
            }
            let Phase::Unknown { first, last, answered } = &mut op.phase else { return false };
            let began = ticket.began;
            *answered |= began >= *last;
            // Waiting for as long again as has passed doubles the interval.
            let doubled = |since: Millis| at.now + 2 * SECOND + (began - since);
            op.attempts += 1;
            op.due = match began {
                _ if began < *first => *first,
                _ if began < *last => doubled(*first).min(*last),
                _ => doubled(*last).min(*last + LATE_LANDING),
            };
            began < *last + LATE_LANDING
        });
    }

    /// Lists the resource, with an event for each of `writers`, or one for `cause` if there is only a difference.
    fn list(&mut self, resource: Envelope, writers: &[Intent], cause: &Intent, at: &mut Moment) {
        let differs = self.row.as_ref().is_none_or(|row| row.differs_from(&resource));
        let announcers = if writers.is_empty() && differs { std::slice::from_ref(cause) } else { writers };
        let Some(last) = announcers.last() else {
            self.row.iter_mut().for_each(|row| row.provider_etag = resource.etag.clone().or(row.provider_etag.take()));
            return;
        };
        let (id, old) = (self.id().clone(), self.row.take());
        let now = at.time().as_millisecond();
        let changed = old.as_ref().map_or(now, |old| now.max(old.item.changed_time.as_millisecond() + 1));
        let row = Row {
            number: old.as_ref().map_or(at.number + 1, |old| old.number),
            item: Item {
                name: id.name().to_owned(),
                resource_type: id.resource_type(),
                id,
                location: resource.location,
                tags: resource.tags,
                provisioning_state: resource.state.unwrap_or("Succeeded".into()),
                created_time: old.as_ref().map_or(timestamp(changed), |old| old.item.created_time),
                changed_time: timestamp(changed),
            },
            version: last.version.clone(),
            provider_etag: resource.etag,
        };
        for intent in announcers {
            let number = at.next();
            let change = if number == row.number { Change::Created } else { Change::Updated };
            self.announcements.push(Announcement { number, change, row: row.clone(), origin: intent.origin.clone() });
        }
        self.row = Some(row);
    }

    pub(super) fn remove(&mut self, origin: &Arc<Origin>, at: &mut Moment) {
        if let Some(row) = self.row.take() {
            self.announcements.push(Announcement {
                number: at.next(),
                change: Change::Deleted,
                row,
                origin: origin.clone(),
            });
        }
    }

    /// An operation that began before a write which has succeeded is most likely over, so it is polled at once.
    pub(super) fn overtake(&mut self, ticket: Ticket, at: &Moment) {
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

    /// Drops the row and its operations, whatever the provider has.
    pub fn forget(&mut self, origin: &Arc<Origin>, at: &mut Moment) {
        self.remove(origin, at);
        // A write in flight keeps its record, and will find the ETag changed.
        self.pending.operations.retain(|op| op.phase == Phase::Forwarding);
        (self.pending.etag, self.pending.requery) = (at.next(), None);
    }
}
