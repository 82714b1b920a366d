//! The order that references give a cascade: users go before what they use, and a cycle goes together.

use std::collections::{HashMap, HashSet};

use super::survey::{KeyHash, Occupants};

/// Resources are numbered by their place in `keys`.
///
/// A *knot* is a set of resources that all must go before each other, or else a single one.
#[derive(Default)]
pub struct Order {
    index: HashMap<KeyHash, usize>,
    keys: Vec<String>,
    knot_of: Vec<usize>,
    members: Vec<Vec<usize>>,
    /// What each resource uses in other knots.
    uses: Vec<Vec<usize>>,
    /// For each knot, the references into it from resources that remain.
    waits_for: Vec<usize>,
}

/// The strongly connected components of a graph, by Kosaraju's method. A chain may be too long for recursion.
fn knots(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut is_seen = vec![false; edges.len()];
    let mut finished = Vec::new();
    let mut open: Vec<_> = (0..edges.len()).map(|node| (node, false)).collect();
    while let Some((node, is_finished)) = open.pop() {
        if is_finished {
            finished.push(node);
        } else if !std::mem::replace(&mut is_seen[node], true) {
            open.push((node, true));
            open.extend(edges[node].iter().map(|next| (*next, false)));
        }
    }
    let mut reversed = vec![Vec::new(); edges.len()];
    for (node, targets) in edges.iter().enumerate() {
        targets.iter().for_each(|target| reversed[*target].push(node));
    }
    let mut is_placed = vec![false; edges.len()];
    let mut knots = Vec::new();
    for first in finished.into_iter().rev() {
        let mut knot = Vec::new();
        let mut open = vec![first];
        while let Some(node) = open.pop() {
            if !std::mem::replace(&mut is_placed[node], true) {
                knot.push(node);
                open.extend(&reversed[node]);
            }
        }
        knots.push(knot);
    }
    knots
}

impl Order {
    pub fn of(occupants: &Occupants) -> Self {
        if occupants.values().all(|occupant| occupant.uses.is_empty()) {
            return Self::default();
        }
        let keys: Vec<_> = occupants.keys().cloned().collect();
        let index: HashMap<_, _> = keys.iter().map(|key| KeyHash::of(key)).zip(0..).collect();
        let mut uses: Vec<Vec<usize>> = Vec::new();
        // A child goes before its parent, so a parent that uses its child makes a cycle.
        let mut goes_before = Vec::new();
        for occupant in occupants.values() {
            let used: Vec<_> = occupant.uses.iter().filter_map(|used| index.get(used).copied()).collect();
            let above = occupant.id.lineage().filter_map(|key| index.get(&KeyHash::of(key)).copied());
            goes_before.push(above.chain(used.iter().copied()).collect());
            uses.push(used);
        }
        let members = knots(&goes_before);
        let mut knot_of = vec![0; keys.len()];
        for (knot, own) in members.iter().enumerate() {
            own.iter().for_each(|member| knot_of[*member] = knot);
        }
        let mut waits_for = vec![0; members.len()];
        for (user, used) in uses.iter_mut().enumerate() {
            used.retain(|used| knot_of[*used] != knot_of[user]);
            used.iter().for_each(|used| waits_for[knot_of[*used]] += 1);
        }
        Self { index, keys, knot_of, members, uses, waits_for }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn is_used(&self, key: &str) -> bool {
        self.index.get(&KeyHash::of(key)).is_some_and(|node| self.waits_for[self.knot_of[*node]] > 0)
    }

    /// The keys of those that have not been `tried`, and wait for no operation, child or user.
    pub fn ready(&self, occupants: &Occupants, tried: &HashSet<String>) -> Vec<String> {
        let mut ready = Vec::new();
        let mut parents = HashSet::new();
        for (key, occupant) in occupants {
            let is_untried = occupant.is_listed && !tried.contains(key);
            if occupant.is_busy || is_untried {
                parents.extend(occupant.id.lineage().filter(|above| above != key));
            }
            if is_untried && !occupant.is_busy && !self.is_used(key) {
                ready.push(key.clone());
            }
        }
        ready.retain(|key| !parents.contains(key.as_str()));
        ready
    }

    /// Notes that a resource is gone. Returns the keys of those that nothing uses any more.
    pub fn remove(&mut self, key: &str) -> Vec<String> {
        let Some(node) = self.index.get(&KeyHash::of(key)) else { return Vec::new() };
        let mut freed = Vec::new();
        for used in std::mem::take(&mut self.uses[*node]) {
            let knot = self.knot_of[used];
            self.waits_for[knot] -= 1;
            if self.waits_for[knot] == 0 {
                freed.extend(self.members[knot].iter().map(|member| self.keys[*member].clone()));
            }
        }
        freed
    }
}

#[cfg(test)]
mod tests {
    use super::knots;

    #[test]
    fn a_knot_is_what_reaches_each_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let size = rng.usize(1..9);
            let edges: Vec<Vec<_>> =
                (0..size).map(|_| (0..rng.usize(..3)).map(|_| rng.usize(..size)).collect()).collect();
            let reaches = |from: usize, to: usize| {
                let mut reached = std::collections::BTreeSet::from([from]);
                for _ in 0..size {
                    reached.extend(reached.clone().into_iter().flat_map(|node| &edges[node]));
                }
                reached.contains(&to)
            };
            let knots = knots(&edges);
            for (a, b) in (0..size).flat_map(|a| (0..size).map(move |b| (a, b))) {
                let are_together = knots.iter().any(|knot| knot.contains(&a) && knot.contains(&b));
                assert_eq!(are_together, reaches(a, b) && reaches(b, a), "{edges:?}");
            }
        }
    }
}
