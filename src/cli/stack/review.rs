//! Showing a plan, getting consent to it, and following it as it is carried out.

use std::cell::Cell;

use serde_json::{Value, json};
use ucp::stack::{Action, Plan, Report};

use crate::cli::arguments::short;
use crate::cli::confirm::{Consent, Loss};
use crate::cli::context::Context;
use crate::cli::output::{Progress, line, note};

pub fn describe(plan: &Plan) -> String {
    let mut lines = Vec::new();
    if let Some((source, digest)) =
        plan.source.as_ref().filter(|(_, digest)| !plan.before.digest.is_empty() && *digest != plan.before.digest)
    {
        lines.push(format!("~ update source {source}: {} -> {digest}", plan.before.digest));
    }
    let words = [
        (Action::Create, "+ create"),
        (Action::Update, "~ update"),
        (Action::Replace, "± replace"),
        (Action::Delete, "- delete"),
        (Action::Detach, "/ detach"),
        (Action::NoChange, "= no change"),
    ];
    for step in &plan.steps {
        lines.extend(
            words
                .iter()
                .filter(|(action, _)| *action == step.action)
                .map(|(_, word)| format!("{word} {} ({})", step.key, short(&step.id))),
        );
        for change in &step.changes {
            let before = change.before.as_ref().map(|before| format!("{before} -> ")).unwrap_or_default();
            lines.push(format!(
                "    {}: {before}{}",
                change.field,
                change.after.as_ref().map_or("(removed)".into(), Value::to_string)
            ));
        }
        lines.extend(step.risks.iter().map(|risk| format!("    ! {}: {}", short(&risk.id), risk.reason)));
    }
    let count = |(action, word): &(Action, &str)| {
        (
            plan.steps.iter().filter(|step| step.action == *action).count(),
            word.split_once(' ').unwrap_or_default().1.to_owned(),
        )
    };
    let counts: Vec<_> = words
        .iter()
        .map(count)
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    lines.push(if plan.has_changes() {
        format!("Plan: {}.", if counts.is_empty() { "no resources".into() } else { counts.join(", ") })
    } else {
        "No changes.".into()
    });
    lines.join("\n")
}

pub async fn carry_out(
    context: &Context,
    plan: &Plan,
    consent: &Consent,
    is_approved: bool,
    done: &str,
) -> anyhow::Result<()> {
    if context.output.is_json() {
        note(describe(plan))
    } else {
        line(describe(plan))?
    }
    let risks = plan.steps.iter().flat_map(|step| step.risks.iter().map(|risk| (risk.id != step.id, &step.key, risk)));
    let loss = |(is_below, key, risk): (bool, &String, &ucp::stack::Risk)| Loss {
        id: risk.id.clone(),
        name: if is_below { risk.id.name().into() } else { key.clone() },
        reason: risk.reason.clone(),
    };
    let mut losses: Vec<_> = risks.map(loss).collect();
    // A child that is a member is at risk twice; its key, which comes from its own step, names it.
    losses.sort_by_key(|loss| {
        (loss.id.key().to_owned(), !plan.steps.iter().any(|step| step.id == loss.id && step.key == loss.name))
    });
    losses.dedup_by(|later, first| later.id == first.id);
    let confirmed = consent.allow(&losses)?;
    let total = plan.steps.iter().filter(|step| step.action != Action::NoChange).count();
    if total > 0 && !is_approved {
        consent.ask("Go ahead?")?;
    }
    let (progress, ended) = ((total > 0).then(|| Progress::new("Applying…")), Cell::new(0));
    let report = |report: Report| {
        let (step, news) = match report {
            Report::Began(step) => (step, "began"),
            Report::Ended(step) => (step, "done"),
        };
        ended.set(ended.get() + usize::from(news == "done"));
        progress.iter().for_each(|progress| progress.set(&format!("[{}/{total}] {}: {news}", ended.get(), step.key)));
    };
    let outputs = plan.apply(&confirmed, report).await?;
    drop(progress);
    let shown: String = outputs
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("\n{name} = {}", value.as_str().map_or(value.to_string(), Into::into)))
        .collect();
    context.output.done(&json!({"steps": plan.steps, "outputs": outputs}), format_args!("{done}{shown}"))
}
