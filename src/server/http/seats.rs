//! Room for one listener's connections.
//!
//! A connection is a stranger until a request on it is authenticated, and from then on is part of that principal's
//! share. Strangers have the room that is left, and the oldest of them is closed to let a new one in.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::arm::ApiError;
use crate::server::shares::{self, Ledger, Party, Share};
use crate::server::telemetry::Metrics;

/// Room beyond the limit, so that callers of a full server can be told so.
const MAX_SPARE: usize = 512;

pub struct Seats {
    room: usize,
    known: Arc<Ledger>,
    /// The task of each, by order of arrival.
    strangers: Mutex<BTreeMap<u64, Option<AbortHandle>>>,
    metrics: Arc<Metrics>,
}

impl Seats {
    pub fn new(max: usize, metrics: &Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            room: max + max.min(MAX_SPARE),
            known: shares::connections(max, metrics),
            strangers: Mutex::default(),
            metrics: metrics.clone(),
        })
    }

    /// Seats the connection that arrived as `number`, and has `spawn` start its task.
    pub fn admit(self: &Arc<Self>, number: u64, spawn: impl FnOnce(Seat) -> AbortHandle) {
        let strangers = self.strangers.lock().len();
        if strangers + self.known.total() >= self.room {
            self.close_oldest_stranger();
        }
        self.strangers.lock().insert(number, None);
        let task = spawn(Seat { seats: self.clone(), number, share: OnceLock::new() });
        if let Some(stranger) = self.strangers.lock().get_mut(&number) {
            *stranger = Some(task);
        }
    }

    /// Returns whether there was one.
    pub fn close_oldest_stranger(&self) -> bool {
        let oldest = self.strangers.lock().pop_first();
        let Some((_, Some(task))) = oldest else { return false };
        self.metrics.shed("connections");
        task.abort();
        true
    }
}

pub struct Seat {
    seats: Arc<Seats>,
    number: u64,
    share: OnceLock<Share>,
}

impl Seat {
    pub fn party(&self) -> Party {
        self.share.get().map_or(Party::STRANGERS, Share::party)
    }

    /// Counts the connection as `party`'s, unless it is already somebody's.
    pub fn claim(&self, party: Party) -> Result<(), ApiError> {
        if self.share.get().is_some() {
            return Ok(());
        }
        // Under the lock, as the streams of one HTTP/2 connection may all get here at once.
        let mut strangers = self.seats.strangers.lock();
        if self.share.get().is_none() {
            let share = self.seats.known.take_one(party)?;
            self.share.get_or_init(|| share);
            strangers.remove(&self.number);
        }
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.strangers.lock().remove(&self.number);
    }
}
