//! The durable record of one write, or of one wish to look again, and when it is next due.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::serial::Serial;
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
/// An operation whose calls fail is waited for until it has made this many.
const ATTEMPTS_WORTH_AWAITING: u32 = 5;

/// The clock and the counter during one turn of the writer, and the settings that the protocol needs.
pub struct Moment {
    /// The time by which work falls due. It never goes back, and so may be `skew` ahead of the calendar.
    pub now: Millis,
    pub skew: Millis,
    /// Operations, ETags and events all draw from it. An event gets its lasting number at the commit.
    pub serial: Serial,
    pub provider_timeout: Millis,
    pub give_up_after: Millis,
}

impl Moment {
    pub fn new(serial: Serial, provider_timeout: Millis, give_up_after: Millis) -> Self {
        Self { now: 0, skew: 0, serial, provider_timeout, give_up_after }
    }

    pub fn next(&mut self) -> i64 {
        self.serial.next()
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
    /// It is a PATCH, and its resource had a place in the quotas at some time while it was open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_place: bool,
    /// Why the last call told nothing, or why the operation failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<ErrorDetail>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Operation {
    pub(super) fn new(number: i64, intent: Intent, phase: Phase, at: &Moment) -> Self {
        Self {
            number,
            intent,
            started: at.now,
            phase,
            since: number,
            due: at.now,
            attempts: 0,
            expected: None,
            contested: false,
            keeps_place: false,
            error: None,
        }
    }

    pub(super) fn enter(&mut self, phase: Phase, at: &mut Moment) {
        self.phase = phase;
        self.since = at.next();
        self.due = at.now;
        self.attempts = 0;
        self.expected = None;
        self.error = None;
    }

    /// Notes that the provider reports success, which a GET may contradict for a while.
    pub(super) fn succeed(&mut self, at: &mut Moment) {
        self.enter(Phase::Confirming { succeeded: true }, at);
        self.expect(at.now + DOUBT);
    }

    pub(super) fn lose(&mut self, deadline: Millis, error: ErrorDetail, at: &mut Moment) {
        self.enter(Phase::Unknown { first: deadline, last: deadline, answered: false }, at);
        self.error = Some(error.brief());
    }

    pub(super) fn fail(&mut self, error: ErrorDetail, at: &mut Moment) {
        self.phase = Phase::Failed;
        self.since = at.next();
        self.due = at.now + FAILURE_KEPT;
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
        let jitter_seed = self.number + i64::from(self.attempts);
        let delay = retry_after.unwrap_or_else(|| backoff(self.attempts, jitter_seed));
        self.due = at.now + delay;
        self.attempts = self.attempts.saturating_add(1);
        if at.now - self.started > at.give_up_after {
            let cause = match &self.error {
                Some(error) => error.to_string(),
                None => "It was still running.".into(),
            };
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

    /// Whether it is a DELETE that has not failed.
    pub fn is_deleting(&self) -> bool {
        self.intent.verb == Verb::Delete && self.phase != Phase::Failed
    }

    /// Whether it may have created the resource, or still may.
    pub(super) fn may_create(&self) -> bool {
        match self.intent.verb {
            Verb::Put => self.phase != Phase::Failed,
            _ => self.keeps_place && self.holds(),
        }
    }

    pub(super) fn is_put_or_patch(&self) -> bool {
        matches!(self.intent.verb, Verb::Put | Verb::Patch)
    }

    pub(super) fn is_polling(&self) -> bool {
        matches!(self.phase, Phase::Polling { .. })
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
        self.is_put_or_patch() && (self.is_running() || self.phase == Phase::Watching)
    }

    /// Whether it may yet show that the resource exists, and so holds up the deletion of its group or type.
    pub fn holds(&self) -> bool {
        match self.phase {
            Phase::Forwarding => true,
            Phase::Polling { doubted, failing_since, .. } => {
                let is_likely_over = doubted && failing_since.is_some();
                self.intent.verb != Verb::Delete && !is_likely_over
            }
            Phase::Watching | Phase::Confirming { .. } => self.is_put_or_patch(),
            Phase::Unknown { answered, .. } => !answered,
            Phase::Failed => false,
        }
    }

    /// Whether it is open, and will end by itself soon or tell when it does, so that waiting for it is of use.
    pub fn is_progressing(&self, now: Millis) -> bool {
        match self.phase {
            Phase::Failed | Phase::Watching | Phase::Unknown { answered: true, .. } => false,
            Phase::Unknown { last, .. } => now < last + POLLS_TRUSTED,
            _ => self.error.is_none() || self.attempts < ATTEMPTS_WORTH_AWAITING,
        }
    }

    /// Takes over the duties of a later operation that is in the same trouble, if it can.
    pub(super) fn absorb(&mut self, later: &Self) -> bool {
        let is_same_verb = self.intent.verb == later.intent.verb;
        // Those that have not failed yet each have a caller waiting, and an event to make.
        let have_both_failed = self.attempts > 0 && later.attempts > 0;
        match (&mut self.phase, &later.phase) {
            (
                Phase::Unknown { first, last, answered },
                &Phase::Unknown { first: later_first, last: later_last, answered: later_answered },
            ) if is_same_verb => {
                *first = if *answered { later_first } else { later_first.min(*first) };
                *last = later_last.max(*last);
                *answered &= later_answered;
            }
            (Phase::Confirming { succeeded }, &Phase::Confirming { succeeded: later_succeeded })
                if is_same_verb && have_both_failed =>
            {
                *succeeded |= later_succeeded;
            }
            (Phase::Failed, Phase::Failed) if later.since > self.since => *self = later.clone(),
            (Phase::Failed, Phase::Failed) => return true,
            _ => return false,
        }
        self.keeps_place |= later.keeps_place;
        self.since = self.since.max(later.since);
        self.due = self.due.min(later.due);
        self.intent = later.intent.clone();
        if later.error.is_some() {
            self.error = later.error.clone();
        }
        true
    }
}
