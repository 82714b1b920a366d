//! Which records a decision depends on, coarsely enough to be checked in one query.
//!
//! Each record has one topic: its group, its subscription, its provider, or else its plane. A decision about anything depends on the
//! topics above it. So it stands for as long as no record of those topics changes, whatever other teams do.

use std::ops::RangeInclusive;

use super::keys::{REGISTRATIONS, provider_key};
use crate::arm::ResourceId;

pub type TopicRange = RangeInclusive<String>;

pub fn of_record(id: &ResourceId) -> &str {
    let is_registration = id.key()[id.plane_key().len()..].starts_with(REGISTRATIONS);
    let provider = if is_registration { id.lineage().nth(2) } else { None };
    provider.unwrap_or(id.nearest_scope_key())
}

pub fn all() -> TopicRange {
    "/".to_owned()..="0".to_owned()
}

/// The topics that bear on a resource or a record and, if asked for, all others within its own.
pub fn around(id: &ResourceId, with_all_below: bool) -> Vec<TopicRange> {
    let only = |topic: &str| topic.to_owned()..=topic.to_owned();
    let own = of_record(id);
    let mut topics: Vec<_> = id.scope_keys().map(only).collect();
    topics.push(only(&provider_key(id)));
    if own != id.nearest_scope_key() {
        topics.push(only(own));
    }
    if with_all_below {
        topics.push(format!("{own}/")..=format!("{own}0"));
    }
    topics
}
