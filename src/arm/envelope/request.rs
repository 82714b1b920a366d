//! Holding a PUT or PATCH to the limits of an envelope.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::{MAX_BYTES, MAX_LOCATION, MAX_NAME, MAX_TAGS, MAX_VALUE, is_longer, tag_text};
use crate::arm::json::{each_field, each_wanted_field, string};
use crate::arm::message::invalid;
use crate::arm::{ApiError, Item};

/// A PATCH may remove any number of tags, but only this many make room for those that it sets.
const MAX_REMOVALS_NOTED: usize = 16 * MAX_TAGS;

/// The sizes of what a body sets.
#[derive(Default)]
pub struct Asked {
    location: Option<usize>,
    /// The bytes of each tag's name and value.
    set: BTreeMap<String, usize>,
    removed: BTreeSet<String>,
    tags_read: usize,
}

impl Asked {
    /// Stops at the first thing past a limit. A body that is no JSON object is for its provider to refuse.
    pub fn read(body: &[u8]) -> Result<Self, ApiError> {
        let mut asked = Self::default();
        // Go and .NET providers read field names without case.
        let is_limited = |field: &str| field.eq_ignore_ascii_case("location") || field.eq_ignore_ascii_case("tags");
        let mut outcome = Ok(());
        each_wanted_field(body, is_limited, |field, value| {
            let is_tags = field.eq_ignore_ascii_case("tags");
            outcome = if is_tags { asked.note_tags(value) } else { asked.note_location(value) };
            outcome.is_ok()
        });
        outcome?;
        if asked.location.unwrap_or(0) + asked.set.values().sum::<usize>() > MAX_BYTES {
            return Err(too_large());
        }
        Ok(asked)
    }

    fn note_location(&mut self, value: &RawValue) -> Result<(), ApiError> {
        let Some(location) = string(value) else { return Ok(()) };
        if is_longer(&location, MAX_LOCATION) {
            return Err(invalid(format!("A location may have {MAX_LOCATION} characters.")).about("location"));
        }
        self.location = Some(location.len());
        Ok(())
    }

    fn note_tags(&mut self, tags: &RawValue) -> Result<(), ApiError> {
        let mut outcome = Ok(());
        each_field(tags, |name, value| {
            outcome = self.note_tag(name, value);
            outcome.is_ok()
        });
        outcome
    }

    fn note_tag(&mut self, name: &str, value: &RawValue) -> Result<(), ApiError> {
        let Some(value) = tag_text(value) else {
            if self.removed.len() < MAX_REMOVALS_NOTED {
                self.removed.insert(name.to_owned());
            }
            return Ok(());
        };
        if is_longer(name, MAX_NAME) {
            return Err(refusal(format!("A tag's name may have {MAX_NAME} characters.")));
        }
        if is_longer(&value, MAX_VALUE) {
            return Err(refusal(format!("A tag's value may have {MAX_VALUE} characters, and '{name}' has more.")));
        }
        self.tags_read += 1;
        if self.tags_read > MAX_TAGS {
            return Err(too_many());
        }
        self.set.insert(name.to_owned(), name.len() + value.len());
        Ok(())
    }

    /// Refuses a PATCH whose merge into what is listed would pass a limit, or go further past it.
    pub fn check_merge(&self, listed: &Item) -> Result<(), ApiError> {
        if self.set.is_empty() && self.location.is_none() {
            return Ok(());
        }
        let mut old_bytes = listed.location.as_ref().map_or(0, String::len);
        let mut bytes = self.location.unwrap_or(old_bytes) + self.set.values().sum::<usize>();
        let mut count = self.set.len();
        for (name, value) in &listed.tags {
            old_bytes += name.len() + value.len();
            let stays = !self.set.contains_key(name) && !self.removed.contains(name);
            if stays {
                count += 1;
                bytes += name.len() + value.len();
            }
        }
        if count > MAX_TAGS.max(listed.tags.len()) {
            return Err(too_many());
        }
        if bytes > MAX_BYTES.max(old_bytes) {
            return Err(too_large());
        }
        Ok(())
    }
}

fn refusal(reason: String) -> ApiError {
    invalid(reason).about("tags")
}

fn too_many() -> ApiError {
    refusal(format!("A resource may have {MAX_TAGS} tags, and this would give it more."))
}

fn too_large() -> ApiError {
    refusal(format!("A resource's tags and location may take {} KiB in all.", MAX_BYTES >> 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_is_not_utf8_hides_no_later_one() {
        let location = format!(r#""location":"{}"}}"#, "x".repeat(MAX_LOCATION + 1));
        let body = [b"{\"properties\":{\"note\":\"caf\xe9\"},", location.as_bytes()].concat();
        let refusal = Asked::read(&body).err().unwrap();
        assert_eq!(refusal.detail.target.as_deref(), Some("location"));
    }
}
