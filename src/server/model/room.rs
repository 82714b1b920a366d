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
const OF_MANY_SCOPES: Use = Use { records: 100_000, bytes: 64 << 20 };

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
        [plane, _] => Some((plane, OF_MANY_SCOPES)),
        [_, subscription, _] => Some((subscription, OF_ONE_OWNER)),
        _ => None,
    }
}

/// All rooms that a record is in. A subscription's Owner can make any number of groups, each with a room of its own,
/// so all that is in a subscription also shares one. Its key ends with a slash.
fn rooms_of(id: &ResourceId) -> impl Iterator<Item = (String, Use)> {
    let own = room_of(id).map(|(key, limit)| (key.to_owned(), limit));
    let subscription = id.subscription_key().filter(|key| *key != id.key());
    own.into_iter().chain(subscription.map(|key| (format!("{key}/"), OF_MANY_SCOPES)))
}

impl Rooms {
    pub fn add(&mut self, record: &Record) {
        for (key, _) in rooms_of(&record.id) {
            let used = self.0.entry(key).or_default();
            used.records += 1;
            used.bytes += record.bytes;
        }
    }

    pub fn remove(&mut self, record: &Record) {
        for (key, _) in rooms_of(&record.id) {
            let Some(used) = self.0.get_mut(&key) else { continue };
            used.records -= 1;
            used.bytes -= record.bytes;
            if used.records == 0 {
                self.0.remove(&key);
            }
        }
    }

    /// Refuses a record of about `bytes` that would make a full room fuller.
    pub fn require(&self, id: &ResourceId, old: Option<&Record>, bytes: usize) -> Result<(), ApiError> {
        for (key, limit) in rooms_of(id) {
            let used = self.0.get(&key).copied().unwrap_or_default();
            let has_too_many = old.is_none() && used.records >= limit.records;
            let grows = old.is_none_or(|old| bytes > old.bytes);
            if has_too_many || (grows && used.bytes >= limit.bytes) {
                let room = crate::arm::spelled(key.trim_end_matches('/'));
                let Use { records, bytes } = limit;
                let message = format!("{room} may hold {records} records, with {} MiB in all.", bytes >> 20);
                return Err(ApiError::conflict("TooManyRecords", message).about(id));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arm::Tags;
    use crate::server::model::record::Kind;

    fn role(subscription: &str, group: usize) -> Record {
        let scope = format!("/subscriptions/{subscription}/resourceGroups/g{group}");
        let id = format!("{scope}/providers/System.Authorization/roleDefinitions/r").parse().unwrap();
        let content = Kind::Role.parse(serde_json::json!({"actions": ["*"]})).unwrap();
        Record { bytes: 1 << 20, ..Record::after(None, "", &id, Tags::new(), content, jiff::Timestamp::now(), 0) }
    }

    #[test]
    fn the_groups_of_a_subscription_share_a_room() {
        let mut rooms = Rooms::default();
        (0..64).for_each(|group| rooms.add(&role("pay", group)));
        assert!(rooms.require(&role("pay", 64).id, None, 1).is_err());
        assert!(rooms.require(&role("shop", 64).id, None, 1).is_ok());
        rooms.remove(&role("pay", 0));
        assert!(rooms.require(&role("pay", 64).id, None, 1).is_ok());
    }
}
