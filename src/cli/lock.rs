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
    Create(Create),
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
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List(scope) => list(context, &scope).await,
            Self::Delete { name, scope } => scope.delete(context, LOCKS, "lock", &name).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Create {
    name: String,
    #[command(flatten)]
    scope: Scope,
    /// What it forbids; ReadOnly forbids deletion too
    #[arg(long, default_value = "CanNotDelete", value_parser = ["CanNotDelete", "ReadOnly"], ignore_case = true)]
    level: String,
    /// Why, for whoever meets it
    #[arg(long)]
    notes: Option<String>,
}

impl Create {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.scope.id(client)?;
        let level = if self.level.eq_ignore_ascii_case("ReadOnly") { "ReadOnly" } else { "CanNotDelete" };
        let id = scope.resource(LOCKS, &self.name)?;
        let lock = client.put_record(&id, json!({"level": level, "notes": self.notes})).await?;
        output.done(&lock, format_args!("Locked {}: {level}", short(&scope)))
    }
}

async fn list(Context { client, output }: &Context, scope: &Scope) -> anyhow::Result<()> {
    let mut locks = client.records(&scope.id(client)?, LOCKS);
    output.pages(["NAME", "SCOPE", "LEVEL", "NOTES"], &mut locks, "No locks.", row).await
}

fn row(lock: &Value) -> [String; 4] {
    let properties = &lock["properties"];
    [text(&lock["name"]), scope_of(lock), text(&properties["level"]), text(&properties["notes"])]
}
