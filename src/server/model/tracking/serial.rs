//! The numbers of operations, tickets and ETags, which a replica draws without asking the database.

/// How many starts may lie between two replicas that run at once, and still never draw the same number.
const STRIDE: i64 = 1024;

/// The last number drawn. Each replica has a remainder of its own, so no number is drawn twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Serial(i64);

impl Serial {
    /// For the `start`th start, when commits have reached `committed`. Its numbers lie far above those of events.
    pub fn new(committed: i64, start: i64) -> Self {
        Self(committed.saturating_mul(STRIDE) + start % STRIDE)
    }

    pub fn next(&mut self) -> i64 {
        self.0 += STRIDE;
        self.0
    }

    pub fn last(self) -> i64 {
        self.0
    }

    /// Makes all later numbers greater than one that another replica drew.
    pub fn pass(&mut self, number: i64) {
        if number > self.0 {
            self.0 += (number - self.0) / STRIDE * STRIDE;
        }
    }
}
