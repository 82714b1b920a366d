//! `ucp quota`.

use serde_json::{Value, json};
use ucp::Client;

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{note, text};
use super::replacing::{put_record, read_record};
use super::scope::Scope;

const QUOTAS: &str = "System.Authorization/quotas";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Limit how many resources a scope may hold, or change a limit
    #[command(after_help = "Example:\n  ucp quota set databases -g pay --limit 20 --type 'Acme.Data/*'")]
    Set(Set),
    /// List the quotas that a scope inherits, and those at and below it, with their use
    List(Scope),
    /// Remove a quota
    Delete {
        name: String,
        #[command(flatten)]
        scope: Scope,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Set(command) => command.run(context).await,
            Self::List(scope) => {
                let header = ["NAME", "SCOPE", "USED", "LIMIT", "TYPES"];
                scope.list_with_inherited(context, QUOTAS, header, "No quotas.", row).await
            }
            Self::Delete { name, scope } => scope.delete(context, QUOTAS, "quota", &name).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    #[command(flatten)]
    scope: Scope,
    /// The most resources that it allows
    #[arg(long, value_name = "N")]
    limit: u32,
    /// Count only this type, in which * stands for any text; may be repeated [default: as before, or else all]
    #[arg(short, long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Do not ask before an existing one stops counting a type
    #[arg(short, long)]
    yes: bool,
}

impl Set {
    async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { name, limit, .. } = &self;
        let scope = self.scope.id(client)?;
        let id = scope.resource(QUOTAS, name)?;
        let types = match read_record(client, &id).await? {
            Some(old) if self.types.is_empty() => old.body["properties"]["resourceTypes"].clone(),
            _ => json!(self.types),
        };
        let quota = put_record(context, &id, json!({"limit": limit, "resourceTypes": types}), self.yes).await?;
        note_unknown_types(client, &self.types).await;
        let used = quota["properties"]["used"].as_u64();
        if used.is_some_and(|used| used > u64::from(*limit)) {
            note("More than that exist. They stay, but no more can be created.");
        }
        let in_use = used.map(|used| format!(", with {used} in use")).unwrap_or_default();
        output.done(&quota, format_args!("Set quota {name} of {} to {limit}{in_use}", short(&scope)))
    }
}

/// A rule may come before its type is registered, but a misspelled type would leave it silently idle.
pub async fn note_unknown_types(client: &Client, patterns: &[String]) {
    for pattern in patterns {
        let mut parts = pattern.split('/');
        let (Some(namespace), Some(name)) = (parts.next(), parts.next()) else { continue };
        if namespace.contains('*') || namespace.eq_ignore_ascii_case("System.Resources") {
            continue;
        }
        let is_known = match client.provider(namespace).await {
            Ok(summary) => name.contains('*') || summary.resource_types.keys().any(|it| it.eq_ignore_ascii_case(name)),
            Err(error) => error.status() != Some(404),
        };
        if !is_known {
            note(format_args!("No registered type matches {pattern} yet; see `ucp provider list`."));
        }
    }
}

/// The types that a quota or a policy covers.
pub fn types_of(rule: &Value) -> String {
    let types: Vec<_> = rule["properties"]["resourceTypes"].as_array().into_iter().flatten().map(text).collect();
    if types.is_empty() { "*".to_owned() } else { types.join(", ") }
}

fn row(quota: &Value) -> [String; 5] {
    let properties = &quota["properties"];
    [text(&quota["name"]), scope_of(quota), text(&properties["used"]), text(&properties["limit"]), types_of(quota)]
}
