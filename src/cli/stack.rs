//! `ucp stack`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ucp::stack::{Action, Definition, Deployment, Member, Package, Plan, Report, Stack, Timeouts};
use ucp::{Properties, ResourceId, files};

use super::Context;
use super::arguments::{pair, scope_of, short};
use super::confirm::{Consent, Loss};
use super::output::{self, Progress, Table, line, note, text};
use super::package::Trust;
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

#[derive(Args)]
pub struct Input {
    /// The file that describes the resources
    #[arg(short, long, conflicts_with = "source")]
    file: Option<PathBuf>,
    /// A package instead: a .tar.zst, or oci://REGISTRY/REPOSITORY:TAG
    #[arg(long)]
    source: Option<String>,
    #[command(flatten)]
    trust: Trust,
    /// An optional component to deploy; repeat for each
    #[arg(long = "component", value_name = "NAME", value_delimiter = ',')]
    components: Vec<String>,
    /// A YAML or JSON file of values; later ones win
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// One value, which wins over the files
    #[arg(long, value_name = "PATH=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A file of values that are never shown or recorded
    #[arg(long, value_name = "FILE")]
    sensitive_values: Vec<PathBuf>,
    /// Keep this member as it leaves the stack, and only detach it; repeat for each
    #[arg(long, value_name = "KEY")]
    retain: Vec<String>,
    #[command(flatten)]
    timeouts: Timeouts,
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

/// A plan as `--out` saves it and `-o json` prints it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    stack: ResourceId,
    generation: u64,
    source: String,
    is_package: bool,
    digest: String,
    components: Vec<String>,
    values: Value,
    /// The names of those that must be given again.
    sensitive_values: BTreeSet<String>,
    retain: Vec<String>,
    steps: Value,
}

impl Input {
    /// With a saved plan, all but the sensitive values come from that.
    async fn load(&self, saved: Option<&Saved>) -> anyhow::Result<Deployment> {
        let from_file =
            |path: &std::path::Path| anyhow::Ok(Deployment::new(Definition::load(path)?, &path.to_string_lossy()));
        if let Some((saved, source)) = saved.zip(self.source.as_ref()) {
            ensure!(*source == saved.source, "the plan is for {}; leave out --source", saved.source);
        }
        let mut deployment = match (saved, &self.file, &self.source) {
            (Some(saved), ..) if saved.is_package => Deployment {
                source: saved.source.clone(),
                ..self.trust.open(&Package::pinned(&saved.source, &saved.digest)).await?.into()
            },
            (_, Some(path), _) => from_file(path)?,
            (Some(saved), ..) => from_file(saved.source.as_ref())?,
            (None, None, Some(source)) => self.trust.open(source).await?.into(),
            (None, None, None) => bail!("name the resources with -f FILE or --source PACKAGE"),
        };
        deployment.values = saved.map_or(deployment.values, |saved| saved.values.clone());
        for (paths, values) in
            [(&self.values, &mut deployment.values), (&self.sensitive_values, &mut deployment.sensitive_values)]
        {
            for path in paths {
                files::load_all::<Properties>(path)?
                    .into_iter()
                    .for_each(|more| json_patch::merge(values, &more.into()));
            }
        }
        self.set.iter().for_each(|(path, value)| deployment.set(path, value));
        (deployment.components, deployment.retain, deployment.timeouts) =
            (self.components.clone(), self.retain.clone(), self.timeouts);
        if let Some(saved) = saved {
            ensure!(
                deployment.digest == saved.digest,
                "{} has changed since the plan was made; plan again",
                saved.source
            );
            ensure!(
                deployment.sensitive_paths()? == saved.sensitive_values,
                "give the sensitive values that the plan was made with, and no others: {}",
                json!(saved.sensitive_values)
            );
            ensure!(deployment.public_values()? == saved.values, "these values are not the plan's; plan again");
            (deployment.components, deployment.retain) = (saved.components.clone(), saved.retain.clone());
        }
        Ok(deployment)
    }
}

fn describe(plan: &Plan) -> String {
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

async fn carry_out(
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
