//! The tracking protocol, as a state machine over one resource.
//!
//! Writes overlap, and the order in which the provider applies them is unknown. Queueing them would
//! deadlock providers that call back, so each look at the resource (a write's reply, or a GET) carries
//! a [`Ticket`] with the ETag from before it began, and is stored only if no other look was stored
//! meanwhile. A look that loses is repeated as a GET. Every look belongs to a durable [`Operation`],
//! so a crash at any point leaves a reason to look again.

mod operation;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use operation::{Intent, Moment, Operation, Origin, Phase, Verb};
use operation::{LATE_LANDING, POLLS_TRUSTED, TIMED_OUT};
use serde::{Deserialize, Serialize};

use crate::arm::reply::{Envelope, Poll, Progress, Sighting, Verdict};
use crate::arm::time::{Millis, SECOND, timestamp};
use crate::arm::{Change, ErrorDetail, Item, ResourceId};

/// How long a GET may contradict the provider's own report before it is believed.
const DOUBT: Millis = 4 * SECOND;
const DOUBT_INTERVAL: Millis = 250;
pub const ORPHANED: &str = "Orphaned";
/// A waiting client takes over a requery that has run this long, as its owner may be dead.
const REQUERY_PATIENCE: Millis = 2 * SECOND;

/// A listed resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The number of the event that created it.
    pub number: i64,
    pub item: Item,
    /// The API version to ask the provider with.
    pub version: String,
    pub provider_etag: Option<String>,
}

impl Row {
    pub fn differs_from(&self, resource: &Envelope) -> bool {
        let (item, state) = (&self.item, resource.state.as_deref().unwrap_or("Succeeded"));
        (&item.location, &item.tags) != (&resource.location, &resource.tags)
            || !item.provisioning_state.eq_ignore_ascii_case(state)
            || matches!((&self.provider_etag, &resource.etag), (Some(old), Some(new)) if old != new)
    }
}

/// What a look at the resource noted before it began.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub number: i64,
    pub etag: i64,
    pub began: Millis,
    pub expires: Millis,
}

/// The part of an entry that exists only while it has operations. The ETag lives here because
/// nothing can hold a ticket without one, and so an absent resource has an ETag too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub id: ResourceId,
    pub etag: i64,
    pub operations: Vec<Operation>,
    /// The lease of the one GET that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requery: Option<Ticket>,
}

/// An event, to be committed with the row.
#[derive(Clone, Debug)]
pub struct Announcement {
    pub number: i64,
    pub change: Change,
    pub row: Row,
    pub origin: Arc<Origin>,
}

/// A call that a claim entitles its holder to make.
#[derive(Clone, Debug)]
pub enum Task {
    Poll { operation: i64, poll: Poll, origin: Arc<Origin> },
    Requery { ticket: Ticket, intent: Intent },
}

/// Everything known about one resource, and what has changed since it was loaded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub row: Option<Row>,
    pub pending: Pending,
    /// Whether the resource's group and type still exist. A find without them is reported, not listed.
    pub has_home: bool,
    pub announcements: Vec<Announcement>,
    /// Set when the rows below this one may have gone with it.
    pub requery_below: Option<Arc<Origin>>,
}

impl Pending {
    pub fn new(id: ResourceId) -> Self {
        Self { id, etag: 0, operations: Vec::new(), requery: None }
    }

    /// When the monitor next has something to do.
    pub fn due(&self) -> Option<Millis> {
        let leased_until = self.requery.map_or(0, |ticket| ticket.expires);
        self.operations.iter().map(|op| if op.wants_requery() { op.due.max(leased_until) } else { op.due }).min()
    }

    pub fn holds(&self) -> bool {
        self.operations.iter().any(Operation::holds)
    }

    /// The latest failure, or else why the last call told nothing.
    pub fn last_error(&self) -> Option<&ErrorDetail> {
        self.operations.iter().filter(|op| op.error.is_some()).max_by_key(|op| op.since)?.error.as_ref()
    }

    pub fn is_forwarding(&self) -> bool {
        self.operations.iter().any(|op| op.phase == Phase::Forwarding)
    }
}

impl Entry {
    pub fn new(row: Option<Row>, pending: Pending) -> Self {
        Self { row, pending, has_home: true, announcements: Vec::new(), requery_below: None }
    }

    /// The ID in the spelling that the provider first saw.
    pub fn id(&self) -> &ResourceId {
        self.row.as_ref().map_or(&self.pending.id, |row| &row.item.id)
    }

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
                return (absent && self.row.is_some())
                    .then(|| self.refresh(intent.origin.clone(), &intent.version, at));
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

    /// Whether a GET contradicts what the provider has just reported, with no other write to explain it.
    fn doubts(&self, ticket: Ticket, seen: &Option<Envelope>, now: Millis) -> bool {
        let settled = seen.as_ref().is_none_or(|resource| !resource.is_running());
        let expectations = self.pending.operations.iter().filter(|op| covers(ticket, op) && !op.contested);
        settled && expectations.filter_map(|op| op.expected).any(|e| e.exists != seen.is_some() && now < e.until)
    }

    fn list_as_running(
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
    fn store(&mut self, ticket: Ticket, seen: Option<Envelope>, at: &mut Moment) {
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
                && self
                    .row
                    .as_ref()
                    .is_some_and(|row| row.provider_etag.is_none() && row.item.changed_time <= timestamp(op.started))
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
    fn advance(&mut self, ticket: Ticket, at: &Moment) {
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
        let changed = old.as_ref().map_or(at.now, |old| at.now.max(old.item.changed_time.as_millisecond() + 1));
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

    fn remove(&mut self, origin: &Arc<Origin>, at: &mut Moment) {
        if let Some(row) = self.row.take() {
            self.announcements.push(Announcement {
                number: at.next(),
                change: Change::Deleted,
                row,
                origin: origin.clone(),
            });
        }
    }
}

/// Whether a look began after the operation had last changed, and so speaks for it.
fn covers(ticket: Ticket, operation: &Operation) -> bool {
    operation.wants_requery() && operation.since < ticket.number
}
