//! Doing things in the order of their dependencies, and otherwise in parallel.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

const AT_ONCE: usize = 64;

/// Which nodes may start, given what has finished.
struct Frontier {
    waiting_for: Vec<usize>,
    followers: Vec<Vec<usize>>,
    ready: Vec<usize>,
}

impl Frontier {
    fn new(dependencies: &[Vec<usize>]) -> Self {
        let mut followers = vec![Vec::new(); dependencies.len()];
        for (node, needed) in dependencies.iter().enumerate() {
            for other in needed {
                followers[*other].push(node);
            }
        }
        let ready = (0..dependencies.len()).rev().filter(|node| dependencies[*node].is_empty()).collect();
        Self { waiting_for: dependencies.iter().map(Vec::len).collect(), followers, ready }
    }

    fn finish(&mut self, node: usize) {
        for follower in std::mem::take(&mut self.followers[node]) {
            self.waiting_for[follower] -= 1;
            if self.waiting_for[follower] == 0 {
                self.ready.push(follower);
            }
        }
    }
}

/// The nodes with each after those that it depends on; or else one cycle, with its first node again at the end.
pub fn order(dependencies: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut frontier = Frontier::new(dependencies);
    let mut order = Vec::new();
    while let Some(node) = frontier.ready.pop() {
        order.push(node);
        frontier.finish(node);
    }
    match find_cycle(dependencies, &frontier) {
        Some(cycle) => Err(cycle),
        None => Ok(order),
    }
}

/// A cycle among the nodes that still wait when nothing more can start. Each of those waits for another.
fn find_cycle(dependencies: &[Vec<usize>], frontier: &Frontier) -> Option<Vec<usize>> {
    let is_stuck = |node: &usize| frontier.waiting_for[*node] > 0;
    let next = |node: usize| dependencies[node].iter().copied().find(is_stuck);
    let mut node = (0..dependencies.len()).find(is_stuck)?;
    // After as many steps as there are nodes, the walk is inside a cycle.
    for _ in 0..dependencies.len() {
        node = next(node)?;
    }
    let mut cycle = vec![node];
    loop {
        node = next(node)?;
        cycle.push(node);
        if node == cycle[0] {
            return Some(cycle);
        }
    }
}

/// Runs each node once all that it depends on have succeeded. Returns the failures; what depends on one is not run.
pub async fn run<F: Future<Output = anyhow::Result<()>>>(
    dependencies: &[Vec<usize>],
    work: impl Fn(usize) -> F,
) -> Vec<(usize, anyhow::Error)> {
    let mut frontier = Frontier::new(dependencies);
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        while running.len() < AT_ONCE
            && let Some(node) = frontier.ready.pop()
        {
            let work = work(node);
            running.push(async move { (node, work.await) });
        }
        match running.next().await {
            Some((node, Ok(()))) => frontier.finish(node),
            Some((node, Err(error))) => failures.push((node, error)),
            None => return failures,
        }
    }
}
