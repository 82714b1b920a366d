//! `ucp provider sync`.

use serde_json::{Value, json};
use ucp::SyncOptions;

use crate::cli::context::Context;
use crate::cli::output::{follow, text};
use crate::cli::rights;

#[derive(clap::Args)]
pub struct Sweep {
    namespace: String,
    /// Also adopt resources whose group does not exist, by creating it
    #[arg(long)]
    create_groups: bool,
    /// Remove rows however many the provider no longer has
    #[arg(long)]
    force: bool,
    /// Return once the sweep has been asked for
    #[arg(long)]
    no_wait: bool,
}

impl Sweep {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { namespace, create_groups, force, no_wait } = self;
        if output.is_dry_run {
            rights::require(client, "sync/action", &client.registration(&namespace)?).await?;
            let summary = client.provider(&namespace).await?;
            return output.done(&summary, format_args!("Asked for a sweep of {namespace}"));
        }
        let operation = client.sync(&namespace, SyncOptions { force, create_groups }).await?;
        if no_wait {
            return output.done(&json!({}), format_args!("Sweeping {namespace}; see `ucp provider list`"));
        }
        let result = follow(operation, &format!("Sweeping {namespace}")).await?;
        let findings = &result["properties"];
        output.done(findings, describe_sweep(findings))
    }
}

fn describe_sweep(findings: &Value) -> String {
    if findings.is_null() {
        return "The sweep has ended. Only a Reader of the plane sees what it found.".into();
    }
    let counts = ["checked", "adopted", "repaired", "removed"];
    let [checked, adopted, repaired, removed] = counts.map(|name| &findings[name]);
    let items_of = |name| findings[name].as_array().into_iter().flatten();
    let mut lines = vec![format!("Checked {checked}, adopted {adopted}, repaired {repaired}, removed {removed}.")];
    for error in items_of("listingErrors") {
        let target = text(&error["target"]);
        let message = text(&error["message"]);
        lines.push(format!("Could not list {target}, so nothing more of it was adopted: {message}"));
    }
    let without_group = &findings["withoutGroup"];
    if without_group != 0 {
        lines.push(format!("{without_group} have no group; adopt them with --create-groups:"));
    }
    for id in items_of("resourcesWithoutGroup") {
        lines.push(format!("  {}", text(id)));
    }
    lines.join("\n")
}
