//! The durable record of one write, or of one wish to look again, and when it is next due.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arm::reply::{Poll, Setback};
use crate::arm::time::{DAY, MINUTE, Millis, SECOND, backoff, timestamp};
use crate::arm::{ErrorDetail, Verb};

/// How long a write with an unknown outcome may still land.
pub const LATE_LANDING: Millis = 10 * MINUTE;
/// How long a GET may contradict the provider's own report before it is believed.
pub const DOUBT: Millis = 4 * SECOND;
pub const ORPHANED: &str = "Orphaned";
pub const TIMED_OUT: &str = "OperationTimedOut";
/// How long a failure stays listed.
const FAILURE_KEPT: Millis = DAY;
/// After this long without a good poll, the resource is read too.
pub const POLLS_TRUSTED: Millis = 8 * SECOND;

/// The database's clock and counter during one commit, and the settings that the protocol needs.
pub struct Moment {
    /// The time by which work falls due. It never goes back, and so may be `skew` ahead of the calendar.
    pub now: Millis,
    pub skew: Millis,
    /// The last number handed out. ETags, operations and events all draw from this one sequence.
    pub number: i64,
    pub provider_timeout: Millis,
    pub give_up_after: Millis,
}

impl Moment {
    pub fn next(&mut self) -> i64 {
        self.number += 1;
        self.number
    }

    /// The time by the calendar.
    pub fn time(&self) -> jiff::Timestamp {
        timestamp(self.now - self.skew)
    }

    /// When a call that begins now is over for certain.
    pub fn lease_end(&self) -> Millis {
        self.now + self.provider_timeout + SECOND
    }
}

/// Who asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub principal: String,
    pub correlation: String,
    /// Some providers want it repeated on every poll.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_request: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// What an operation is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub verb: Verb,
    pub version: String,
    pub origin: Arc<Origin>,
}

