//! `ucp lock`.

use serde_json::{Value, json};

use super::arguments::{scope_of, short};
use super::confirm::ask;
use super::context::Context;
use super::output::{note, text};
use super::replacing::{put_record, read_record};
use super::scope::Scope;

const LOCKS: &str = "System.Authorization/locks";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lock a scope and everything in it
    Create(Create),
    /// List the locks that a scope inherits, and those at and below it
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
    /// Do not ask before erasing or weakening what an existing one has set
    #[arg(short, long)]
    yes: bool,
}

impl Create {
    async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.scope.id(client)?;
        let level = if self.level.eq_ignore_ascii_case("ReadOnly") { "ReadOnly" } else { "CanNotDelete" };
        let id = scope.resource(LOCKS, &self.name)?;
        let was_read_only =
            read_record(client, &id).await?.is_some_and(|lock| lock.body["properties"]["level"] == "ReadOnly");
        if was_read_only && level != "ReadOnly" {
            note(format_args!("The lock {} is ReadOnly, and would allow changes.", self.name));
            ask(self.yes || output.is_dry_run, "Weaken it?")?;
        }
        let lock = put_record(context, &id, json!({"level": level, "notes": self.notes}), self.yes).await?;
        output.done(&lock, format_args!("Locked {}: {level}", short(&scope)))
    }
}

async fn list(context: &Context, scope: &Scope) -> anyhow::Result<()> {
    scope.list_with_inherited(context, LOCKS, ["NAME", "SCOPE", "LEVEL", "NOTES"], "No locks.", row).await
}

fn row(lock: &Value) -> [String; 4] {
    let properties = &lock["properties"];
    [text(&lock["name"]), scope_of(lock), text(&properties["level"]), text(&properties["notes"])]
}
