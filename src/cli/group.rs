//! `ucp group`.

mod list;

use anyhow::{Context as _, bail};
use serde_json::{Value, json};
use ucp::{DeletionPreview, ResourceId, Tags};

use super::arguments::{pair, short};
use super::confirm::{Consent, Unnamed, is_confirmable, losses};
use super::context::Context;
use super::output::{Table, counted, follow, line, note, text};
use super::replacing::{confirm_erasing, left_out, read_record, write_record};
use super::resource::graph::describe_dangling;
use super::scope::group_id;
use super::shape::Shape;

/// How many resources, and how many records, are named before the question.
const MOST_NAMED: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a group, or replace its tags
    Create(Create),
    /// List the groups, and how many resources each holds
    List(list::List),
    /// Show a group
    Show { name: String },
    /// Delete a group with everything in it, after showing what that is
    Delete(Delete),
}

const COLUMNS: [&str; 3] = ["NAME", "STATE", "TAGS"];

fn row(group: &Value) -> [String; 3] {
    let name = text(&group["id"]).parse::<ResourceId>().map(|id| short(&id)).unwrap_or_default();
    [name, text(&group["properties"]["provisioningState"]), text(&group["tags"])]
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => {
                let id = group_id(&context.client, &command.name)?;
                command.create(context, &id, "Group").await
            }
            Self::Delete(command) => command.run(context).await,
            Self::List(command) => command.run(context).await,
            Self::Show { name } => show(context, &name).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Create {
    pub name: String,
    /// Repeat for each tag
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
    tags: Vec<(String, String)>,
    /// Do not ask before erasing the tags that are left out
    #[arg(short, long)]
    yes: bool,
}

impl Create {
    /// `what` is the kind of scope: a group or a subscription.
    pub async fn create(
        self,
        context @ Context { client, output }: &Context,
        id: &ResourceId,
        what: &str,
    ) -> anyhow::Result<()> {
        let Self { name, tags, yes } = self;
        let current = read_record(client, id).await?;
        let location = current.as_ref().and_then(|current| current.body["location"].as_str()).unwrap_or("global");
        let body = json!({"location": location, "tags": Tags::from_iter(tags)});
        if let Some(group) = current.as_ref().map(|current| &current.body) {
            // Creating a group that exists must not take its tags away.
            if body["tags"] == json!({}) && group["properties"]["provisioningState"] == "Succeeded" {
                return output.done(group, format_args!("{what} {name} exists already"));
            }
            let erased = left_out(&json!({"tags": group["tags"]}), &body, &Shape::of(&Value::Null));
            confirm_erasing(context, id, &erased, yes)?;
        }
        let group = write_record(client, id, &body, current.as_ref(), yes).await?;
        let verb = if current.is_some() { "Updated" } else { "Created" };
        output.done(&group, format_args!("{verb} {} {name}", what.to_lowercase()))
    }
}

#[derive(clap::Args)]
pub struct Delete {
    name: String,
    /// Return once the deletion has begun
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let name = &self.name;
        let id = group_id(client, name)?;
        let result = |deleted: bool| json!({"id": id, "deleted": deleted});
        let preview = match client.preview_deletion(&id, &[]).await {
            Err(error) if error.status() == Some(404) => {
                return output.done(&result(false), format_args!("There is no group {name}"));
            }
            other => other?,
        };
        if output.is_dry_run {
            return output.show(&preview, || line(self.describe_dry_run(&preview)));
        }
        let allowed = self.confirm(&preview)?;
        let operation = client.delete_previewed_group(&id, &preview, &allowed).await?;
        if self.no_wait {
            return output.done(&result(false), format_args!("Deleting group {name}; see `ucp operation list`"));
        }
        follow(operation, &format!("Deleting group {name}")).await?;
        output.done(&result(true), format_args!("Deleted group {name}"))
    }

    fn describe_dry_run(&self, preview: &DeletionPreview) -> String {
        let mut lines = vec![describe(&self.name, preview, usize::MAX)];
        for reason in firm_blockers(preview) {
            lines.push(format!("Blocked: {reason}"));
        }
        for Unnamed { loss, word } in self.consent.unnamed(&losses(&preview.blockers)) {
            lines.push(format!("Blocked: {}: {}; needs --allow-removal {word}", short(&loss.id), loss.reason));
        }
        lines.join("\n")
    }

    /// Asks, unless the group is empty. Returns the stateful resources that may go.
    fn confirm(&self, preview: &DeletionPreview) -> anyhow::Result<Vec<ResourceId>> {
        let blockers = firm_blockers(preview);
        if !blockers.is_empty() {
            bail!("{}", blockers.join("\n"));
        }
        let at_risk = losses(&preview.blockers);
        let is_empty = preview.count == 0 && !has_records(preview) && at_risk.is_empty();
        if is_empty {
            return Ok(Vec::new());
        }
        note(describe(&self.name, preview, MOST_NAMED));
        let allowed = self.consent.allow(&at_risk)?;
        self.consent.ask("Delete the group?")?;
        Ok(allowed)
    }
}

async fn show(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    let group = client.record(&group_id(client, name)?).await?;
    let group = group.with_context(|| format!("there is no group '{name}'; see `ucp group list`"))?;
    output.show(&group, || Table::new(COLUMNS).print([row(&group)]))
}

/// What stands in the way that no confirmation can lift.
fn firm_blockers(preview: &DeletionPreview) -> Vec<&str> {
    let firm = preview.blockers.iter().filter(|blocker| !is_confirmable(blocker));
    firm.map(|blocker| blocker.message.as_str()).collect()
}

fn has_records(preview: &DeletionPreview) -> bool {
    !preview.records.is_empty() || preview.unnamed_records > 0
}

fn describe(name: &str, preview: &DeletionPreview, limit: usize) -> String {
    let mut lines = vec![format!("Deleting group {name} removes {}.", counted(preview.count, "resource"))];
    lines.extend(preview.resources.iter().take(limit).map(|id| format!("  {}", short(id))));
    let unshown = preview.count - preview.resources.len().min(limit);
    if unshown > 0 {
        lines.push(format!("  and {unshown} more"));
    }
    if has_records(preview) {
        lines.push("These stacks, roles, rules and webhooks go too:".into());
        lines.extend(preview.records.iter().take(limit).map(|id| format!("  {}", short(id))));
        let unshown = preview.records.len().saturating_sub(limit) + preview.unnamed_records;
        if unshown > 0 {
            lines.push(format!("  {unshown} not named here"));
        }
    }
    lines.extend(describe_dangling(&preview.dangling, limit));
    for name in &preview.undeclared_types {
        lines.push(format!("Undeclared: {name} does not say whether it is stateful, so nothing protects its data."));
    }
    lines.join("\n")
}