/// What the provider has just reported. A GET that says otherwise is doubted until `until`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub exists: bool,
    pub until: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The request is on its way. Past due, its owner is taken to be dead.
    Forwarding,
    /// The provider is working, and has given a URL to poll. `doubted`: it may be over already, since a later
    /// write has succeeded, or the polls' errors may be its own.
    Polling { poll: Poll, retry_after: Option<Millis>, failing_since: Option<Millis>, doubted: bool },
    /// The provider is working, and only the resource's state tells for how long.
    Watching,
    /// The write is over, and one GET will settle it.
    Confirming { succeeded: bool },
    /// One or more writes, with deadlines from `first` to `last`, may have landed or may still.
    /// `answered`: a GET that began after `last` had an answer.
    Unknown { first: Millis, last: Millis, answered: bool },
    /// Closed, and kept only so that admins see it.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub number: i64,
    pub intent: Intent,
    pub started: Millis,
    pub phase: Phase,
    /// The number drawn on entering the phase. Only a look that began later can settle it.
    pub since: i64,
    pub due: Millis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expected: Option<Expectation>,
    /// A PUT and a DELETE overlapped, so either outcome is explained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub contested: bool,
    /// Why the last call told nothing, or why the operation failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<ErrorDetail>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Operation {
    pub(super) fn new(number: i64, intent: Intent, phase: Phase, at: &Moment) -> Self {
        let (started, due) = (at.now, at.now);
        Self {
            number,
            intent,
            started,
            phase,
            since: number,
            due,
            attempts: 0,
            expected: None,
            contested: false,
            error: None,
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, at: &mut Moment) {
        (self.phase, self.since, self.due) = (phase, at.next(), at.now);
        (self.attempts, self.expected, self.error) = (0, None, None);
    }

    pub(super) fn lose(&mut self, deadline: Millis, error: ErrorDetail, at: &mut Moment) {
        self.enter(Phase::Unknown { first: deadline, last: deadline, answered: false }, at);
        self.error = Some(error.brief());
    }

    pub(super) fn fail(&mut self, error: ErrorDetail, at: &mut Moment) {
        (self.phase, self.since, self.due) = (Phase::Failed, at.next(), at.now + FAILURE_KEPT);
        self.error = Some(error.brief());
    }

    /// Notes that a PUT or DELETE is reported to have worked.
    pub(super) fn expect(&mut self, until: Millis) {
        self.expected = match self.intent.verb {
            Verb::Put | Verb::Patch => Some(Expectation { exists: true, until }),
            Verb::Delete => Some(Expectation { exists: false, until }),
            Verb::Action | Verb::Refresh => None,
        };
    }

    /// Counts an attempt that did not finish the operation, and sets the next.
    pub(super) fn retry(&mut self, retry_after: Option<Millis>, at: &mut Moment) {
        self.due =
            at.now + retry_after.unwrap_or_else(|| backoff(self.attempts, self.number + i64::from(self.attempts)));
        self.attempts = self.attempts.saturating_add(1);
        if at.now - self.started > at.give_up_after {
            let cause = self.error.as_ref().map_or("It was still running.".into(), ErrorDetail::to_string);
            self.fail(ErrorDetail::new(TIMED_OUT, format!("The provider gave no final answer. {cause}")), at);
        }
    }

    pub(super) fn set_back(&mut self, setback: &Setback, at: &mut Moment) {
        self.error = Some(setback.error.brief());
        self.retry(setback.retry_after, at);
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.phase == Phase::Confirming { succeeded: true }
    }

    pub(super) fn wants_requery(&self) -> bool {
        matches!(self.phase, Phase::Watching | Phase::Confirming { .. } | Phase::Unknown { .. })
    }

    /// Whether the provider is known to be working on it.
    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Polling { doubted: false, .. })
    }

    /// Whether it is a PUT or PATCH that the provider has accepted and is not known to have finished.
    pub fn is_changing(&self) -> bool {
        matches!(self.intent.verb, Verb::Put | Verb::Patch) && (self.is_running() || self.phase == Phase::Watching)
    }

    /// Whether it may yet show that the resource exists, and so holds up the deletion of its group or type.
    pub fn holds(&self) -> bool {
        match self.phase {
            Phase::Forwarding => true,
            Phase::Polling { doubted, failing_since, .. } => {
                self.intent.verb != Verb::Delete && !(doubted && failing_since.is_some())
            }
            Phase::Watching | Phase::Confirming { .. } => matches!(self.intent.verb, Verb::Put | Verb::Patch),
            Phase::Unknown { answered, .. } => !answered,
            Phase::Failed => false,
        }
    }

    /// Whether it is open, and will end by itself soon or tell when it does, so that waiting for it is of use.
    pub fn is_progressing(&self, now: Millis) -> bool {
        match self.phase {
            Phase::Failed | Phase::Watching | Phase::Unknown { answered: true, .. } => false,
            Phase::Unknown { last, .. } => now < last + POLLS_TRUSTED,
            _ => self.error.is_none() || self.attempts < 5,
        }
    }

    /// Takes over the duties of a later operation that is in the same trouble, if it can.
    pub(super) fn absorb(&mut self, later: &Self) -> bool {
        let alike = self.intent.verb == later.intent.verb;
        match (&mut self.phase, &later.phase) {
            (Phase::Unknown { first, last, answered }, Phase::Unknown { first: from, last: to, answered: too })
                if alike =>
            {
                *first = if *answered { *from } else { *from.min(first) };
                (*last, *answered) = (*to.max(last), *answered && *too);
            }
            // Those that have not failed yet each have a caller waiting, and an event to make.
            (Phase::Confirming { succeeded }, Phase::Confirming { succeeded: too })
                if alike && self.attempts > 0 && later.attempts > 0 =>
            {
                *succeeded |= too;
            }
            (Phase::Failed, Phase::Failed) if later.since > self.since => *self = later.clone(),
            (Phase::Failed, Phase::Failed) => return true,
            _ => return false,
        }
        (self.since, self.due) = (self.since.max(later.since), self.due.min(later.due));
        self.intent = later.intent.clone();
        self.error = later.error.clone().or(self.error.take());
        true
    }
}
