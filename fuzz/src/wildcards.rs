//! A pattern matches just what the plain definition of `*` says.

use crate::arm::wildcard::matches;

pub fn check(input: &str) {
    let Some((pattern, text)) = input.split_once(' ') else { return };
    // Whether the pattern so far matches the text up to each byte.
    let mut reaches = vec![false; text.len() + 1];
    reaches[0] = true;
    for wanted in pattern.bytes() {
        let before = reaches.clone();
        for end in 0..=text.len() {
            reaches[end] = match wanted {
                b'*' => before[end] || (end > 0 && reaches[end - 1]),
                _ => end > 0 && before[end - 1] && text.as_bytes()[end - 1] == wanted,
            };
        }
    }
    assert_eq!(matches(pattern, text), reaches[text.len()]);
}
