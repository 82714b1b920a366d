//! `ucp stack`.

mod input;
mod review;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use clap::Args;
use input::{Input, SavedPlan};
use review::{carry_out, describe};
use serde_json::{Value, json};
use ucp::stack::{Member, Stack, Timeouts};
use ucp::{Client, files};

use super::arguments::{scope_of, short};
use super::confirm::Consent;
use super::context::Context;
use super::output::{self, Table, line, text};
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
            Self::Show(named) => show(context, &named).await,
            Self::List(scope) => list(context, &scope).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    input: Input,
    /// Save the plan for `apply --plan`; it holds no sensitive value
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Plan {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let stack = self.named.open(client)?;
        let deployment = self.input.load(None).await?;
        let plan = stack.plan(&deployment).await?;
        let saved = SavedPlan {
            stack: stack.id().clone(),
            generation: plan.before.generation,
            values: deployment.public_values()?,
            sensitive_values: deployment.sensitive_paths()?,
            source: deployment.source,
            is_package: self.input.source.is_some(),
            digest: deployment.digest,
            components: deployment.components,
            retain: deployment.retain,
            steps: json!(plan.steps),
        };
        if let Some(path) = &self.out {
            files::write_private(path, serde_json::to_vec_pretty(&saved)?)?;
        }
        output.done(&saved, describe(&plan))
    }
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    input: Input,
    /// Do exactly what a saved plan says, or nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["components", "retain"])]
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
        let deployment = self.input.load(saved.as_ref()).await?;
        let plan = stack.plan(&deployment).await?;
        if let Some(saved) = &saved {
            ensure!(saved.stack == *stack.id(), "the plan is for {}", saved.stack);
            let is_same = saved.generation == plan.before.generation && saved.steps == json!(plan.steps);
            ensure!(is_same, "the stack or its resources have changed since the plan was made; plan again");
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
        let deployment = self.input.load(None).await?;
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
    if output.is_json() {
        return output::json(&record);
    }
    line(format_args!("{name}: {:?}, generation {}", record.status, record.generation))?;
    line(format_args!("Source: {} ({})\n", record.source, record.digest))?;
    let group = client.group(&named.group()?)?;
    let items = client.list(&group, None).all().await?;
    let states: HashMap<_, _> = items.into_iter().map(|item| (item.id, item.provisioning_state)).collect();
    let row = |Member { key, id, .. }: &Member| {
        let state = states.get(id).cloned().unwrap_or("(not listed)".into());
        [key.clone(), id.resource_type(), id.name().into(), state]
    };
    Table::new(["KEY", "TYPE", "NAME", "STATE"]).print(record.members.iter().map(row))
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
