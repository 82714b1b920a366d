//! The resources that this replica knows to be listed as running, so that reads of all others need no database.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use parking_lot::RwLock;

use super::sql::Dialect;
use super::{Error, KeyRange, Store};
use crate::arm::{Change, ResourceId, Verb, is_terminal};
use crate::sdk::crypto::fingerprint;
use crate::server::model::tracking::Announcement;

const EVENTS_AT_ONCE: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum RunningState {
    Changing,
    Deleting,
}

impl RunningState {
    fn of(state: &str) -> Option<Self> {
        match state {
            _ if is_terminal(state) => None,
            _ if state.eq_ignore_ascii_case("Deleting") => Some(Self::Deleting),
            _ => Some(Self::Changing),
        }
    }
}

/// By the hash of the key. It is only a hint: one too many costs a look at the database.
#[derive(Default)]
pub struct Running(RwLock<HashMap<i64, RunningState>>);

impl Running {
    pub fn state(&self, id: &ResourceId) -> Option<RunningState> {
        let running = self.0.read();
        if running.is_empty() { None } else { running.get(&fingerprint(&[id.key()])).copied() }
    }

    pub fn forget(&self, id: &ResourceId) {
        self.set(fingerprint(&[id.key()]), None);
    }

    pub(super) fn announced(&self, events: &[Announcement]) {
        let Some(event) = events.last() else { return };
        let item = &event.row.item;
        let state = if event.change == Change::Deleted { None } else { RunningState::of(&item.provisioning_state) };
        if state.is_some() || !self.0.read().is_empty() {
            self.set(fingerprint(&[item.id.key()]), state);
        }
    }

    fn set(&self, subject: i64, running_state: Option<RunningState>) {
        match running_state {
            Some(running_state) => self.0.write().insert(subject, running_state),
            None => self.0.write().remove(&subject),
        };
    }
}

impl Store {
    /// Learns of the operations that were open before this start. Returns the number to go on from.
    pub async fn recall_running(&self) -> Result<i64, Error> {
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
    pub async fn hear_of_running(&self, after: i64) -> Result<i64, Error> {
        let mut reader = self.reader().await?;
        if reader.dialect() == Dialect::Sqlite || after >= *self.signals.events.borrow() {
            return Ok(after);
        }
        // Quotes in a tag are escaped, and the state comes after the tags.
        let state = r#"CASE WHEN cause LIKE '["ucp.resource.deleted"%' THEN 'Succeeded'
                       ELSE split_part(split_part(item, '},"provisioningState":"', 2), '"', 1) END"#;
        let source = "FROM events WHERE number > $1 ORDER BY number LIMIT $2";
        let rows = reader.select(&["number", "subject", state], source, &[after.into(), EVENTS_AT_ONCE.into()]).await?;
        let mut last = after;
        for mut fields in rows.iter() {
            last = fields.int()?;
            self.running.set(fields.int()?, RunningState::of(fields.text()?));
        }
        Ok(last)
    }
}
