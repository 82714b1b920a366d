//! What is committed: text, with the version of the commit that wrote it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::super::{Entry, Pending, Row};
use super::Checked;
use super::world::{RESOURCES, id_of};
use crate::arm::{Change, Item};

/// A value as it was read back from its text.
#[derive(Clone)]
pub struct Versioned<T> {
    pub value: T,
    pub version: i64,
}

/// A resource's two rows, as the database has them or as a replica has read them.
#[derive(Clone, Default)]
pub struct Rows {
    pub listed: Option<Versioned<Row>>,
    pub work: Option<Versioned<Pending>>,
}

#[derive(Default)]
pub struct Database {
    /// The last number that a commit drew.
    pub number: i64,
    pub resources: [Rows; RESOURCES],
    pub child_check: Option<Versioned<super::super::ChildCheck>>,
    pub is_group_deleted: bool,
}

pub fn reloaded<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let saved = serde_json::to_string(value).unwrap();
    serde_json::from_str(&saved).unwrap()
}

fn version_of<T>(stored: &Option<Versioned<T>>) -> Option<i64> {
    stored.as_ref().map(|stored| stored.version)
}

impl Rows {
    pub fn row(&self) -> Option<&Row> {
        self.listed.as_ref().map(|listed| &listed.value)
    }

    pub fn pending(&self) -> Option<&Pending> {
        self.work.as_ref().map(|work| &work.value)
    }

    pub fn entry(&self, target: usize) -> Entry {
        // The queue, which knows only the key, may be the first of a turn to ask for it.
        let id = self.row().map_or_else(|| id_of(target).key().parse().unwrap(), |row| row.item.id.clone());
        let pending = self.pending().cloned().unwrap_or_else(|| Pending::new(id));
        Entry::new(self.row().cloned().map(Into::into), pending)
    }

    /// An absent row has no version, so one that came and went meanwhile goes unnoticed, as in the store.
    pub fn has_versions_of(&self, other: &Self) -> bool {
        version_of(&self.listed) == version_of(&other.listed) && version_of(&self.work) == version_of(&other.work)
    }

    pub fn is_row_changed_in(&self, entry: &Entry) -> bool {
        self.row() != entry.row.as_deref() || !entry.announcements.is_empty()
    }

    pub fn is_pending_changed_in(&self, entry: &Entry) -> bool {
        let is_open = !entry.pending.operations.is_empty();
        self.pending() != is_open.then_some(&entry.pending)
    }
}

impl Database {
    pub fn next_number(&mut self) -> i64 {
        self.number += 1;
        self.number
    }

    /// Writes what differs between `entry` and the rows that it was made from.
    pub fn write(&mut self, target: usize, read: &Rows, entry: &Entry) -> Checked {
        if entry.id().as_str() != id_of(target).as_str() {
            return Err(format!("{} is misspelled", entry.id()));
        }
        let version = self.next_number();
        if read.is_row_changed_in(entry) {
            check_events(self.resources[target].row(), entry)?;
            let mut row = entry.row.as_deref().cloned();
            if let Some(row) = &mut row {
                row.item = reloaded(&row.item);
                if entry.announcements.iter().any(|event| event.number == row.number) {
                    row.number = self.next_number();
                }
            }
            self.resources[target].listed = row.map(|value| Versioned { value, version });
        }
        if read.is_pending_changed_in(entry) {
            let value = reloaded(&entry.pending);
            if value != entry.pending {
                return Err(format!("{:?} was read back as {value:?}", entry.pending));
            }
            let is_open = !value.operations.is_empty();
            self.resources[target].work = is_open.then_some(Versioned { value, version });
        }
        Ok(())
    }
}

/// Replays the new events as a follower of the feed would.
fn check_events(old: Option<&Row>, entry: &Entry) -> Checked {
    let mut replayed: Option<&Item> = old.map(|row| &row.item);
    for event in &entry.announcements {
        let is_creation = event.change == Change::Created;
        if is_creation != replayed.is_none() {
            return Err(format!("{:?} follows {replayed:?}", event.change));
        }
        replayed = match event.change {
            Change::Deleted => None,
            _ => Some(&event.row.item),
        };
    }
    if replayed != entry.row.as_ref().map(|row| &row.item) {
        return Err("the events do not add up to the row".into());
    }
    Ok(())
}
