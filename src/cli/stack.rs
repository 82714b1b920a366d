//! `ucp stack`.

mod input;
mod review;
mod revisions;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Context as _;
use clap::Args;
use input::{Input, SavedPlan};
use review::{carry_out, describe};
use serde_json::Value;
use ucp::stack::{Member, Stack, Timeouts};
use ucp::{Client, files};

use super::arguments::{full_name, scope_of, short};
use super::confirm::Consent;
use super::context::Context;
use super::output::{Table, line, text};
use super::scope::{GroupOrPlane, group_or_default};

#[derive(Args)]
pub struct Named {
    /// The stack's name
    name: String,
    /// Its group [default: UCP_GROUP]
    #[arg(short, long)]
    group: Option<String>,
}

impl Named {
    fn group(&self) -> anyhow::Result<String> {
        group_or_default(self.group.as_deref()).context("name the stack's group with -g GROUP, or UCP_GROUP")
    }

    fn open(&self, client: &Client) -> anyhow::Result<Stack> {
        Ok(Stack::new(client, &self.group()?, &self.name)?)
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what an apply would do
    Plan(Plan),
    /// Show the plan, ask, and carry it out
    Apply(Apply),
    /// Delete the members and the stack
    Destroy(Destroy),
    /// Go back to an earlier revision
    Rollback(revisions::Rollback),
    /// List a stack's revisions, or show what one deployed
    History(revisions::History),
    /// Show the outputs of the last apply that succeeded
    Outputs(revisions::Outputs),
    /// Show how the resources differ from the last apply that succeeded; needs no file
    Drift(revisions::Drift),
    /// Show a stack and its members
    Show(Named),
    /// List the stacks
    List(GroupOrPlane),
    /// Adopt resources of the file that exist already, without changing them
    Import(Import),
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Plan(command) => command.run(context).await,
            Self::Apply(command) => command.run(context).await,
            Self::Destroy(command) => command.run(context).await,
            Self::Import(command) => command.run(context).await,
            Self::Rollback(command) => command.run(context).await,
            Self::History(command) => command.run(context).await,
            Self::Outputs(command) => command.run(context).await,
            Self::Drift(command) => command.run(context).await,
            Self::Show(named) => show(context, &named).await,
            Self::List(scope) => list(context, &scope).await,
        }
    }
}

#[derive(Args)]
pub struct Verdict {
    /// Exit with 2 if there are changes, 0 if there are none, and 1 on an error
    #[arg(long)]
    detailed_exitcode: bool,
}

impl Verdict {
    /// The status tells of changes even if nobody reads the output.
    fn give(&self, has_changes: bool, printed: anyhow::Result<()>) -> anyhow::Result<()> {
        if self.detailed_exitcode && has_changes {
            std::process::exit(2);
        }
        printed
    }
}

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    input: Input,
    /// Save the plan for `apply --plan`; it holds no secret
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    verdict: Verdict,
}

impl Plan {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(client)?;
        let deployment = self.input.load(&stack, None).await?;
        let plan = stack.plan(&deployment).await?;
        let mut saved = SavedPlan::new(&stack, &deployment, &plan, self.input.source.is_some());
        if let Some(path) = &self.out {
            saved.seal = plan.inputs(&deployment).seal(None);
            files::write_private(path, serde_json::to_vec_pretty(&saved)?)?;
            saved.seal = None;
        }
        self.verdict.give(plan.has_changes(), output.done(&saved, describe(&plan)))
    }
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    input: Input,
    /// Do exactly what a saved plan says, or nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["components", "retain", "reuse_values"])]
    plan: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

impl Apply {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(&context.client)?;
        let saved = match &self.plan {
            Some(path) => Some(files::load::<SavedPlan>(path)?),
            None => None,
        };
        let deployment = self.input.load(&stack, saved.as_ref()).await?;
        let plan = stack.plan(&deployment).await?;
        if let Some(saved) = &saved {
            saved.check(&deployment, &plan)?;
        }
        let is_approved = saved.is_some();
        carry_out(context, &plan, &self.consent, is_approved, &format!("Applied stack {}", self.named.name)).await
    }
}

#[derive(clap::Args)]
pub struct Destroy {
    #[command(flatten)]
    named: Named,
    /// The stack's file is not needed, and not read
    #[arg(short, long, hide = true)]
    file: Option<PathBuf>,
    /// Keep this member; repeat for each
    #[arg(long, value_name = "KEY")]
    retain: Vec<String>,
    #[command(flatten)]
    timeouts: Timeouts,
    #[command(flatten)]
    consent: Consent,
}

impl Destroy {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(&context.client)?;
        let plan = stack.plan_destroy(&self.retain, self.timeouts).await?;
        let is_approved = false;
        carry_out(context, &plan, &self.consent, is_approved, &format!("Destroyed stack {}", self.named.name)).await
    }
}

#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    named: Named,
    /// [default: all that exist]
    keys: Vec<String>,
    #[command(flatten)]
    input: Input,
}

impl Import {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(client)?;
        let deployment = self.input.load(&stack, None).await?;
        let adopted = stack.import(&deployment, &self.keys).await?;
        if adopted.is_empty() {
            return output.done(&adopted, "Nothing to import");
        }
        let lines: Vec<_> = adopted.iter().map(|id| format!("Imported {}", short(id))).collect();
        output.done(&adopted, lines.join("\n"))
    }
}

async fn show(Context { client, output }: &Context, named: &Named) -> anyhow::Result<()> {
    let name = &named.name;
    let record = named.open(client)?.record().await?;
    let record = record.with_context(|| format!("there is no stack '{name}'; see `ucp stack list`"))?;
    let group = client.group(&named.group()?)?;
    let items = client.list(&group, None).all().await?;
    let states: HashMap<_, _> = items.into_iter().map(|item| (item.id, item.provisioning_state)).collect();
    let row = |Member { key, id, .. }: &Member| {
        // The inventory does not list locks, roles and the like.
        let is_record = id.namespace().to_lowercase().starts_with("system.");
        let state = states.get(id).map_or(if is_record { "-" } else { "(not listed)" }, String::as_str);
        [key.clone(), id.resource_type(), full_name(id), state.into()]
    };
    output.show(&record, || {
        line(format_args!("{name}: {:?}, generation {}", record.status, record.generation))?;
        line(format_args!("Source: {} ({})\n", record.source, record.digest))?;
        Table::new(["KEY", "TYPE", "NAME", "STATE"]).print(record.members.iter().map(row))
    })
}

async fn list(Context { client, output }: &Context, scope: &GroupOrPlane) -> anyhow::Result<()> {
    let header = ["GROUP", "NAME", "STATUS", "GENERATION", "MEMBERS", "SOURCE"];
    let mut stacks = Stack::list(client, &scope.id(client)?);
    output.pages(header, &mut stacks, "No stacks.", stack_row).await
}

fn stack_row(stack: &Value) -> [String; 6] {
    let property = |name: &str| text(&stack["properties"][name]);
    let members = stack["properties"]["members"].as_array().map_or(0, Vec::len);
    [
        scope_of(stack),
        text(&stack["name"]),
        property("status"),
        property("generation"),
        members.to_string(),
        property("source"),
    ]
}
