//! Whether one address of a provider is in use or set aside, judged by what has come of the calls to it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::arm::ErrorDetail;
use crate::sdk::summary::InstanceStatus;

/// One fault may be that of the request. This many in a row are the address's.
const MAX_FAULTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// An address in use is probed once it has not been heard from for this long.
const QUIET: Duration = Duration::from_secs(5);

/// What a call or a probe shows.
pub enum Sign {
    Answered,
    /// A probe got a connection.
    Connected,
    /// A 5xx, a 401, or a reply that broke off.
    Faulty(ErrorDetail),
    /// It took a request, and did not answer in time.
    Silent(ErrorDetail),
    Unreachable(ErrorDetail),
}

/// The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    InUse,
    /// Trying it risks nothing, since a request that finds no connection is not sent.
    Unreachable,
    Failing,
}

#[derive(Clone)]
pub struct Aside {
    pub error: ErrorDetail,
    pub since: Timestamp,
    rank: Rank,
    next_trial: Instant,
    pause: Duration,
}

#[derive(Clone, Default)]
pub struct Standing {
    heard: Option<Instant>,
    faults: u32,
    pub aside: Option<Aside>,
}

impl Standing {
    pub fn note(&mut self, sign: Sign, now: Instant) {
        self.heard = Some(now);
        match sign {
            Sign::Answered => {
                self.faults = 0;
                self.aside = None;
            }
            Sign::Connected => drop(self.aside.take_if(|aside| aside.rank == Rank::Unreachable)),
            Sign::Faulty(error) => {
                self.faults = self.faults.saturating_add(1);
                if self.faults >= MAX_FAULTS || self.aside.is_some() {
                    self.set_aside(Rank::Failing, error, now);
                }
            }
            Sign::Silent(error) => self.set_aside(Rank::Failing, error, now),
            Sign::Unreachable(error) => self.set_aside(Rank::Unreachable, error, now),
        }
    }

    fn set_aside(&mut self, rank: Rank, error: ErrorDetail, now: Instant) {
        self.aside = Some(match self.aside.take() {
            Some(aside) => Aside { rank, error, ..aside },
            None => Aside { rank, error, since: Timestamp::now(), next_trial: now + FIRST_PAUSE, pause: FIRST_PAUSE },
        });
    }

    pub fn rank(&self) -> Rank {
        self.aside.as_ref().map_or(Rank::InUse, |aside| aside.rank)
    }

    pub fn status(&self) -> InstanceStatus {
        match (&self.aside, self.heard) {
            (Some(_), _) => InstanceStatus::Failing,
            (None, Some(_)) => InstanceStatus::Healthy,
            (None, None) => InstanceStatus::Unknown,
        }
    }

    /// Whether a read should now try an address that takes connections but fails. A yes puts off the next one.
    pub fn claim_trial(&mut self, now: Instant) -> bool {
        let is_due = |aside: &&mut Aside| aside.rank == Rank::Failing && aside.next_trial <= now;
        let Some(aside) = self.aside.as_mut().filter(is_due) else { return false };
        aside.pause = LONGEST_PAUSE.min(aside.pause * 2);
        aside.next_trial = now + aside.pause;
        true
    }

    pub fn needs_probe(&self, now: Instant) -> bool {
        self.rank() == Rank::Unreachable || self.heard.is_none_or(|heard| now - heard >= QUIET)
    }
}
