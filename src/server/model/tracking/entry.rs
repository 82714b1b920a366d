//! What the protocol knows about one resource.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::operation::{Intent, Moment, Operation, Origin, Phase};
use super::serial::Serial;
use crate::arm::references::References;
use crate::arm::reply::{Envelope, Poll};
use crate::arm::time::Millis;
use crate::arm::{Change, ErrorDetail, Item, ResourceId, Verb};

/// A listed resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The number of the event that created it.
    pub number: i64,
    pub item: Item,
    /// The API version to ask the provider with.
    pub version: String,
    pub provider_etag: Option<String>,
    pub references: References,
}

impl Row {
    pub fn differs_from(&self, resource: &Envelope) -> bool {
        let state = resource.state.as_deref().unwrap_or("Succeeded");
        let has_new_etag = match (&self.provider_etag, &resource.etag) {
            (Some(old), Some(new)) => old != new,
            _ => false,
        };
        self.item.location != resource.location
            || self.item.tags != resource.tags
            || !self.item.provisioning_state.eq_ignore_ascii_case(state)
            || has_new_etag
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

impl Ticket {
    /// Whether the look began after the operation had last changed, and so speaks for it.
    pub(super) fn covers(self, operation: &Operation) -> bool {
        operation.wants_requery() && operation.since < self.number
    }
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
    /// The last number that any replica drew for it, which the next must exceed.
    #[serde(default)]
    pub last_number: i64,
}

/// An event, to be committed with the row.
#[derive(Clone, Debug)]
pub struct Announcement {
    pub number: i64,
    pub change: Change,
    pub row: Arc<Row>,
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
    pub row: Option<Arc<Row>>,
    pub pending: Pending,
    /// Whether the resource's group and type still exist. A find without them is reported, not listed.
    pub has_home: bool,
    /// The resource that is listed here, if the entry's own ID is that of a staple.
    pub stapled: Option<ResourceId>,
    /// Whether its type is stateful.
    pub is_stateful: bool,
    /// Whether what was stored about it could not be read.
    pub is_damaged: bool,
    pub announcements: Vec<Announcement>,
    /// Set when the rows below this one may have gone with it.
    pub requery_below: Option<Arc<Origin>>,
}

/// What the end of a step compares with.
pub struct BeforeStep {
    serial: Serial,
    deleter: Option<Arc<Origin>>,
}

impl Pending {
    pub fn new(id: ResourceId) -> Self {
        Self { id, etag: 0, operations: Vec::new(), requery: None, last_number: 0 }
    }

    /// When the monitor next has something to do.
    pub fn due(&self) -> Option<Millis> {
        let leased_until = self.requery.map_or(0, |ticket| ticket.expires);
        let due = |op: &Operation| if op.wants_requery() { op.due.max(leased_until) } else { op.due };
        self.operations.iter().map(due).min()
    }

    pub fn holds(&self) -> bool {
        self.operations.iter().any(Operation::holds)
    }

    pub fn may_create(&self) -> bool {
        self.operations.iter().any(Operation::may_create)
    }

    /// The latest failure, or else why the last call told nothing.
    pub fn last_error(&self) -> Option<&ErrorDetail> {
        let with_errors = self.operations.iter().filter(|op| op.error.is_some());
        let latest = with_errors.max_by_key(|op| op.since)?;
        latest.error.as_ref()
    }

    /// The verbs of the writes that have not been answered yet.
    pub fn forwarding(&self) -> impl Iterator<Item = Verb> {
        self.operations.iter().filter(|op| op.phase == Phase::Forwarding).map(|op| op.intent.verb)
    }

    pub fn is_forwarding(&self) -> bool {
        self.forwarding().next().is_some()
    }
}

impl Entry {
    pub fn new(row: Option<Arc<Row>>, pending: Pending) -> Self {
        Self {
            row,
            pending,
            has_home: true,
            stapled: None,
            is_stateful: false,
            is_damaged: false,
            announcements: Vec::new(),
            requery_below: None,
        }
    }

    /// Comes before each step, on whichever replica. Returns what [`Self::end_step`] takes.
    pub fn begin_step(&mut self, spelled: &ResourceId, at: &mut Moment) -> BeforeStep {
        // An earlier step that left nothing behind may have had another spelling, such as the queue's key.
        let is_vacant = self.row.is_none() && self.pending.operations.is_empty();
        if is_vacant {
            self.pending.id = spelled.clone();
        }
        at.serial.pass(self.pending.last_number);
        let before = BeforeStep { serial: at.serial, deleter: self.deleter() };
        if std::mem::take(&mut self.is_damaged) {
            let origin = Origin { principal: "ucp:repair".into(), ..Origin::default() };
            self.refresh(origin.into(), "", at);
        }
        before
    }

    pub fn end_step(&mut self, before: BeforeStep, at: &Moment) {
        if at.serial != before.serial {
            self.pending.last_number = at.serial.last();
        }
        // Even if no look saw the resource gone: a PUT may have made it again, without its children.
        let has_deletion_ended = before.deleter.is_some() && self.deleter().is_none();
        if has_deletion_ended {
            self.requery_below = before.deleter;
        }
    }

    /// Who asked for a DELETE that is still open, though its request is over.
    fn deleter(&self) -> Option<Arc<Origin>> {
        let deletion = self.pending.operations.iter().rfind(|op| op.is_deleting() && op.phase != Phase::Forwarding);
        deletion.map(|op| op.intent.origin.clone())
    }

    /// Whether it takes a place in the quotas above it.
    pub fn is_counted(&self) -> bool {
        self.row.is_some() || self.pending.may_create()
    }

    pub fn is_listed_as_running(&self) -> bool {
        self.row.as_ref().is_some_and(|row| !crate::arm::is_terminal(&row.item.provisioning_state))
    }

    /// Whether it is listed, and its data is protected.
    pub fn is_retained(&self) -> bool {
        let is_retained = |row: &Row| crate::sdk::stateful::is_retained_by(&row.item.tags);
        self.is_stateful && self.row.as_deref().is_some_and(is_retained)
    }

    /// The ID in the spelling that the provider first saw.
    pub fn id(&self) -> &ResourceId {
        self.row.as_ref().map_or(&self.pending.id, |row| row.item.home())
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

    pub(super) fn find(&self, number: i64) -> Option<&Operation> {
        self.pending.operations.iter().find(|op| op.number == number)
    }

    pub(super) fn take(&mut self, number: i64) -> Option<Operation> {
        let index = self.pending.operations.iter().position(|op| op.number == number)?;
        Some(self.pending.operations.remove(index))
    }

    pub(super) fn begin(&mut self, intent: Intent, phase: Phase, at: &mut Moment) -> Operation {
        let number = at.next();
        if self.pending.operations.is_empty() {
            self.pending.etag = number;
            self.pending.requery = None;
        }
        Operation::new(number, intent, phase, at)
    }

    /// Adds an operation, merged with another if both are stuck, so that retries pile nothing up.
    pub(super) fn keep(&mut self, operation: Operation) {
        for earlier in &mut self.pending.operations {
            if earlier.absorb(&operation) {
                return;
            }
        }
        self.pending.operations.push(operation);
    }

    /// Whether no other look has been stored since this one began.
    pub(super) fn is_current(&self, ticket: Ticket) -> bool {
        ticket.etag == self.pending.etag
    }

    /// The operations that a look speaks for.
    pub(super) fn covered_by(&self, ticket: Ticket) -> impl Iterator<Item = &Operation> {
        self.pending.operations.iter().filter(move |op| ticket.covers(op))
    }

    /// Ends the lease of a GET, unless another has taken its place.
    pub(super) fn end_requery(&mut self, ticket: Ticket) {
        if self.pending.requery == Some(ticket) {
            self.pending.requery = None;
        }
    }
}
