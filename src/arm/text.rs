//! Cutting text to a limit.

/// The first characters of a text, or all of it.
pub fn start(text: &str, characters: usize) -> &str {
    if text.len() <= characters {
        return text;
    }
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}
