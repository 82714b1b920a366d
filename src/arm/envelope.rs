//! The part of a resource that the inventory keeps, and how much of it fits.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{RESERVED_NAME, each_field, string};
use super::references::References;
use super::text::start;
use super::{Tags, is_terminal};

#[cfg(feature = "server")]
pub mod request;

const MAX_TAGS: usize = 256;
const MAX_NAME: usize = 512;
const MAX_VALUE: usize = 4096;
const MAX_LOCATION: usize = 256;
/// Of the location and the tags' names and values together.
const MAX_BYTES: usize = 64 << 10;
const MAX_STATE: usize = 128;
const MAX_ETAG: usize = 256;

/// The part of a resource that the inventory keeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope {
    pub location: Option<String>,
    pub tags: Tags,
    /// A resource with no state has succeeded.
    pub state: Option<String>,
    /// Only good for noticing a change, since a digest stands in for a long one.
    pub etag: Option<String>,
    /// Whether the resource has more than this.
    pub truncated: bool,
    /// Whether its `properties` are worth searching for `references`, which takes the type's schema.
    pub may_refer: bool,
    pub references: References,
}

impl Envelope {
    /// What fits of a resource. The order in which its tags were offered makes no difference.
    pub fn fit(location: Option<&str>, tags: Shortlist, state: Option<&str>, etag: Option<&str>) -> Self {
        let mut truncated = tags.is_partial;
        let mut cut = |text: &str, limit| {
            truncated |= is_longer(text, limit);
            start(text, limit).to_owned()
        };
        let location = location.map(|location| cut(location, MAX_LOCATION));
        let state = state.map(|state| cut(state, MAX_STATE));
        let mut room = MAX_BYTES - location.as_ref().map_or(0, String::len);
        let mut kept = Tags::new();
        for mut peers in tags.by_rank {
            peers.retain(|name, value| {
                let left = room.checked_sub(name.len() + value.len());
                room = left.unwrap_or(room);
                truncated |= left.is_none();
                left.is_some()
            });
            // Of two values for one name, that of the better rank stays.
            peers.append(&mut kept);
            kept = peers;
        }
        Self { location, tags: kept, state, etag: etag.map(short_etag), truncated, ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.state.as_deref().is_some_and(|state| !is_terminal(state))
    }
}

/// Which tags are kept first. A row that showed only a `destroy` of several policies would lose its protection.
enum Rank {
    Protects,
    OptsOut,
    Plain,
}

/// The best of any number of tags, by rank and then by name, in bounded memory.
#[derive(Default)]
pub struct Shortlist {
    by_rank: [BTreeMap<String, String>; 3],
    is_partial: bool,
}

impl Shortlist {
    /// Reads a `tags` object. Anything else has no tags.
    pub fn read(tags: &RawValue) -> Self {
        let mut list = Self::default();
        each_field(tags, |name, value| {
            if let Some(value) = tag_text(value) {
                list.offer(name, &value);
            }
            true
        });
        list
    }

    pub fn of(tags: &Tags) -> Self {
        let mut list = Self::default();
        for (name, value) in tags {
            list.offer(name, value);
        }
        list
    }

    pub fn offer(&mut self, name: &str, value: &str) {
        let is_policy = is_removal_policy(name);
        if is_longer(name, MAX_NAME) || is_longer(value, MAX_VALUE) || name.starts_with(RESERVED_NAME) {
            self.is_partial = true;
            // Part of a value would match filters that the whole does not.
            if !is_policy {
                return;
            }
        }
        let rank = match (is_policy, value) {
            (true, "destroy") => Rank::OptsOut,
            (true, _) => Rank::Protects,
            (false, _) => Rank::Plain,
        };
        let is_full = self.len() == MAX_TAGS;
        let peers = &mut self.by_rank[rank as usize];
        let is_last = peers.last_key_value().is_none_or(|(last, _)| last.as_str() < name);
        if is_full && is_last && !is_policy {
            self.is_partial = true;
            return;
        }
        peers.insert(name.to_owned(), start(value, MAX_VALUE).to_owned());
        if self.len() > MAX_TAGS {
            self.is_partial = true;
            if let Some(worst) = self.by_rank.iter_mut().rfind(|tags| !tags.is_empty()) {
                worst.pop_last();
            }
        }
    }

    fn len(&self) -> usize {
        self.by_rank.iter().map(BTreeMap::len).sum()
    }
}

/// Without case, as the guard on stateful resources reads it.
fn is_removal_policy(name: &str) -> bool {
    const NAME: &str = "removalpolicy";
    name.len() >= NAME.len() && name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).eq(NAME.chars())
}

/// A tag's value as text; nothing for `null`.
fn tag_text(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = value.get();
    if json == "null" {
        return None;
    }
    if let Some(text) = string(value) {
        return Some(text);
    }
    if json.len() > MAX_BYTES {
        return Some(json.into());
    }
    Some(serde_json::from_str::<Value>(json).map_or(json.into(), |value| value.to_string().into()))
}

fn short_etag(etag: &str) -> String {
    if etag.len() > MAX_ETAG { super::digest::sha256_hex(etag) } else { etag.to_owned() }
}

fn is_longer(text: &str, characters: usize) -> bool {
    start(text, characters).len() < text.len()
}

#[cfg(test)]
mod tests;
