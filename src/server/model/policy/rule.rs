//! A policy's rule, compiled when it is first needed, so that those of idle scopes cost nothing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::spelling::Names;
use super::variables::FIELDS;
use crate::schema::cel::Program;
use crate::schema::costs::states;

/// The memory for all compiled rules. One that finds no room is compiled for each write, in its caller's turn.
const MAX_KEPT_BYTES: usize = 256 << 20;
/// A rule must leave free this many times what it takes, so that large ones cannot crowd out small ones.
const LEFT_FOR_OTHERS: usize = 32;
const BYTES_PER_CHARACTER: usize = 400;
const BYTES_PER_PATTERN: usize = 128 << 10;
const BYTES_PER_STATE: usize = 100;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A part of the memory for compiled rules, which is given back when it is dropped.
#[derive(Debug)]
struct Room(usize);

impl Room {
    fn take(bytes: usize) -> Option<Self> {
        let fits = |kept: usize| (bytes <= (MAX_KEPT_BYTES - kept) / LEFT_FOR_OTHERS).then(|| kept + bytes);
        KEPT_BYTES.try_update(Relaxed, Relaxed, fits).ok().map(|_| Self(bytes))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// About how much memory a rule takes once it is compiled.
fn weight(source: &str) -> usize {
    let patterns = source.matches("matches").count() + source.matches("find").count();
    let states = if patterns == 0 { 0 } else { states(&source.replace(r"\\", r"\")) };
    let of_text = source.len() * BYTES_PER_CHARACTER + patterns * BYTES_PER_PATTERN;
    states.saturating_mul(BYTES_PER_STATE).saturating_add(of_text)
}

#[derive(Debug)]
pub struct Rule {
    pub program: Program,
    /// Those of the properties that it may read.
    pub names: Names,
    reach: Reach,
}

/// Which parts of a resource a verdict may depend on.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub reads_properties: bool,
    /// Whether two writes that each pass may leave a resource that does not. A write sets all tags or none.
    pub spans_writes: bool,
}

impl Rule {
    /// Call it within a budget. The error is a phrase.
    pub fn compile(source: &str) -> Result<Self, String> {
        let program = Program::compile(source, &FIELDS.map(|(variable, _)| variable))?;
        let reads = |field: &str| program.fields_of("resource").any(|read| read.is_none_or(|it| it == field));
        let reads_properties = reads("properties");
        let reach = Reach { reads_properties, spans_writes: reads_properties || (reads("tags") && reads("location")) };
        let names = if reads_properties { Names::in_rule(source) } else { Names::default() };
        Ok(Self { program, names, reach })
    }
}

/// What is known of one policy's rule. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Compiled(Arc<Known>);

#[derive(Debug, Default)]
struct Known {
    reach: OnceLock<Reach>,
    kept: OnceLock<(Arc<Rule>, Room)>,
}

/// It follows from the rule's text, which is what tells policies apart.
impl PartialEq for Compiled {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Compiled {
    /// Call it within a budget. Two threads may both compile it, so that neither waits.
    pub fn rule(&self, source: &str) -> Result<Arc<Rule>, String> {
        if let Some((rule, _)) = self.0.kept.get() {
            return Ok(rule.clone());
        }
        let rule = Arc::new(Rule::compile(source)?);
        self.0.reach.get_or_init(|| rule.reach);
        if let Some(room) = Room::take(weight(source)) {
            self.0.kept.get_or_init(|| (rule.clone(), room));
        }
        Ok(rule)
    }

    /// Nothing until it has been compiled once.
    pub fn reach(&self) -> Option<Reach> {
        self.0.reach.get().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_rules_leave_room_for_small_ones() {
        let large = weight(&format!("[{}1].size() > 0", "1,".repeat(8000)));
        let taken: Vec<_> = (0..1000).filter_map(|_| Room::take(large)).collect();
        assert!((1..50).contains(&taken.len()));
        assert!(Room::take(weight("resource.name.matches('^[a-z]{1,63}$')")).is_some());
        drop(taken);
        assert!(Room::take(large).is_some());
    }
}
