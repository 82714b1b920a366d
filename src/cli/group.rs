//! `ucp group`.

use anyhow::{Context as _, bail};
use serde_json::{Value, json};
use ucp::DeletionPreview;

use super::arguments::{pair, short, tags};
use super::confirm::{Consent, losses};
use super::context::Context;
use super::output::{self, Table, follow, note, text};

const SHOWN: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a group, or replace its tags
    Create {
        name: String,
        /// Repeat for each tag
        #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
        tags: Vec<(String, String)>,
    },
    /// List the groups
    List,
    /// Show a group
    Show { name: String },
    /// Delete a group with everything in it, after showing what that is
    Delete {
        name: String,
        /// Only show what would go, and what blocks it
        #[arg(long)]
        dry_run: bool,
        /// Return once the deletion has begun
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

const COLUMNS: [&str; 3] = ["NAME", "STATE", "TAGS"];

fn row(group: &Value) -> [String; 3] {
    [&group["name"], &group["properties"]["provisioningState"], &group["tags"]].map(text)
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create { name, tags: pairs } => {
                // Creating a group that exists must not take its tags away.
                let existing =
                    if pairs.is_empty() { client.record(&client.group(&name)?).await.ok().flatten() } else { None };
                match existing.filter(|group| group["properties"]["provisioningState"] == "Succeeded") {
                    Some(group) => output.done(&group, format_args!("Group {name} exists already")),
                    None => output
                        .done(&client.create_group(&name, &tags(pairs)).await?, format_args!("Created group {name}")),
                }
            }
            Self::List => {
                output
                    .pages(COLUMNS, &mut client.groups(), "No groups. Create one with `ucp group create NAME`.", row)
                    .await
            }
            Self::Show { name } => {
                let group = client
                    .record(&client.group(&name)?)
                    .await?
                    .with_context(|| format!("there is no group '{name}'; see `ucp group list`"))?;
                if output.is_json() { output::json(&group) } else { Table::new(COLUMNS).print([row(&group)]) }
            }
            Self::Delete { name, dry_run, no_wait, consent } => {
                delete(context, &name, dry_run, no_wait, &consent).await
            }
        }
    }
}

fn has_records(preview: &DeletionPreview) -> bool {
    !preview.records.is_empty() || preview.unnamed_records > 0
}

fn describe(name: &str, preview: &DeletionPreview, limit: usize) -> String {
    let mut lines = vec![format!(
        "Deleting group {name} removes {} resource{}.",
        preview.count,
        if preview.count == 1 { "" } else { "s" }
    )];
    lines.extend(preview.resources.iter().take(limit).map(|id| format!("  {}", short(id))));
    let unshown = preview.count - preview.resources.len().min(limit);
    lines.extend((unshown > 0).then(|| format!("  and {unshown} more")));
    if has_records(preview) {
        lines.push("These stacks, roles and webhooks go too:".into());
        lines.extend(preview.records.iter().take(limit).map(|id| format!("  {}", short(id))));
        let unshown = preview.records.len().saturating_sub(limit) + preview.unnamed_records;
        lines.extend((unshown > 0).then(|| format!("  {unshown} not named here")));
    }
    lines.extend(
        preview.undeclared_types.iter().map(|name| {
            format!("Undeclared: {name} does not say whether it is stateful, so nothing protects its data.")
        }),
    );
    lines.join("\n")
}

async fn delete(
    Context { client, output }: &Context,
    name: &str,
    dry_run: bool,
    no_wait: bool,
    consent: &Consent,
) -> anyhow::Result<()> {
    let id = client.group(name)?;
    let preview = match client.preview_deletion(&id, &[]).await {
        Err(error) if error.status() == Some(404) => {
            return output.done(&json!({"id": id, "deleted": false}), format_args!("There is no group {name}"));
        }
        other => other?,
    };
    let at_risk = losses(&preview.blockers);
    let firm: Vec<_> = preview
        .blockers
        .iter()
        .filter(|blocker| blocker.code != "StatefulResourceProtected")
        .map(|blocker| blocker.message.clone())
        .collect();
    if dry_run {
        let stateful = consent
            .unnamed(&at_risk)
            .into_iter()
            .map(|(loss, word)| format!("{}: {}; needs --allow-removal {word}", short(&loss.id), loss.reason));
        let blocked: String = firm.into_iter().chain(stateful).map(|reason| format!("\nBlocked: {reason}")).collect();
        return output.done(&preview, describe(name, &preview, usize::MAX) + &blocked);
    }
    if !firm.is_empty() {
        bail!("{}", firm.join("\n"));
    }
    let is_empty = preview.count == 0 && !has_records(&preview) && at_risk.is_empty();
    let mut allowed = Vec::new();
    if !is_empty {
        note(describe(name, &preview, SHOWN));
        allowed = consent.allow(&at_risk)?;
        consent.ask("Delete the group?")?;
    }
    let operation = client.delete_previewed_group(&id, &preview, &allowed).await?;
    if no_wait {
        return output.done(
            &json!({"id": id, "deleted": false}),
            format_args!("Deleting group {name}; see `ucp operation list`"),
        );
    }
    follow(operation, &format!("Deleting group {name}")).await?;
    output.done(&json!({"id": id, "deleted": true}), format_args!("Deleted group {name}"))
}
