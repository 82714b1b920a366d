//! `ucp operation`.

use anyhow::{Context as _, ensure};
use ucp::OpenOperation;

use super::arguments::short;
use super::context::Context;
use super::output::age;
use super::scope::group_id;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what is open or has failed in the last day, and why
    List,
    /// Stop the deletion of a group, and make the group usable again
    Cancel {
        /// The operation's name, or the group's
        name: String,
    },
}

fn row(operation: &OpenOperation) -> [String; 7] {
    let OpenOperation { name, resource_id, kind, status, age_seconds, attempts, last_error, .. } = operation;
    let status = &if operation.is_outdated { format!("{status} (outdated)") } else { status.clone() };
    let cause = last_error.as_ref().map(|error| match error.details.first() {
        Some(first) => format!("{} {}: {first}", error.message, first.target.as_deref().unwrap_or_default()),
        None => error.to_string(),
    });
    [
        name.clone(),
        short(resource_id),
        kind.clone(),
        status.clone(),
        age(*age_seconds),
        attempts.to_string(),
        cause.unwrap_or_default(),
    ]
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::List => list(context).await,
            Self::Cancel { name } => cancel(context, &name).await,
        }
    }
}

async fn list(Context { client, output }: &Context) -> anyhow::Result<()> {
    let header = ["NAME", "RESOURCE", "KIND", "STATUS", "AGE", "ATTEMPTS", "LAST ERROR"];
    let hint = "Nothing is open, and nothing has failed lately.";
    output.pages(header, &mut client.operations(), hint, row).await
}

async fn cancel(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    // If no group of this name is being deleted, the name is taken for an operation's.
    let group = client.record(&group_id(client, name)?).await.ok().flatten().unwrap_or_default();
    let operation = group["properties"]["deletion"].as_str().unwrap_or(name);
    let none_running = || format!("no deletion '{name}' is running; see `ucp operation list`");
    ensure!(!operation.contains('/'), none_running());
    if output.is_dry_run {
        let listed = client.operations().all().await?;
        let is_running_deletion = |open: &&OpenOperation| open.kind == "GroupDeletion" && open.status == "Running";
        let deletion = listed.iter().filter(is_running_deletion).find(|open| open.name == operation);
        let deletion = deletion.with_context(none_running)?;
        super::rights::require(client, "delete", &deletion.resource_id).await?;
    } else {
        client.cancel(operation).await?;
    }
    let canceled = serde_json::json!({"name": operation, "status": "Canceled"});
    output.done(&canceled, "Canceled. What was deleted stays deleted.")
}
