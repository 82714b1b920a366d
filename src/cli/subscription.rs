//! `ucp subscription`.

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};

use super::confirm::ask;
use super::context::Context;
use super::group::Create;
use super::output::{Table, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a subscription, or replace its tags
    Create(Create),
    /// List the subscriptions in which you have a role
    List,
    /// Show a subscription
    Show { name: String },
    /// Delete a subscription that has no groups, with its roles, rules and webhooks
    Delete {
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

const COLUMNS: [&str; 2] = ["NAME", "TAGS"];

fn row(subscription: &Value) -> [String; 2] {
    [&subscription["name"], &subscription["tags"]].map(text)
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => {
                let id = client.subscription(&command.name)?;
                command.create(context, &id, "Subscription").await
            }
            Self::List => {
                let hint = "No subscriptions. Create one with `ucp subscription create NAME`.";
                output.pages(COLUMNS, &mut client.subscriptions(), hint, row).await
            }
            Self::Show { name } => {
                let found = client.record(&client.subscription(&name)?).await?;
                let found = found.with_context(|| absent(&name))?;
                output.show(&found, || Table::new(COLUMNS).print([row(&found)]))
            }
            Self::Delete { name, yes } => delete(context, &name, yes).await,
        }
    }
}

fn absent(name: &str) -> String {
    format!("there is no subscription '{name}'; see `ucp subscription list`")
}

async fn delete(Context { client, output }: &Context, name: &str, yes: bool) -> anyhow::Result<()> {
    let id = client.subscription(name)?;
    if !output.is_dry_run {
        // Nobody should be asked about what the server would refuse.
        ensure!(client.dry_run().delete_record(&id).await?, absent(name));
        ask(yes, &format!("Delete the subscription {name}, with its roles, rules and webhooks?"))?;
    }
    ensure!(client.delete_record(&id).await?, absent(name));
    output.done(&json!({"id": id, "deleted": true}), format_args!("Deleted subscription {name}"))
}
