//! A limit on the work of the current thread. Code whose cost a caller controls calls [`spend`] as it goes.
//!
//! Work that passes its limit is unwound, since a library's recursion has no other way out. That is no panic: it
//! calls no hook and prints nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

/// Threads have 2 MiB.
const MAX_STACK: usize = 768 << 10;
const SPENDS_PER_CLOCK_READING: u32 = 64;

#[derive(Clone, Copy)]
pub struct Budget {
    /// A step is about one look at one value.
    pub steps: usize,
    /// For steps that take far longer than they should.
    pub time: Duration,
}

#[derive(Clone, Copy)]
struct Meter {
    steps: usize,
    deadline: Instant,
    stack_start: usize,
    spends: u32,
}

struct Spent;

thread_local! {
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(&marker).addr()
}

/// Stops the work if its budget does not cover `steps`. Does nothing outside [`Budget::run`].
pub fn spend(steps: usize) {
    let Some(mut meter) = METER.get() else { return };
    meter.steps = meter.steps.saturating_sub(steps);
    meter.spends = meter.spends.wrapping_add(1);
    METER.set(Some(meter));
    let is_late = meter.spends % SPENDS_PER_CLOCK_READING == 0 && Instant::now() > meter.deadline;
    let is_too_deep = stack_position().abs_diff(meter.stack_start) > MAX_STACK;
    if meter.steps == 0 || is_late || is_too_deep {
        resume_unwind(Box::new(Spent));
    }
}

/// Whether what unwinds is work that passed its budget, and no panic.
pub fn is_spent(cause: &(dyn std::any::Any + Send)) -> bool {
    cause.is::<Spent>()
}

/// Announces work that cannot be stopped midway, and is too much for [`Budget::BRIEF`].
pub fn spend_much() {
    spend(Budget::BRIEF.steps);
}

impl Budget {
    /// What may be done on a thread that others wait for.
    pub const BRIEF: Self = Self { steps: 50_000, time: Duration::from_millis(2) };
    /// What one request may cost.
    pub const FULL: Self = Self { steps: 100_000_000, time: Duration::from_secs(10) };

    /// Gives nothing if `work` passed the budget. What it spends is also taken from any budget around this one.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> Option<T> {
        let outer = METER.get();
        let mut meter =
            Meter { steps: self.steps, deadline: Instant::now() + self.time, stack_start: stack_position(), spends: 0 };
        if let Some(outer) = outer {
            meter.steps = meter.steps.min(outer.steps);
            meter.deadline = meter.deadline.min(outer.deadline);
            meter.stack_start = outer.stack_start;
        }
        METER.set(Some(meter));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let left = METER.replace(outer).map_or(0, |meter| meter.steps);
        let result = match outcome {
            Ok(result) => Some(result),
            Err(cause) if is_spent(&*cause) => None,
            Err(panic) => resume_unwind(panic),
        };
        spend(meter.steps - left);
        // Work that the outer budget cut short might have fitted its own, so the outer one must answer for it.
        let is_outer_short =
            outer.is_some_and(|outer| outer.steps <= Self::BRIEF.steps || Instant::now() > outer.deadline);
        if result.is_none() && is_outer_short {
            resume_unwind(Box::new(Spent));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inner_budget_fails_alone_unless_the_outer_one_is_spent() {
        let small = Budget { steps: 10, ..Budget::FULL };
        assert_eq!(Budget::FULL.run(|| small.run(|| spend(11))), Some(None));
        assert_eq!(small.run(|| Budget::FULL.run(|| spend(11))), None);
        assert_eq!(small.run(|| Budget::FULL.run(|| spend(5))), Some(Some(())));
        spend(usize::MAX);
    }
}
