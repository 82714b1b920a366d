//! `ucp lock`.

use serde_json::{Value, json};

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::text;
use super::scope::Scope;

const LOCKS: &str = "System.Authorization/locks";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lock a scope and everything in it
    Create {
        name: String,
        #[command(flatten)]
        scope: Scope,
        /// What it forbids; ReadOnly forbids deletion too
        #[arg(long, default_value = "CanNotDelete", value_parser = ["CanNotDelete", "ReadOnly"], ignore_case = true)]
        level: String,
        /// Why, for whoever meets it
        #[arg(long)]
        notes: Option<String>,
    },
    /// List the locks at and below a scope
    List(Scope),
    /// Lift a lock
    Delete {
        name: String,
        #[command(flatten)]
        scope: Scope,
    },
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create { name, scope, level, notes } => {
                let (scope, level) = (
                    scope.id(client)?,
                    if level.eq_ignore_ascii_case("ReadOnly") { "ReadOnly" } else { "CanNotDelete" },
                );
                let lock =
                    client.put_record(&scope.resource(LOCKS, &name)?, json!({"level": level, "notes": notes})).await?;
                output.done(&lock, format_args!("Locked {}: {level}", short(&scope)))
            }
            Self::List(scope) => {
                let row = |lock: &Value| {
                    [
                        text(&lock["name"]),
                        scope_of(lock),
                        text(&lock["properties"]["level"]),
                        text(&lock["properties"]["notes"]),
                    ]
                };
                output
                    .pages(
                        ["NAME", "SCOPE", "LEVEL", "NOTES"],
                        &mut client.records(&scope.id(client)?, LOCKS),
                        "No locks.",
                        row,
                    )
                    .await
            }
            Self::Delete { name, scope } => scope.delete(context, LOCKS, "lock", &name).await,
        }
    }
}
