//! Showing a plan, getting consent to it, and following it as it is carried out.

use std::cell::Cell;
use std::collections::HashSet;

use serde_json::{Value, json};
use ucp::stack::{Action, Plan, Report, Step};
use ucp::{ResourceId, text_of};

use crate::cli::arguments::short;
use crate::cli::confirm::{Consent, Loss};
use crate::cli::context::Context;
use crate::cli::output::{Progress, line, note};

/// Each action with its sign and name, in the order of the summary.
const ACTIONS: [(Action, &str, &str); 7] = [
    (Action::Create, "+", "create"),
    (Action::Update, "~", "update"),
    (Action::Replace, "±", "replace"),
    (Action::Delete, "-", "delete"),
    (Action::Detach, "/", "detach"),
    (Action::NoChange, "=", "no change"),
    (Action::Read, "<", "read"),
];

pub fn describe(plan: &Plan) -> String {
    let mut lines = Vec::new();
    if let Some((source, digest)) = &plan.source {
        let old_digest = &plan.before.digest;
        let has_changed = !old_digest.is_empty() && plan.changes_source();
        if has_changed {
            lines.push(format!("~ update source {source}: {old_digest} -> {digest}"));
        }
    }
    for step in &plan.steps {
        lines.extend(describe_step(step));
    }
    for remark in [plan.notes(), plan.obstacles()].concat() {
        lines.push(format!("! {remark}"));
    }
    lines.push(summary(plan));
    lines.join("\n")
}

fn describe_step(step: &Step) -> Vec<String> {
    let mut lines = Vec::new();
    for (action, sign, name) in ACTIONS {
        if action == step.action {
            lines.push(format!("{sign} {name} {} ({})", step.key, short(&step.id)));
        }
    }
    for change in &step.changes {
        let before = change.before.as_ref().map(|before| format!("{before} -> ")).unwrap_or_default();
        let after = change.after.as_ref().map_or("(removed)".into(), Value::to_string);
        lines.push(format!("    {}: {before}{after}", change.field));
    }
    for risk in &step.risks {
        lines.push(format!("    ! {}: {}", short(&risk.id), risk.reason));
    }
    lines
}

fn summary(plan: &Plan) -> String {
    if !plan.has_changes() {
        return "No changes.".into();
    }
    let mut counts = Vec::new();
    for (action, _, name) in ACTIONS {
        let count = plan.steps.iter().filter(|step| step.action == action).count();
        if count > 0 {
            counts.push(format!("{count} {name}"));
        }
    }
    if counts.is_empty() { "Plan: no resources.".into() } else { format!("Plan: {}.", counts.join(", ")) }
}

/// The stateful resources that a plan puts at risk, each once.
fn losses(plan: &Plan) -> Vec<Loss> {
    let mut losses = Vec::new();
    for step in &plan.steps {
        for risk in &step.risks {
            let name = if risk.id == step.id { &step.key } else { risk.id.name() };
            losses.push(Loss { id: risk.id.clone(), name: name.to_owned(), reason: risk.reason.clone() });
        }
    }
    // A child that is a member is at risk twice; its key, which comes from its own step, names it.
    let keys: HashSet<_> = plan.steps.iter().map(|step| (&step.id, &step.key)).collect();
    let is_named_by_key = |loss: &Loss| keys.contains(&(&loss.id, &loss.name));
    losses.sort_by_cached_key(|loss| (loss.id.key().to_owned(), !is_named_by_key(loss)));
    losses.dedup_by(|later, first| later.id == first.id);
    losses
}

/// Shows the plan, asks unless it `is_approved`, applies it, and prints `done` with the outputs.
/// A dry run ends before the questions.
pub async fn carry_out(
    context: &Context,
    plan: &Plan,
    consent: &Consent,
    is_approved: bool,
    done: &str,
) -> anyhow::Result<()> {
    if context.output.is_table() {
        line(describe(plan))?;
    } else {
        note(describe(plan));
    }
    plan.check()?;
    if context.output.is_dry_run {
        return context.output.done(&json!({"steps": plan.steps}), "Nothing was changed");
    }
    let confirmed = consent.allow(&losses(plan))?;
    if count_changes(plan) > 0 && !is_approved {
        consent.ask("Go ahead?")?;
    }
    let outputs = apply_with_progress(plan, &confirmed).await?;
    let mut lines = vec![done.to_owned()];
    lines.extend(output_lines(&outputs));
    context.output.done(&json!({"steps": plan.steps, "outputs": outputs}), lines.join("\n"))
}

pub fn output_lines(outputs: &Value) -> Vec<String> {
    outputs.as_object().into_iter().flatten().map(|(name, value)| format!("{name} = {}", text_of(value))).collect()
}

fn count_changes(plan: &Plan) -> usize {
    plan.steps.iter().filter(|step| step.action.is_change()).count()
}

async fn apply_with_progress(plan: &Plan, confirmed: &[ResourceId]) -> anyhow::Result<Value> {
    let total = count_changes(plan);
    if total == 0 {
        return plan.apply(confirmed, |_| {}).await;
    }
    let progress = Progress::new("Applying…");
    let ended = Cell::new(0);
    let show = |step: &Step, news: &str| progress.set(&format!("[{}/{total}] {}: {news}", ended.get(), step.key));
    let report = |report: Report| match report {
        Report::Began(step) => show(step, "began"),
        Report::Ended(step) => {
            ended.set(ended.get() + 1);
            show(step, "done");
        }
    };
    plan.apply(confirmed, report).await
}
