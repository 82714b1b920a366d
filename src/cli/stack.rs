//! `ucp stack`.

mod input;
mod review;

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use clap::Args;
use input::{Input, Saved};
use review::{carry_out, describe};
use serde_json::{Value, json};
use ucp::files;
use ucp::stack::{Deployment, Member, Stack, Timeouts};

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
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what an apply would do
    Plan {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        input: Input,
        /// Save the plan for `apply --plan`; it holds no sensitive value
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Show the plan, ask, and carry it out
    Apply {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        input: Input,
        /// Do exactly what a saved plan says, or nothing
        #[arg(long, value_name = "FILE", conflicts_with_all = ["components", "retain"])]
        plan: Option<PathBuf>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the members and the stack
    Destroy {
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
    },
    /// Show a stack and its members
    Show(Named),
    /// List the stacks
    List(GroupOrPlane),
    /// Adopt resources of the file that exist already, without changing them
    Import {
        #[command(flatten)]
        named: Named,
        /// [default: all that exist]
        keys: Vec<String>,
        #[command(flatten)]
        input: Input,
    },
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let open = |named: &Named| anyhow::Ok(Stack::new(client, &named.group()?, &named.name)?);
        match self {
            Self::Plan { named, input, out } => {
                let (stack, deployment) = (open(&named)?, input.load(None).await?);
                let (plan, values) = (stack.plan(&deployment).await?, deployment.public_values()?);
                let sensitive_values = deployment.sensitive_paths()?;
                let Deployment { source, digest, components, retain, .. } = deployment;
                let (stack, generation, is_package) =
                    (stack.id().clone(), plan.before.generation, input.source.is_some());
                let saved = Saved {
                    stack,
                    generation,
                    source,
                    is_package,
                    digest,
                    components,
                    values,
                    sensitive_values,
                    retain,
                    steps: json!(plan.steps),
                };
                out.iter().try_for_each(|path| files::write_private(path, serde_json::to_vec_pretty(&saved)?))?;
                output.done(&saved, describe(&plan))
            }
            Self::Apply { named, input, plan, consent } => {
                let (stack, saved) = (open(&named)?, plan.map(|path| files::load::<Saved>(&path)).transpose()?);
                let plan = stack.plan(&input.load(saved.as_ref()).await?).await?;
                if let Some(saved) = &saved {
                    ensure!(saved.stack == *stack.id(), "the plan is for {}", saved.stack);
                    let is_same = saved.generation == plan.before.generation && saved.steps == json!(plan.steps);
                    ensure!(is_same, "the stack or its resources have changed since the plan was made; plan again");
                }
                carry_out(context, &plan, &consent, saved.is_some(), &format!("Applied stack {}", named.name)).await
            }
            Self::Destroy { named, retain, timeouts, consent, file: _ } => {
                carry_out(
                    context,
                    &open(&named)?.plan_destroy(&retain, timeouts).await?,
                    &consent,
                    false,
                    &format!("Destroyed stack {}", named.name),
                )
                .await
            }
            Self::Show(named) => {
                let record = open(&named)?
                    .record()
                    .await?
                    .with_context(|| format!("there is no stack '{}'; see `ucp stack list`", named.name))?;
                if output.is_json() {
                    return output::json(&record);
                }
                line(format_args!(
                    "{}: {:?}, generation {}\nSource: {} ({})\n",
                    named.name, record.status, record.generation, record.source, record.digest
                ))?;
                let items = client.list(&client.group(&named.group()?)?, None).all().await?;
                let states: std::collections::HashMap<_, _> =
                    items.into_iter().map(|item| (item.id, item.provisioning_state)).collect();
                let row = |Member { key, id, .. }: &Member| {
                    [
                        key.clone(),
                        id.resource_type(),
                        id.name().into(),
                        states.get(id).cloned().unwrap_or("(not listed)".into()),
                    ]
                };
                Table::new(["KEY", "TYPE", "NAME", "STATE"]).print(record.members.iter().map(row))
            }
            Self::List(scope) => {
                let scope = scope.id(client)?;
                let row = |stack: &Value| {
                    let [name, status, generation, source] = [
                        &stack["name"],
                        &stack["properties"]["status"],
                        &stack["properties"]["generation"],
                        &stack["properties"]["source"],
                    ]
                    .map(text);
                    [
                        scope_of(stack),
                        name,
                        status,
                        generation,
                        stack["properties"]["members"].as_array().map_or(0, Vec::len).to_string(),
                        source,
                    ]
                };
                output
                    .pages(
                        ["GROUP", "NAME", "STATUS", "GENERATION", "MEMBERS", "SOURCE"],
                        &mut Stack::list(client, &scope),
                        "No stacks.",
                        row,
                    )
                    .await
            }
            Self::Import { named, keys, input } => {
                let adopted = open(&named)?.import(&input.load(None).await?, &keys).await?;
                let lines: Vec<_> = adopted.iter().map(|id| format!("Imported {}", short(id))).collect();
                output.done(&adopted, if lines.is_empty() { "Nothing to import".into() } else { lines.join("\n") })
            }
        }
    }
}
