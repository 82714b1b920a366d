//! Patterns in which `*` stands for any text.

/// Takes linear time.
pub fn matches(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let first = pieces.next().unwrap_or_default();
    let Some(mut rest) = text.strip_prefix(first) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        // A search begins by reading all of what it looks for.
        if piece.len() > rest.len() {
            return false;
        }
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_wildcard_spans_segments() {
        for pattern in ["*", "*/read", "a.b/*", "a.b/*/read", "a.b/c/d/read", "*c*d*"] {
            assert!(matches(pattern, "a.b/c/d/read"), "{pattern}");
        }
        for pattern in ["", "a.b", "*/write", "a.b/c/read", "*d/read*/read", "b/*"] {
            assert!(!matches(pattern, "a.b/c/d/read"), "{pattern}");
        }
    }
}
