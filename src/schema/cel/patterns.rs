//! `matches`, `find` and `findAll`, with patterns that mean what they mean in Go.

use std::borrow::Cow;
use std::sync::Arc;

use cel::common::types::{CelBool, CelInt, CelList, CelString, DYN_TYPE, INT_TYPE, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use regex::{Regex, RegexBuilder};

use super::calling::{Arguments, Outcome, opaque};
use crate::schema::budget::{spend, spend_much};
use crate::schema::costs::{matching, states};

/// Each takes a pattern after its text.
pub const FUNCTIONS: [&str; 3] = ["matches", "find", "findAll"];
/// Of the patterns of one rule together.
const MAX_STATES: usize = 50_000;
/// What even the shortest takes to compile and to keep.
const LEAST_STATES: usize = 500;
const COMPILING_STEPS_PER_STATE: usize = 20;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_CACHE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Arc<Regex>,
    states: usize,
}

opaque!(Pattern, "pattern");

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

impl Pattern {
    /// `others` are the patterns that the rule already has.
    pub fn compile(text: &str, others: &[Self]) -> Result<Self, String> {
        let states = states(text);
        let taken: usize = others.iter().map(|other| other.states + LEAST_STATES).sum();
        if states.saturating_add(taken) > MAX_STATES {
            return Err("its patterns are too large".to_owned());
        }
        let mut builder = RegexBuilder::new(&with_ascii_classes(text));
        let built = builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_CACHE_BYTES).build();
        let regex = built.map_err(|error| {
            let error = error.to_string();
            format!("a pattern is not valid: {}", error.lines().last().unwrap_or_default())
        })?;
        Ok(Self { regex: Arc::new(regex), states })
    }

    pub fn compiling_steps(&self) -> usize {
        (self.states + LEAST_STATES) * COMPILING_STEPS_PER_STATE
    }
}

/// Go's `\d`, `\w`, `\s` and `\b` know only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => translated.push(character),
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('w') => translated.push_str("[0-9A-Za-z_]"),
            Some('W') => translated.push_str("[^0-9A-Za-z_]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some(literal @ ('<' | '>')) => translated.push(literal),
            Some(escaped) => translated.extend(['\\', escaped]),
        }
    }
    translated
}

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    library.add_overload("matches", "matches", vec![STRING_TYPE, DYN_TYPE], matches)?;
    library.add_member_overload("matches", "string.matches", STRING_TYPE, vec![DYN_TYPE], matches)?;
    library.add_member_overload("find", "find", STRING_TYPE, vec![DYN_TYPE], find)?;
    library.add_member_overload("findAll", "findAll", STRING_TYPE, vec![DYN_TYPE], find_all)?;
    library.add_member_overload("findAll", "findAll(int)", STRING_TYPE, vec![DYN_TYPE, INT_TYPE], find_all)
}

/// The text and the pattern, with one search paid for.
fn operands<'a>(arguments: &'a [CowVal]) -> Result<(&'a str, Cow<'a, Pattern>), ExecutionError> {
    let refused = |why: String| ExecutionError::function_error("matches", why);
    let text = arguments[0].downcast_ref::<CelString>().map_or("", CelString::inner);
    let pattern = match arguments[1].downcast_ref::<Pattern>() {
        Some(pattern) => Cow::Borrowed(pattern),
        None => {
            let source = arguments[1].downcast_ref::<CelString>().ok_or_else(|| refused("no string".to_owned()))?;
            spend_much();
            spend(states(source.inner()).saturating_mul(COMPILING_STEPS_PER_STATE));
            Cow::Owned(Pattern::compile(source.inner(), &[]).map_err(refused)?)
        }
    };
    spend(matching(text, pattern.states));
    Ok((text, pattern))
}

fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = operands(&arguments)?;
    Ok(CowVal::owned(CelBool::from(pattern.regex.is_match(text))))
}

fn find<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = operands(&arguments)?;
    let found = pattern.regex.find(text).map_or("", |found| found.as_str());
    Ok(CowVal::owned(CelString::from(found.to_owned())))
}

fn find_all<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = operands(&arguments)?;
    let limit = arguments.get(2).and_then(|limit| usize::try_from(*limit.downcast_ref::<CelInt>()?.inner()).ok());
    let mut all: Vec<Box<dyn Val + 'v>> = Vec::new();
    for found in pattern.regex.find_iter(text).take(limit.unwrap_or(usize::MAX)) {
        // Each search may read all the rest.
        spend(4 + matching(&text[found.end()..], pattern.states));
        all.push(Box::new(CelString::from(found.as_str().to_owned())));
    }
    Ok(CowVal::owned(CelList::from(all)))
}
