//! What a look that has won does to the row, and to the operations that were waiting for it.

use std::sync::Arc;

use super::entry::{Announcement, Entry, Row, Ticket};
use super::operation::{Intent, LATE_LANDING, Moment, ORPHANED, Operation, Origin, Phase, TIMED_OUT};
use crate::arm::envelope::{Envelope, Shortlist};
use crate::arm::time::{Millis, SECOND, timestamp};
use crate::arm::{Change, ErrorDetail, Item, Verb};

impl Row {
    /// Whether listing `resource` would change the row, or its mark.
    pub fn is_outdated_by(&self, resource: &Envelope) -> bool {
        self.differs_from(resource) || self.item.truncated != resource.truncated
    }

    /// The same, or its references, which change without an event.
    pub fn lags_behind(&self, resource: &Envelope) -> bool {
        self.is_outdated_by(resource) || self.references != resource.references
    }

    /// What is listed, less the state. Release 0.1.0 stored rows of any size, so it is fitted again.
    fn envelope(&self) -> Envelope {
        let tags = Shortlist::of(&self.item.tags);
        let mut envelope = Envelope::fit(self.item.location.as_deref(), tags, None, self.provider_etag.as_deref());
        envelope.truncated |= self.item.truncated;
        envelope.references.clone_from(&self.references);
        envelope
    }
}

impl Entry {
    /// Lists a resource whose write the provider has accepted: as shown, or else as listed, or else as asked for.
    pub(super) fn list_as_running(
        &mut self,
        shown: Option<Envelope>,
        asked: impl FnOnce() -> Envelope,
        intent: &Intent,
        at: &mut Moment,
    ) {
        let listed = self.row.as_deref().map(Row::envelope);
        let state = match (intent.verb, &listed) {
            (Verb::Delete, _) => "Deleting",
            (_, Some(_)) => "Updating",
            (Verb::Action, None) => return,
            (_, None) => "Accepted",
        };
        let mut resource = match (shown, listed) {
            (Some(shown), _) => shown,
            (None, Some(mut listed)) => {
                // Until it ends, the resource may use both what it did and what it is to.
                if matches!(intent.verb, Verb::Put | Verb::Patch) {
                    listed.references = listed.references.with(asked().references);
                }
                listed
            }
            (None, None) => Envelope { state: None, etag: None, ..asked() },
        };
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
        let Some(cause) = self.cause_of(ticket) else { return };
        let writers = self.writers(ticket, at);
        let deletion = self.pending.operations.iter().rfind(|op| op.is_deleting());
        let deleter = deletion.map(|op| op.intent.origin.clone());
        let is_running = seen.as_ref().is_some_and(Envelope::is_running);
        self.drop_outdated_failures(ticket);
        match seen {
            Some(_) if !self.has_home => return self.report_orphan(ticket, cause, at),
            Some(resource) => self.list(resource, &writers, &cause.intent, at),
            None if self.row.is_some() || deleter.is_some() => {
                let origin = deleter.unwrap_or(cause.intent.origin.clone());
                self.remove(&origin, at);
                self.requery_below = Some(origin);
            }
            None => {}
        }
        self.advance(ticket, at);
        // A state that is not terminal always has a monitor.
        let is_polled = self.pending.operations.iter().any(Operation::is_polling);
        if is_running && !is_polled {
            self.watch(cause, at);
        }
    }

    /// The operation that a look is put down to: the newest write that it covers, or else the newest refresh.
    fn cause_of(&self, ticket: Ticket) -> Option<Operation> {
        let is_write = |op: &Operation| op.intent.verb != Verb::Refresh;
        self.covered_by(ticket).max_by_key(|op| (is_write(op), op.number)).cloned()
    }

    /// The writes that a look covers and that each get an event.
    fn writers(&self, ticket: Ticket, at: &Moment) -> Vec<Intent> {
        let mut writers = Vec::new();
        for operation in self.covered_by(ticket) {
            let has_written = operation.has_succeeded() && operation.intent.verb != Verb::Delete;
            if has_written || self.may_have_written(operation, ticket, at) {
                writers.push(operation.intent.clone());
            }
        }
        writers
    }

    /// With no ETag, nothing shows whether a lost write changed `properties`, so watchers are told once to look.
    fn may_have_written(&self, operation: &Operation, ticket: Ticket, at: &Moment) -> bool {
        let Phase::Unknown { answered: false, last, .. } = operation.phase else { return false };
        let Some(row) = &self.row else { return false };
        let is_past_deadline = ticket.began >= last;
        let is_unchanged_since = row.item.changed_time <= timestamp(operation.started - at.skew);
        operation.is_put_or_patch() && is_past_deadline && row.provider_etag.is_none() && is_unchanged_since
    }

    /// A provider's failure is outdated by a later success, and one of ours by any answer.
    fn drop_outdated_failures(&mut self, ticket: Ticket) {
        let has_succeeded = self.covered_by(ticket).any(Operation::has_succeeded);
        let is_outdated = |op: &Operation| {
            let has_failed_before = op.phase == Phase::Failed && op.since <= ticket.number;
            let is_ours = op.error.as_ref().is_some_and(|error| error.code == ORPHANED || error.code == TIMED_OUT);
            has_failed_before && (has_succeeded || is_ours)
        };
        self.pending.operations.retain(|op| !is_outdated(op));
    }

