//! `ucp resource graph`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::ensure;
use ucp::{Client, Graph, Reference, ResourceId};

use crate::cli::arguments::short;
use crate::cli::context::Context;
use crate::cli::output::{Format, counted, line, note};
use crate::cli::scope::group_id;
use crate::cli::target::Target;

/// Each costs a request.
const MAX_FOLLOWED: usize = 1000;
const MAX_DEPTH: usize = 40;

#[derive(clap::Args)]
#[command(after_help = "With no resource, it draws the group, or else the plane. -o dot and -o mermaid give diagrams.")]
pub struct Draw {
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Uses,
    UsedBy,
}

impl Direction {
    fn ends(self, reference: &Reference) -> (&ResourceId, &ResourceId) {
        let Reference { user, used, .. } = reference;
        if self == Self::Uses { (user, used) } else { (used, user) }
    }
}

impl Draw {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let resource = if self.target.names_resource() { Some(self.target.id(client)?) } else { None };
        let graph = match (&resource, self.target.group()) {
            (Some(id), _) => around(client, id).await?,
            (None, Some(group)) => client.graph(&group_id(client, &group)?).await?,
            (None, None) => client.graph(client.scope()).await?,
        };
        let references = &graph.value;
        match output.format {
            Format::Dot => dot(references)?,
            Format::Mermaid => mermaid(references)?,
            _ => output.show(references, || trees(references, resource.as_ref()))?,
        }
        if graph.hidden > 0 {
            note(format_args!("Not shown: {} to or from what you may not read.", counted(graph.hidden, "reference")));
        }
        if graph.truncated {
            note("There are too many references to show them all.");
        }
        Ok(())
    }
}

/// All that `start` uses, and all that uses it, directly or not.
async fn around(client: &Client, start: &ResourceId) -> anyhow::Result<Graph> {
    let mut graph = Graph::default();
    let mut known = HashSet::new();
    let mut asked = HashSet::new();
    for direction in [Direction::Uses, Direction::UsedBy] {
        let mut seen = HashSet::from([start.clone()]);
        let mut open = std::collections::VecDeque::from([start.clone()]);
        while let Some(id) = open.pop_front() {
            let found = client.references(&id).await?;
            graph.truncated |= found.truncated;
            if asked.insert(id.clone()) {
                graph.hidden += found.hidden;
            }
            for other in if direction == Direction::Uses { &found.uses } else { &found.used_by } {
                let (user, used) = if direction == Direction::Uses { (&id, other) } else { (other, &id) };
                if known.insert((user.clone(), used.clone())) {
                    let missing = found.missing.contains(used);
                    graph.value.push(Reference { user: user.clone(), used: used.clone(), missing });
                }
                let can_follow = other.plane() == start.plane();
                if seen.len() >= MAX_FOLLOWED {
                    graph.truncated = true;
                } else if can_follow && seen.insert(other.clone()) {
                    open.push_back(other.clone());
                }
            }
        }
    }
    let is_known = !graph.value.is_empty() || graph.hidden > 0 || exists(client, start).await?;
    ensure!(is_known, "{start} was not found, and nothing uses it; see `ucp resource list`");
    Ok(graph)
}

async fn exists(client: &Client, id: &ResourceId) -> anyhow::Result<bool> {
    let version = client.default_version(id).await?;
    Ok(client.get::<serde_json::Value>(id, &version).await?.is_some())
}

/// Each resource's label, by key.
fn labels(references: &[Reference]) -> BTreeMap<&str, String> {
    let mut labels = BTreeMap::new();
    for Reference { user, used, missing } in references {
        labels.insert(user.key(), short(user));
        labels.insert(used.key(), short(used) + if *missing { " (missing)" } else { "" });
    }
    labels
}

struct Trees<'a> {
    labels: BTreeMap<&'a str, String>,
    branches: BTreeMap<&'a str, BTreeSet<&'a str>>,
    drawn: HashSet<&'a str>,
}

impl<'a> Trees<'a> {
    fn new(references: &'a [Reference], direction: Direction) -> Self {
        let mut branches = BTreeMap::<_, BTreeSet<_>>::new();
        for (from, to) in references.iter().map(|reference| direction.ends(reference)) {
            branches.entry(from.key()).or_default().insert(to.key());
        }
        Self { labels: labels(references), branches, drawn: HashSet::new() }
    }

