//! Reading JSON as other languages write it. Every body, of a request or a reply, is decoded here.

use serde::{Deserialize, Deserializer};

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
