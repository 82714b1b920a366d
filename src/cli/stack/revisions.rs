//! The commands that work from a stack's revisions, and so need no file.

use anyhow::{Context as _, ensure};
use clap::Args;
use serde_json::{Value, json};
use ucp::stack::{Action, Revision, StackStatus, Step};

use super::input::Choices;
use super::review::{carry_out, output_lines};
use super::{Named, Verdict};
use crate::cli::arguments::short;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::output::{counted, line};

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    named: Named,
    /// Show the definition, components, values and outputs of this one
    revision: Option<u32>,
}

impl History {
    pub async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(client)?;
        let Some(number) = self.revision else {
            let header = ["REVISION", "TIME", "BY", "STATUS", "SOURCE", "DESCRIPTION"];
            return output.list(header, &stack.history().await?, revision_row);
        };
        let snapshot = stack.revision(number).await?;
        let mut shown = json!(snapshot.revision);
        shown["content"] = json!(snapshot);
        output.show(&shown, || line(serde_saphyr::to_string(&shown)?.trim_end()))
    }
}

fn revision_row(revision: &Revision) -> [String; 6] {
    [
        revision.number.to_string(),
        format!("{:.0}", revision.created_at),
        revision.created_by.clone(),
        format!("{:?}", revision.status),
        revision.source.clone(),
        revision.description.clone(),
    ]
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    named: Named,
    /// [default: the last that succeeded before the latest apply]
    revision: Option<u32>,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    consent: Consent,
}

impl Rollback {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(&context.client)?;
        let snapshot = match self.revision {
            Some(number) => stack.revision(number).await?,
            None => stack.previous().await?,
        };
        let number = snapshot.revision.number;
        let has_succeeded = snapshot.revision.status == StackStatus::Succeeded;
        ensure!(has_succeeded, "revision {number} failed; choose one that succeeded from `ucp stack history`");
        let mut deployment = snapshot.into_deployment();
        self.choices.add_to(&mut deployment)?;
        let plan = stack.plan(&deployment).await?;
        let is_approved = false;
        let done = format!("Rolled stack {} back to revision {number}", self.named.name);
        carry_out(context, &plan, &self.consent, is_approved, &done).await
    }
}

#[derive(Args)]
pub struct Outputs {
    #[command(flatten)]
    named: Named,
    /// Print only the value of this one
    #[arg(value_name = "OUTPUT")]
    only: Option<String>,
    /// Those of this revision
    #[arg(long, value_name = "NUMBER")]
    revision: Option<u32>,
}

impl Outputs {
    pub async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(client)?;
        let snapshot = match self.revision {
            Some(number) => stack.revision(number).await?,
            None => stack.current().await?,
        };
        let outputs = &snapshot.outputs;
        ensure!(outputs.is_object(), "revision {} ended before its outputs were known", snapshot.revision.number);
        let Some(name) = &self.only else {
            return output.show(outputs, || output_lines(outputs).into_iter().try_for_each(line));
        };
        let value = outputs.get(name).with_context(|| format!("the stack has no output '{name}'"))?;
        output.show(value, || line(ucp::text_of(value)))
    }
}

#[derive(Args)]
pub struct Drift {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    verdict: Verdict,
}

impl Drift {
    pub async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let steps = self.named.open(client)?.drift().await?;
        let mut lines: Vec<_> = steps.iter().flat_map(describe_drift).collect();
        lines.push(if steps.is_empty() {
            "No drift.".into()
        } else {
            format!("Drift: {}.", counted(steps.len(), "resource"))
        });
        let printed = output.show(&json!({"steps": steps}), || line(lines.join("\n")));
        self.verdict.give(!steps.is_empty(), printed)
    }
}

fn describe_drift(step: &Step) -> Vec<String> {
    let state = match step.action {
        Action::Create => "is gone",
        Action::Replace => "exists, but is no longer the stack's",
        _ => "has changed",
    };
    let mut lines = vec![format!("{} ({}) {state}", step.key, short(&step.id))];
    let shown = |value: &Option<Value>| value.as_ref().map_or("absent".into(), Value::to_string);
    for change in &step.changes {
        lines.push(format!(
            "    {} is {}, and was applied as {}",
            change.field,
            shown(&change.before),
            shown(&change.after)
        ));
    }
    lines
}
