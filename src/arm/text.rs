//! Values as text, and text cut to a limit or into pieces.

use serde_json::Value;

/// A string without its quotes, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// `str::to_lowercase`, which copies only what it may change.
#[cfg(feature = "server")]
pub fn lowercase(text: &str) -> std::borrow::Cow<'_, str> {
    let may_change = text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii());
    if may_change { text.to_lowercase().into() } else { text.into() }
}

/// The first characters of a text, or all of it.
pub fn start(text: &str, characters: usize) -> &str {
    if text.len() <= characters {
        return text;
    }
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

/// This is `str::split`, with a search that is several times as fast.
pub struct Pieces<'a> {
    rest: Option<&'a str>,
    separator: u8,
}

/// The separator must be ASCII.
pub fn pieces(text: &str, separator: u8) -> Pieces<'_> {
    Pieces { rest: Some(text), separator }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let rest = self.rest?;
        let end = memchr::memchr(self.separator, rest.as_bytes()).unwrap_or(rest.len());
        self.rest = rest.get(end + 1..);
        rest.get(..end)
    }
}
