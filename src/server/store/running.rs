//! The resources that this replica knows to be listed as running, so that reads of all others need no database.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use parking_lot::{Mutex, RwLock};

use super::sql::Dialect;
use super::{Error, KeyRange, Store};
use crate::arm::{Change, ResourceId, Verb, is_terminal};
use crate::sdk::crypto::fingerprint;
use crate::server::model::tracking::Announcement;

const EVENTS_AT_ONCE: usize = 20_000;

/// Each is a bit of an event's column `what`, above those of its type.
#[derive(Clone, Copy, PartialEq)]
pub enum RunningState {
    Changing = 1 << 23,
    Deleting = 1 << 24,
}

impl RunningState {
    /// How an event leaves its resource.
    pub(super) fn after(event: &Announcement) -> Option<Self> {
        if event.change == Change::Deleted { None } else { Self::of(&event.row.item.provisioning_state) }
    }

    fn in_bits(what: i64) -> Option<Self> {
        [Self::Changing, Self::Deleting].into_iter().find(|state| what & *state as i64 != 0)
    }

    fn of(state: &str) -> Option<Self> {
        match state {
            _ if is_terminal(state) => None,
            _ if state.eq_ignore_ascii_case("Deleting") => Some(Self::Deleting),
            _ => Some(Self::Changing),
        }
    }
}

#[derive(Default)]
pub struct Running {
    /// By the hash of the key. It is only a hint: one too many costs a look at the database.
    states: RwLock<HashMap<i64, RunningState>>,
    /// The number up to which commits are known.
    heard: Mutex<Option<i64>>,
}

impl Running {
    pub fn state(&self, id: &ResourceId) -> Option<RunningState> {
        let running = self.states.read();
        if running.is_empty() { None } else { running.get(&fingerprint(&[id.key()])).copied() }
    }

    pub fn forget(&self, id: &ResourceId) {
        self.set(fingerprint(&[id.key()]), None);
    }

    pub(super) fn announced(&self, events: &[Announcement]) {
        let Some(event) = events.last() else { return };
        let state = RunningState::after(event);
        if state.is_some() || !self.states.read().is_empty() {
            self.set(fingerprint(&[event.row.item.id.key()]), state);
        }
    }

    fn set(&self, subject: i64, running_state: Option<RunningState>) {
        match running_state {
            Some(running_state) => self.states.write().insert(subject, running_state),
            None => self.states.write().remove(&subject),
        };
    }
}

impl Store {
    /// Learns what has been listed as running since the last call that worked.
    pub async fn follow_running(&self) {
        let heard = *self.running.heard.lock();
        let more = match heard {
            Some(after) => self.hear_of_running(after).await,
            None => self.recall_running().await,
        };
        *self.running.heard.lock() = more.ok().or(heard);
    }

    /// Learns of the operations that were open before this start. Returns the number to go on from.
    async fn recall_running(&self) -> Result<i64, Error> {
        let number = self.reader().await?.counters().await?.number;
        let mut open = self.pending(KeyRange::below(""));
        while let Some(pending) = open.try_next().await? {
            let is_deleting = pending.operations.iter().any(|op| op.intent.verb == Verb::Delete);
            let state = if is_deleting { RunningState::Deleting } else { RunningState::Changing };
            self.running.set(fingerprint(&[pending.id.key()]), Some(state));
        }
        Ok(number)
    }

    /// Learns what other replicas have listed since a number. Returns the number to go on from.
    async fn hear_of_running(&self, after: i64) -> Result<i64, Error> {
        let mut reader = self.reader().await?;
        if reader.dialect() == Dialect::Sqlite || after >= *self.signals.events.borrow() {
            return Ok(after);
        }
        let source = "FROM events WHERE number > $1 ORDER BY number LIMIT $2";
        let rows =
            reader.select(&["number", "subject", "what"], source, &[after.into(), EVENTS_AT_ONCE.into()]).await?;
        let mut last = after;
        for mut fields in rows.iter() {
            last = fields.int()?;
            self.running.set(fields.int()?, RunningState::in_bits(fields.int()?));
        }
        Ok(last)
    }
}
