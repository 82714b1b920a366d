//! The blocks and attributes of an HCL file, found without parsing any expression.
//!
//! Only brackets, strings and comments are understood, so no syntax that Terraform accepts is refused here.

/// A block or an attribute.
pub struct Item<'a> {
    /// An attribute's name, or a block's type and labels.
    pub words: Vec<&'a str>,
    /// An attribute's expression, or what is between a block's braces.
    pub content: &'a str,
}

pub fn items(text: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    let mut words = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        if token == "=" {
            let (content, after) = rest.split_at(line_length(rest));
            items.push(Item { words: std::mem::take(&mut words), content: content.trim() });
            rest = after;
        } else if let Some(inside) = token.strip_prefix('{') {
            let content = inside.strip_suffix('}').unwrap_or(inside);
            items.push(Item { words: std::mem::take(&mut words), content });
        } else if token.starts_with(|c| c == '"' || is_in_name(c)) {
            words.push(token.trim_matches('"'));
        }
    }
    items
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// As far as the first line break that is not inside a token.
fn line_length(text: &str) -> usize {
    let mut length = 0;
    while length < text.len() && !text[length..].starts_with('\n') {
        length += token_length(&text[length..]);
    }
    length
}

/// A string, or a pair of brackets, is one token with all that it holds.
fn token_length(text: &str) -> usize {
    let mut closers = Vec::new();
    let mut length = 0;
    while let Some(next) = text[length..].chars().next() {
        let rest = &text[length..];
        if closers.last() == Some(&next) {
            closers.pop();
            length += 1;
        } else if closers.last() == Some(&'"') {
            length += step_in_string(rest, &mut closers);
        } else {
            length += step_in_code(rest, &mut closers);
        }
        if closers.is_empty() {
            break;
        }
    }
    length
}

fn step_in_string(text: &str, closers: &mut Vec<char>) -> usize {
    if text.starts_with("$${") || text.starts_with("%%{") {
        return 3;
    }
    if text.starts_with("${") || text.starts_with("%{") {
        closers.push('}');
        return 2;
    }
    let characters = if text.starts_with('\\') { 2 } else { 1 };
    text.chars().take(characters).map(char::len_utf8).sum()
}

fn step_in_code(text: &str, closers: &mut Vec<char>) -> usize {
    if text.starts_with('#') || text.starts_with("//") {
        return text.find('\n').unwrap_or(text.len());
    }
    if let Some(comment) = text.strip_prefix("/*") {
        return comment.find("*/").map_or(text.len(), |end| end + "/**/".len());
    }
    if text.starts_with("<<") {
        return heredoc_length(text);
    }
    match text.chars().next() {
        Some('{') => closers.push('}'),
        Some('[') => closers.push(']'),
        Some('(') => closers.push(')'),
        Some('"') => closers.push('"'),
        Some(first) if is_in_name(first) => return text.find(|c| !is_in_name(c)).unwrap_or(text.len()),
        _ => {}
    }
    text.ceil_char_boundary(1)
}

fn heredoc_length(text: &str) -> usize {
    let mut lines = text.split_inclusive('\n');
    let opening = lines.next().unwrap_or_default();
    let marker = opening.trim_start_matches(['<', '-']).trim();
    let mut length = opening.len();
    for line in lines {
        if line.trim() == marker {
            return length + line.trim_end().len();
        }
        length += line.len();
    }
    length
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::items;

    const EXPRESSIONS: [&str; 7] = [
        r#""} \" $${ ${ f("}", { a = "{" }) } é""#,
        "<<-END\r\n } \" variable \"x\" {\r\n  END",
        "{ for n in x : n => n ? 1 :\n 2 }",
        "[ # ]\n 1, /* ] \" */ ]",
        r#""%{ if a == "}" }#%{ endif }\\""#,
        "a >= b // {",
        "\"https://x/*\"",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_expression_hides_or_invents_a_block(chosen in prop::collection::vec(prop::sample::select(&EXPRESSIONS[..]), 0..6)) {
            let text: String = chosen.iter().map(|value| format!("variable \"v\" {{\n a = {value}\n b = 1\n}}\n")).collect();
            let blocks = items(&text);
            prop_assert_eq!(blocks.len(), chosen.len());
            for (block, value) in blocks.iter().zip(chosen) {
                prop_assert_eq!(&block.words, &["variable", "v"]);
                let contents: Vec<_> = items(block.content).iter().map(|item| item.content).collect();
                prop_assert_eq!(contents, [value, "1"]);
            }
        }

        #[test]
        fn any_text_can_be_outlined(text in r#"[{}()\[\]"\\$%<#/*=\né a-]{0,40}"#) {
            prop_assert!(items(&text).iter().all(|item| text.contains(item.content)));
        }
    }
}
