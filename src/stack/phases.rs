//! The order of an apply: its phases, and within each the steps that wait for others.

use std::collections::{HashMap, HashSet};

use super::graph;
use super::plan::{Plan, Step};
use super::rules::{is_authorization, is_guard};
use crate::sdk::stack_record::Member;

/// When a step is made. Locks, and rules such as policies and quotas, go before or after what they could refuse.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    UrgentLocks,
    UrgentRules,
    Writes,
    LeavingLocks,
    Deletions,
    Rules,
    Locks,
}

/// Each phase in order, with what its failure means.
pub const PHASES: [(Phase, &str); 7] = [
    (Phase::UrgentLocks, "these failed, so no resource was changed"),
    (Phase::UrgentRules, "these failed, so no resource was changed"),
    (Phase::Writes, "these failed, so what depends on them was not written, and nothing was deleted"),
    (Phase::LeavingLocks, "these were not deleted, and are still members"),
    (Phase::Deletions, "these were not deleted, and are still members"),
    (Phase::Rules, "these failed, so no lock was written"),
    (Phase::Locks, "these failed, and all else was applied"),
];

impl Plan {
    /// For each step, the indexes of those that come before it in its phase.
    pub(super) fn order(&self) -> Vec<Vec<usize>> {
        let mut order = self.resolved.dependencies();
        let first_leaving = order.len();
        for earlier in dependants(&self.leaving) {
            order.push(earlier.into_iter().map(|index| first_leaving + index).collect());
        }
        order
    }

    /// For each step, its phase.
    pub(super) fn phases(&self) -> Vec<Phase> {
        let needed: HashSet<_> = self.resolved.dependencies().into_iter().flatten().collect();
        let phase = |(index, step): (usize, &Step)| {
            let (of_a_lock, of_another) = if self.urgent.contains(&index) {
                (Phase::UrgentLocks, Phase::UrgentRules)
            } else if index >= self.resolved.resources.len() {
                (Phase::LeavingLocks, Phase::Deletions)
            } else if is_guard(&step.id) && !needed.contains(&index) {
                (Phase::Locks, Phase::Rules)
            } else {
                return Phase::Writes;
            };
            if is_authorization(&step.id, "locks") { of_a_lock } else { of_another }
        };
        self.steps.iter().enumerate().map(phase).collect()
    }
}

/// For each member, the indexes of those that depend on it, and so are deleted before it.
fn dependants(leaving: &[Member]) -> Vec<Vec<usize>> {
    let indexes: HashMap<_, _> = leaving.iter().enumerate().map(|(index, member)| (&member.key, index)).collect();
    let mut dependants = vec![Vec::new(); leaving.len()];
    for (index, member) in leaving.iter().enumerate() {
        for key in &member.depends_on {
            if let Some(&needed) = indexes.get(key) {
                dependants[needed].push(index);
            }
        }
    }
    // Members from different versions of the file may depend on each other in a circle.
    let has_cycle = graph::order(&dependants).is_err();
    if has_cycle { vec![Vec::new(); leaving.len()] } else { dependants }
}