    fn draw_branches(&mut self, key: &'a str, margin: &str, depth: usize) -> anyhow::Result<()> {
        self.drawn.insert(key);
        let branches = self.branches.get(key).cloned().unwrap_or_default();
        for (index, branch) in branches.iter().enumerate() {
            let (twig, below) =
                if index + 1 == branches.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
            let remark = match self.branches.contains_key(branch) {
                true if self.drawn.contains(branch) => " (see above)",
                true if depth == MAX_DEPTH => " …",
                _ => "",
            };
            line(format_args!("{margin}{twig}{}{remark}", self.labels[branch]))?;
            if remark.is_empty() {
                self.draw_branches(branch, &format!("{margin}{below}"), depth + 1)?;
            }
        }
        Ok(())
    }
}

fn trees(references: &[Reference], resource: Option<&ResourceId>) -> anyhow::Result<()> {
    if references.is_empty() {
        note("No references.");
    }
    if let Some(id) = resource {
        for (direction, verb) in [(Direction::Uses, "uses"), (Direction::UsedBy, "is used by")] {
            let mut trees = Trees::new(references, direction);
            if trees.branches.contains_key(id.key()) {
                line(format_args!("{} {verb}", trees.labels[id.key()]))?;
                trees.draw_branches(id.key(), "", 1)?;
            }
        }
        return Ok(());
    }
    let mut trees = Trees::new(references, Direction::Uses);
    let used: HashSet<_> = references.iter().map(|reference| reference.used.key()).collect();
    let mut roots: Vec<_> = trees.branches.keys().copied().collect();
    roots.sort_by_key(|key| used.contains(key));
    for root in roots {
        if !trees.drawn.contains(root) {
            line(&trees.labels[root])?;
            trees.draw_branches(root, "", 1)?;
        }
    }
    Ok(())
}

/// Prints each resource and each reference. Resources are numbered, so that a name is only ever a label.
fn diagram(references: &[Reference], node: fn(usize, &str) -> String, arrow: &str) -> anyhow::Result<()> {
    let labels = labels(references);
    let numbers: BTreeMap<_, _> = labels.keys().copied().zip(0..).collect();
    for (key, label) in &labels {
        line(format_args!("  {}", node(numbers[key], label)))?;
    }
    for Reference { user, used, .. } in references {
        line(format_args!("  n{} {arrow} n{}", numbers[user.key()], numbers[used.key()]))?;
    }
    Ok(())
}

/// Both languages read a character's number, after `prefix`, as that character.
fn escaped(label: &str, prefix: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || " /.-_()".contains(it);
    label.chars().map(|it| if is_plain(it) { it.to_string() } else { format!("{prefix}{};", u32::from(it)) }).collect()
}

fn dot(references: &[Reference]) -> anyhow::Result<()> {
    line("digraph references {\n  rankdir=LR\n  node [shape=box]")?;
    diagram(references, |number, label| format!("n{number} [label=\"{}\"]", escaped(label, "&#")), "->")?;
    line("}")
}

fn mermaid(references: &[Reference]) -> anyhow::Result<()> {
    line("flowchart LR")?;
    diagram(references, |number, label| format!("n{number}[\"{}\"]", escaped(label, "#")), "-->")
}

/// Lines that name the references which a deletion leaves with nothing at their end.
pub fn describe_dangling(dangling: &Graph, limit: usize) -> Vec<String> {
    if dangling.value.is_empty() && dangling.hidden == 0 {
        return Vec::new();
    }
    let mut lines = vec!["These references are left dangling:".to_owned()];
    let named = dangling.value.iter().take(limit);
    lines.extend(named.map(|Reference { user, used, .. }| format!("  {} uses {}", short(user), short(used))));
    let unnamed = dangling.value.len().saturating_sub(limit) + dangling.hidden;
    if unnamed > 0 {
        lines.push(format!("  {}{unnamed} not named here", if dangling.truncated { "at least " } else { "" }));
    }
    lines
}
