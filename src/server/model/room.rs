//! How much memory the records of one group, subscription or provider, and the scopes in one plane, may take on
//! every replica.

use std::collections::HashMap;

use super::record::Record;
use super::topics;
use crate::arm::{ApiError, ResourceId};

#[derive(Clone, Copy, Default, PartialEq)]
struct Use {
    records: usize,
    bytes: usize,
}

const OF_ONE_OWNER: Use = Use { records: 10_000, bytes: 32 << 20 };
const OF_ALL_SCOPES: Use = Use { records: 100_000, bytes: 64 << 20 };

/// What is in use, by the key of the group, subscription or provider; or of the plane, for the scopes in it.
#[derive(Default)]
pub struct Rooms(HashMap<String, Use>);

/// The room that a record is in, and its size. What only an Owner of the plane can write is in none.
fn room_of(id: &ResourceId) -> Option<(&str, Use)> {
    if !id.is_scope() {
        let topic = topics::of_record(id);
        return (topic != id.plane_key()).then_some((topic, OF_ONE_OWNER));
    }
    // A team's groups fill its own room, so that it cannot use up the plane's.
    match id.scope_keys().collect::<Vec<_>>()[..] {
        [plane, _] => Some((plane, OF_ALL_SCOPES)),
        [_, subscription, _] => Some((subscription, OF_ONE_OWNER)),
        _ => None,
    }
}

impl Rooms {
    pub fn add(&mut self, record: &Record) {
        let Some((key, _)) = room_of(&record.id) else { return };
        let used = self.0.entry(key.to_owned()).or_default();
        used.records += 1;
        used.bytes += record.bytes;
    }

    pub fn remove(&mut self, record: &Record) {
        let Some((key, _)) = room_of(&record.id) else { return };
        let Some(used) = self.0.get_mut(key) else { return };
        used.records -= 1;
        used.bytes -= record.bytes;
        if used.records == 0 {
            self.0.remove(key);
        }
    }

    /// Refuses a record of about `bytes` that would make a full room fuller.
    pub fn require(&self, id: &ResourceId, old: Option<&Record>, bytes: usize) -> Result<(), ApiError> {
        let Some((key, limit)) = room_of(id) else { return Ok(()) };
        let used = self.0.get(key).copied().unwrap_or_default();
        let has_too_many = old.is_none() && used.records >= limit.records;
        let grows = old.is_none_or(|old| bytes > old.bytes);
        if has_too_many || (grows && used.bytes >= limit.bytes) {
            let room = crate::arm::spelled(key);
            let message = format!("{room} may hold {} records, with {} MiB in all.", limit.records, limit.bytes >> 20);
            return Err(ApiError::conflict("TooManyRecords", message).about(id));
        }
        Ok(())
    }
}
