//! The time by which work falls due: the database's clock, which all replicas share, kept from going back.
//!
//! When that clock is set back, the difference is added to a skew that is stored with the next commit. Times that
//! are shown to people leave the skew out.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::arm::time::{Millis, SECOND, millis};

/// Smaller steps cannot be told from delays, and do no harm.
const SMALLEST_STEP: Millis = 2 * SECOND;
/// An answer that took longer may be old by now, and cannot set the time back.
const PROMPT: Duration = Duration::from_millis(250);

/// What the database says of the time.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub wall: Millis,
    pub skew: Millis,
    /// The steady time of the last commit.
    pub last_commit: Millis,
}

struct Anchor {
    time: Millis,
    at: Instant,
    skew: Millis,
}

impl Anchor {
    fn time_at(&self, instant: Instant) -> Millis {
        self.time + millis(instant.saturating_duration_since(self.at))
            - millis(self.at.saturating_duration_since(instant))
    }
}

pub struct Clock(Mutex<Anchor>);

impl Default for Clock {
    fn default() -> Self {
        Self(Mutex::new(Anchor { time: 0, at: Instant::now(), skew: 0 }))
    }
}

impl Clock {
    pub fn now(&self) -> Millis {
        self.0.lock().time_at(Instant::now())
    }

    /// How far [`Self::now`] is ahead of the calendar.
    pub fn skew(&self) -> Millis {
        self.0.lock().skew
    }

    /// Takes the answer to a question that was sent at `asked`.
    pub(super) fn set(&self, reading: Reading, asked: Instant) {
        let mut anchor = self.0.lock();
        let earliest = anchor.time_at(asked).max(reading.last_commit);
        anchor.skew = anchor.skew.max(reading.skew);
        let has_stepped_back = reading.wall + anchor.skew + SMALLEST_STEP < earliest;
        if has_stepped_back {
            tracing::warn!("the database's clock was set back; work stays due as it was");
            anchor.skew = earliest - reading.wall;
        }
        let told = reading.wall + anchor.skew;
        let at = Instant::now();
        anchor.time = if at - asked < PROMPT { told } else { told.max(anchor.time_at(at)) };
        anchor.at = at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arm::time::{DAY, HOUR};

    #[test]
    fn time_goes_on_when_the_clock_is_set_back_while_running_or_stopped() {
        let running = Clock::default();
        running.set(Reading { wall: DAY, skew: 0, last_commit: 0 }, Instant::now());
        running.set(Reading { wall: DAY - HOUR, skew: 0, last_commit: 0 }, Instant::now());
        let restarted = Clock::default();
        restarted.set(Reading { wall: DAY - HOUR, skew: 0, last_commit: DAY }, Instant::now());
        for clock in [running, restarted] {
            assert!(clock.now() >= DAY && clock.skew() >= HOUR);
        }
    }
}
