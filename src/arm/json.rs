//! Reading JSON as other languages write it.

use std::borrow::Cow;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// `serde_json` takes an object whose first name begins so for one of its own.
pub const RESERVED_NAME: &str = "$serde_json::private::";

/// A body without what may surround its JSON: white space, and the byte-order mark that .NET writes.
pub fn content(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii()
}

pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(content(body))
}

/// Go's encoder writes an empty list or map as `null`.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// The text of a JSON string, copied only if it has escapes.
pub fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let quoted = value.get().strip_prefix('"')?.strip_suffix('"')?;
    if !quoted.contains('\\') {
        return Some(quoted.into());
    }
    serde_json::from_str::<Text>(value.get()).ok().map(|text| text.0)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Shows an object's fields to `visit` without building them, until it returns false or the JSON is faulty.
pub fn each_field<'a>(object: &'a RawValue, visit: impl FnMut(&str, &'a RawValue) -> bool) {
    let fields = Fields { is_wanted: |_| true, visit };
    let _ = serde_json::Deserializer::from_str(object.get()).deserialize_map(fields);
}

/// The same for some fields of a body. To pass over a value takes less than half as long as to show it.
pub fn each_wanted_field<'a>(
    body: &'a [u8],
    is_wanted: fn(&str) -> bool,
    visit: impl FnMut(&str, &'a RawValue) -> bool,
) {
    let _ = serde_json::Deserializer::from_slice(content(body)).deserialize_map(Fields { is_wanted, visit });
}

struct Fields<F> {
    is_wanted: fn(&str) -> bool,
    visit: F,
}

impl<'a, F: FnMut(&str, &'a RawValue) -> bool> Visitor<'a> for Fields<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = fields.next_key()? {
            if !(self.is_wanted)(&name) {
                fields.next_value::<IgnoredAny>()?;
            } else if !(self.visit)(&name, fields.next_value()?) {
                break;
            }
        }
        Ok(())
    }
}

/// Runs the parsing of `body`. If that is long, the thread's other tasks move to another thread meanwhile.
#[cfg(feature = "server")]
pub fn off_reactor<T>(body: &[u8], parse: impl FnOnce() -> T) -> T {
    use tokio::runtime::{Handle, RuntimeFlavor};
    const QUICKLY_PARSED: usize = 128 << 10;
    let has_threads = || Handle::try_current().is_ok_and(|tokio| tokio.runtime_flavor() == RuntimeFlavor::MultiThread);
    if body.len() > QUICKLY_PARSED && has_threads() { tokio::task::block_in_place(parse) } else { parse() }
}