    /// Leaves one failure in place of the operations that found a resource with no group or type.
    fn report_orphan(&mut self, ticket: Ticket, mut cause: Operation, at: &mut Moment) {
        self.pending.operations.retain(|op| !ticket.covers(op));
        let message = "The provider has this resource, but its group or type has been deleted. \
                       Create that again, then refresh the resource.";
        cause.fail(ErrorDetail::new(ORPHANED, message), at);
        self.keep(cause);
    }

    /// Carries `cause` on as a watch of the resource's state, unless there is one already.
    fn watch(&mut self, cause: Operation, at: &mut Moment) {
        let attempts = if cause.phase == Phase::Watching { cause.attempts } else { 0 };
        let is_number_taken = self.find(cause.number).is_some();
        let number = if is_number_taken { at.next() } else { cause.number };
        let mut watcher = Operation { number, ..cause };
        watcher.enter(Phase::Watching, at);
        watcher.attempts = attempts;
        watcher.retry(None, at);
        let is_watched = self.pending.operations.iter().any(|op| op.phase == Phase::Watching);
        if !is_watched {
            self.keep(watcher);
        }
    }

    /// Closes the operations that a conclusive look covers, but for writes that may still land.
    pub(super) fn advance(&mut self, ticket: Ticket, at: &Moment) {
        for mut operation in std::mem::take(&mut self.pending.operations) {
            if ticket.covers(&operation) {
                let may_still_land = await_late_landing(&mut operation, ticket.began, at);
                if !may_still_land {
                    continue;
                }
            }
            self.pending.operations.push(operation);
        }
    }

    /// Lists the resource, with an event for each of `writers`, or one for `cause` if there is only a difference.
    fn list(&mut self, resource: Envelope, writers: &[Intent], cause: &Intent, at: &mut Moment) {
        let differs = self.row.as_ref().is_none_or(|row| row.is_outdated_by(&resource));
        let announcers = if writers.is_empty() && differs { std::slice::from_ref(cause) } else { writers };
        let Some(latest) = announcers.last() else {
            if let Some(row) = self.row.as_mut().map(Arc::make_mut) {
                row.provider_etag = resource.etag.or(row.provider_etag.take());
                row.references = resource.references;
            }
            return;
        };
        let id = self.stapled.as_ref().unwrap_or(self.id()).clone();
        let staple = self.stapled.is_some().then(|| self.id().clone());
        let old = self.row.take();
        let now = at.time().as_millisecond();
        // Each change has a later time than the last, whatever the clock does.
        let changed = match &old {
            Some(old) => now.max(old.item.changed_time.as_millisecond() + 1),
            None => now,
        };
        let first_event = at.next();
        let row = Arc::new(Row {
            number: old.as_ref().map_or(first_event, |old| old.number),
            item: Item {
                name: id.name().to_owned(),
                resource_type: id.resource_type(),
                id,
                location: resource.location,
                tags: resource.tags,
                provisioning_state: resource.state.unwrap_or("Succeeded".into()),
                created_time: old.as_ref().map_or(timestamp(changed), |old| old.item.created_time),
                changed_time: timestamp(changed),
                staple,
                truncated: resource.truncated,
            },
            version: latest.version.clone(),
            provider_etag: resource.etag,
            references: resource.references,
        });
        for (index, intent) in announcers.iter().enumerate() {
            let number = if index == 0 { first_event } else { at.next() };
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
        let successes = self.covered_by(ticket).filter(|op| op.has_succeeded() && op.intent.verb != Verb::Action);
        let Some(newest) = successes.map(|op| op.number).max() else { return };
        for operation in &mut self.pending.operations {
            let Phase::Polling { doubted, .. } = &mut operation.phase else { continue };
            if operation.number < newest && !*doubted {
                *doubted = true;
                operation.due = at.now;
            }
        }
    }

    /// Drops the row and its operations, whatever the provider has.
    pub fn forget(&mut self, origin: &Arc<Origin>, at: &mut Moment) {
        self.remove(origin, at);
        // A write in flight keeps its record, and will find the ETag changed.
        self.pending.operations.retain(|op| op.phase == Phase::Forwarding);
        self.pending.etag = at.next();
        self.pending.requery = None;
    }
}

/// Sets the next look for a write whose outcome is unknown, after one that `began`. Returns whether it may still land.
fn await_late_landing(operation: &mut Operation, began: Millis, at: &Moment) -> bool {
    let Phase::Unknown { first, last, answered } = &mut operation.phase else { return false };
    if began >= *last {
        *answered = true;
    }
    let latest_landing = *last + LATE_LANDING;
    // Waiting for as long again as has passed doubles the interval.
    let doubled = |since: Millis| at.now + 2 * SECOND + (began - since);
    operation.attempts += 1;
    operation.due = if began < *first {
        *first
    } else if began < *last {
        doubled(*first).min(*last)
    } else {
        doubled(*last).min(latest_landing)
    };
    began < latest_landing
}
