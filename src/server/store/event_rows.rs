//! How an event is laid out in its row. The feed and the activity are both read from that one row.
//!
//! A resource's event leaves out what follows from its ID and time, and holds only those earlier values that differ.
//! Release 0.1.0 stored the whole item, and nothing earlier.

use serde_json::value::{RawValue, to_raw_value};

use super::error::Error;
use super::running::RunningState;
use super::sql::{Fields, Value};
use crate::arm::message::to_json;
use crate::arm::time::{Millis, timestamp};
use crate::arm::{Activity, Change, Item, ResourceId, Tags};
use crate::sdk::crypto::fingerprint;
use crate::server::model::catalog::principal_key;
use crate::server::model::search_index;
use crate::server::model::tracking::Origin;

/// In place of the number of the event that created a resource, for the event of a record.
pub(super) const OF_RECORD: i64 = 0;
/// In place of both hashes, in an event of release 0.1.0.
pub(super) const UNHASHED: i64 = 0;
/// The parts of the column `what`, beside the [`RunningState`].
pub(super) const CHANGE_BITS: i64 = 0b11;
pub(super) const TYPE_BITS: i64 = 0x7f_fffc;

/// The ID, staple, location, tags and state; 1 if it is truncated; how long before the event it was created and changed;
/// and what it was before.
type Packed = (ResourceId, Option<ResourceId>, Option<String>, Tags, String, u8, Millis, Millis, Option<Earlier>);
/// Whether it was truncated, and how long before the event it had changed; then the location, tags and state if they differ.
type Earlier = (u8, Millis, Option<[Option<String>; 1]>, Option<Tags>, Option<String>);

pub(super) fn who(principal: &str) -> i64 {
    (fingerprint(&[&principal_key(principal)]) & i64::from(i32::MAX)).max(UNHASHED + 1)
}

pub(super) fn type_bits(resource_type: &str) -> i64 {
    fingerprint(&[&resource_type.to_lowercase()]) & TYPE_BITS
}

pub(super) struct NewEvent<'a> {
    pub number: i64,
    pub time: Millis,
    /// The number of the event that created the resource.
    pub born: i64,
    /// The ID of the record or resource; for a stapled one, of its staple.
    pub home: &'a ResourceId,
    pub resource_type: &'a str,
    pub change: Change,
    pub running: Option<RunningState>,
    pub origin: &'a Origin,
    pub text: String,
}

impl NewEvent<'_> {
    pub fn into_row(self) -> [Value; 9] {
        let Self { number, time, born, home, resource_type, change, running, origin, text } = self;
        let running_bit = running.map_or(0, |state| state as i64);
        [
            number.into(),
            time.into(),
            search_index::group(home).into(),
            fingerprint(&[home.key()]).into(),
            born.into(),
            to_json(&(change.word(), &origin.principal, &origin.correlation)).into(),
            text.into(),
            who(&origin.principal).into(),
            (running_bit | type_bits(resource_type) | change as i64).into(),
        ]
    }
}

pub(super) fn pack(item: &Item, before: Option<&Item>, time: Millis) -> String {
    let age = |then: jiff::Timestamp| time - then.as_millisecond();
    let earlier = before.map(|before| {
        let location = (before.location != item.location).then_some([&before.location]);
        let tags = (before.tags != item.tags).then_some(&before.tags);
        let state = (before.provisioning_state != item.provisioning_state).then_some(&before.provisioning_state);
        (u8::from(before.truncated), age(before.changed_time), location, tags, state)
    });
    let Item { id, staple, location, tags, provisioning_state, truncated, created_time, changed_time, .. } = item;
    to_json(&(
        id,
        staple,
        location,
        tags,
        provisioning_state,
        u8::from(*truncated),
        age(*created_time),
        age(*changed_time),
        earlier,
    ))
}

/// The item, and what it was before if that is known.
pub(super) fn unpack(text: &str, time: Millis) -> Result<(Item, Option<Item>), Error> {
    if text.starts_with('{') {
        return Ok((serde_json::from_str(text)?, None));
    }
    let ago = |age: Millis| timestamp(time.saturating_sub(age));
    let (id, staple, location, tags, provisioning_state, truncated, created, changed, earlier): Packed =
        serde_json::from_str(text)?;
    let item = Item {
        name: id.name().to_owned(),
        resource_type: id.resource_type(),
        id,
        staple,
        location,
        tags,
        provisioning_state,
        truncated: truncated == 1,
        created_time: ago(created),
        changed_time: ago(changed),
    };
    let before = earlier.map(|(truncated, changed, location, tags, state)| {
        let same = item.clone();
        Item {
            location: location.map_or(same.location, |[location]| location),
            tags: tags.unwrap_or(same.tags),
            provisioning_state: state.unwrap_or(same.provisioning_state),
            truncated: truncated == 1,
            changed_time: ago(changed),
            ..same
        }
    });
    Ok((item, before))
}

/// Reads the column `cause`: the change, the principal and the correlation ID.
pub(super) fn read_cause(fields: &mut Fields) -> Result<(Change, String, String), Error> {
    let (change, principal, correlation): (&str, _, _) = fields.json()?;
    Ok((change.parse().map_err(Error::new)?, principal, correlation))
}

/// Reads the columns `time`, `born`, `cause` and `item`. Also returns the ID by which rights to it are judged.
pub(super) fn read_activity(mut fields: Fields) -> Result<(ResourceId, Activity<Box<RawValue>>), Error> {
    let time = fields.int()?;
    let is_of_record = fields.int()? == OF_RECORD;
    let (change, principal, correlation_id) = read_cause(&mut fields)?;
    let (home, id, before, after) = if is_of_record {
        let (id, before, after): (ResourceId, _, _) = fields.json()?;
        (id.clone(), id, before, after)
    } else {
        let (item, earlier) = unpack(fields.text()?, time)?;
        let listed = Some(to_raw_value(&item)?);
        let home = item.home().clone();
        match change {
            Change::Deleted => (home, item.id, listed, None),
            _ => (home, item.id, earlier.as_ref().map(to_raw_value).transpose()?, listed),
        }
    };
    let resource_type = id.resource_type();
    Ok((home, Activity { time: timestamp(time), principal, change, id, resource_type, correlation_id, before, after }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn items() -> impl Strategy<Value = Item> {
        let tags = prop::collection::btree_map("[a\t]", ".{0,1}", 0..2);
        (prop::option::of("[ab]"), tags, "[xy]", 0..1_i64 << 42).prop_map(|(location, tags, state, changed)| Item {
            id: "/planes/radius/p/providers/A.B/c/D".parse().unwrap(),
            name: "D".into(),
            resource_type: "A.B/c".into(),
            location,
            tags,
            provisioning_state: state,
            truncated: changed % 2 == 0,
            staple: "/planes/radius/p/resourcegroups/g/providers/System.Resources/staples/s".parse().ok(),
            created_time: timestamp(7),
            changed_time: timestamp(changed),
        })
    }

    proptest! {
        #![proptest_config(crate::arm::seeded())]

        #[test]
        fn an_event_gives_back_both_items(item in items(), before in prop::option::of(items()), time in 0..1_i64 << 42) {
            prop_assert!(to_json(&item).ends_with(&format!("{}\"}}", item.changed_time)), "the index by change needs this");
            prop_assert_eq!(unpack(&to_json(&item), time).unwrap(), (item.clone(), None));
            prop_assert_eq!(unpack(&pack(&item, before.as_ref(), time), time).unwrap(), (item, before));
        }
    }
}
