//! What a schema makes things cost, estimated from its text before anything is compiled.

use std::collections::HashSet;

use serde_json::Value;

/// A class such as `\p{L}` has hundreds of ranges.
const UNICODE_CLASS_STATES: usize = 200;
const BYTES_PER_VALUE: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// Of all its patterns together.
    pub pattern_states: usize,
    /// The most states that a string is matched with at once.
    pub string_states: usize,
    /// The same for the name of a field.
    pub name_states: usize,
    /// The most of the schema that one error may copy.
    pub error_bytes: usize,
}

/// About how many states a pattern has, once its counted repetitions are written out.
pub fn states(pattern: &str) -> usize {
    let mut enclosing = Vec::new();
    let mut total = 0_usize;
    let mut last = 0_usize;
    let mut is_in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let added = match character {
            '\\' if matches!(characters.next(), Some('p' | 'P')) => {
                let has_braces = characters.next() == Some('{');
                if has_braces {
                    characters.find(|character| *character == '}');
                }
                UNICODE_CLASS_STATES
            }
            '[' | ']' => {
                if !is_in_class {
                    last = 0;
                }
                is_in_class = character == '[';
                continue;
            }
            _ if is_in_class => 1,
            '(' => {
                enclosing.push(std::mem::take(&mut total));
                continue;
            }
            ')' => std::mem::replace(&mut total, enclosing.pop().unwrap_or(0)),
            '{' => {
                let counts = characters.as_str().split(|it| !matches!(it, '0'..='9' | ',' | ' ')).next();
                let counts = counts.unwrap_or_default();
                let most = counts.split(',').filter_map(|count| count.trim().parse().ok()).max();
                characters.nth(counts.len());
                total = total.saturating_sub(last);
                last.saturating_mul(most.unwrap_or(1).max(1))
            }
            _ => 1,
        };
        let counted = if is_in_class { last } else { 0 };
        last = added.max(counted);
        total = total.saturating_add(last - counted);
    }
    enclosing.into_iter().fold(total, usize::saturating_add)
}

impl Costs {
    pub fn of(schema: &Value) -> Self {
        let mut costs = Self::default();
        costs.add(schema, 0, &mut HashSet::new());
        costs
    }

    /// Looks everywhere, since a `$ref` can make a schema of any part. Returns the memory that `value` takes.
    fn add<'a>(&mut self, value: &'a Value, path_bytes: usize, patterns: &mut HashSet<&'a str>) -> usize {
        let mut bytes = BYTES_PER_VALUE + value.as_str().map_or(0, str::len);
        for item in value.as_array().into_iter().flatten() {
            bytes += self.add(item, path_bytes, patterns);
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            let path_bytes = path_bytes + name.len();
            let inner_bytes = self.add(inner, path_bytes, patterns);
            bytes += name.len() + inner_bytes;
            let is_copied = matches!(name.as_str(), "enum" | "const" | "not" | "pattern" | "required");
            self.error_bytes = self.error_bytes.max(path_bytes + if is_copied { inner_bytes } else { 0 });
            match (name.as_str(), inner) {
                ("pattern", Value::String(pattern)) => {
                    self.string_states = self.string_states.max(self.add_pattern(pattern, patterns));
                }
                // A rule is kept compiled, with any patterns that it has.
                ("rule" | "messageExpression", Value::String(rule)) => {
                    self.add_pattern(rule, patterns);
                }
                ("patternProperties", Value::Object(patterned)) => {
                    let each = patterned.keys().map(|pattern| self.add_pattern(pattern, patterns));
                    let together = each.fold(0, usize::saturating_add);
                    self.name_states = self.name_states.max(together);
                }
                _ => {}
            }
        }
        bytes
    }

    fn add_pattern<'a>(&mut self, pattern: &'a str, known: &mut HashSet<&'a str>) -> usize {
        /// What even the shortest takes to compile and to keep.
        const OVERHEAD: usize = 100;
        let states = states(pattern);
        if known.insert(pattern) {
            self.pattern_states = self.pattern_states.saturating_add(states).saturating_add(OVERHEAD);
        }
        states
    }
}

/// The steps of matching `text`, at worst.
pub fn matching(text: &str, states: usize) -> usize {
    1 + text.len().saturating_mul(1 + states) / 16
}

#[cfg(test)]
mod tests {
    #[test]
    fn repetitions_multiply() {
        let patterns = ["abc", "[a-z(]{1,63}", "(ab{10}){20}c", r"[\p{L}x]{2}", r"\(a{3,}"];
        assert_eq!(patterns.map(super::states), [3, 63, 221, 400, 4]);
    }
}
