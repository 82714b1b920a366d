//! `ucp policy`.

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::{Value, json};
use ucp::{ResourceId, Violation};

use super::arguments::{full_name, scope_of, short};
use super::confirm::ask;
use super::context::Context;
use super::output::{line, note, text};
use super::quota::{note_unknown_types, types_of};
use super::replacing::{put_record, read_record};
use super::scope::Scope;

const POLICIES: &str = "System.Authorization/policies";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a rule that every resource in a scope must satisfy, or replace one
    #[command(after_help = "Example:\n  ucp policy create owner --rule \"'owner' in resource.tags\" --effect Audit")]
    Create(Create),
    /// List the policies that a scope inherits, and those at and below it
    List(Scope),
    /// Show a policy
    Show(Named),
    /// List the existing resources that break a policy
    Violations(Named),
    /// Remove a policy
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    scope: Scope,
}

impl Named {
    /// The policy of this name at the scope, or else the nearest that it inherits.
    async fn find(&self, Context { client, .. }: &Context) -> anyhow::Result<(ResourceId, Value)> {
        let scope = self.scope.id(client)?;
        for scope in std::iter::successors(Some(scope.clone()), ResourceId::parent) {
            let id = scope.resource(POLICIES, &self.name)?;
            if let Some(policy) = client.record(&id).await? {
                return Ok((id, policy));
            }
        }
        anyhow::bail!(
            "there is no policy '{}' at or above {scope}; `ucp policy list` shows each one's scope",
            self.name
        )
    }
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List(scope) => {
                let header = ["NAME", "SCOPE", "EFFECT", "TYPES", "RULE"];
                scope.list_with_inherited(context, POLICIES, header, "No policies.", row).await
            }
            Self::Show(named) => show(context, &named.find(context).await?.1),
            Self::Violations(named) => violations(context, &named.find(context).await?.0).await,
            Self::Delete(Named { name, scope }) => scope.delete(context, POLICIES, "policy", &name).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    named: Named,
    /// A CEL expression over resource, group and caller, which is true for what is allowed
    #[arg(long, value_name = "CEL", required_unless_present = "rule_file", conflicts_with = "rule_file")]
    rule: Option<String>,
    /// A file that holds the rule
    #[arg(long, value_name = "FILE")]
    rule_file: Option<PathBuf>,
    /// What to tell whoever breaks it
    #[arg(short, long)]
    message: Option<String>,
    /// Deny refuses a write; Audit only logs it
    #[arg(long, default_value = "Deny", value_parser = ["Deny", "Audit"], ignore_case = true)]
    effect: String,
    /// Only this type, in which * stands for any text; may be repeated [default: every provider's types]
    #[arg(short, long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Do not ask before erasing or weakening what an existing one has set
    #[arg(short, long)]
    yes: bool,
}

impl Create {
    fn rule(&self) -> anyhow::Result<String> {
        let Some(path) = &self.rule_file else { return Ok(self.rule.clone().unwrap_or_default()) };
        let rule = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let lines: Vec<_> = rule.trim_start_matches('\u{feff}').trim().lines().collect();
        Ok(lines.join("\n"))
    }

    async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let Named { name, scope } = &self.named;
        let scope = scope.id(client)?;
        let id = scope.resource(POLICIES, name)?;
        let rule = self.rule()?;
        let effect = if self.effect.eq_ignore_ascii_case("Audit") { "Audit" } else { "Deny" };
        if let Some(old) = read_record(client, &id).await? {
            let old = &old.body["properties"];
            if old["effect"] == "Deny" && (effect != "Deny" || old["rule"] != *rule) {
                note(format_args!("The policy {name} now denies what breaks: {}", one_line(&old["rule"])));
                ask(self.yes || output.is_dry_run, "Replace it?")?;
            }
        }
        let properties = json!({"rule": rule, "message": self.message, "effect": effect, "resourceTypes": self.types});
        let policy = put_record(context, &id, properties, self.yes).await?;
        note_unknown_types(client, &self.types).await;
        output.done(&policy, format_args!("Saved policy {name} of {}: {effect}", short(&scope)))?;
        if output.is_table() && !output.is_dry_run {
            note("Existing resources stay as they are; `ucp policy violations` lists those that break it.");
        }
        Ok(())
    }
}

fn one_line(rule: &Value) -> String {
    text(rule).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn row(policy: &Value) -> [String; 5] {
    let properties = &policy["properties"];
    [
        text(&policy["name"]),
        scope_of(policy),
        text(&properties["effect"]),
        types_of(policy),
        one_line(&properties["rule"]),
    ]
}

fn show(context: &Context, policy: &Value) -> anyhow::Result<()> {
    context.output.show(policy, || {
        let [name, scope, effect, types, _] = row(policy);
        let [message, rule] = ["message", "rule"].map(|field| text(&policy["properties"][field]));
        let labels = ["Name:", "Scope:", "Effect:", "Types:", "Message:", "Rule:"];
        for (label, value) in labels.into_iter().zip([name, scope, effect, types, message, rule]) {
            for (index, part) in value.lines().enumerate() {
                line(format_args!("{:9}{part}", if index == 0 { label } else { "" }))?;
            }
        }
        Ok(())
    })
}

async fn violations(Context { client, output }: &Context, policy: &ResourceId) -> anyhow::Result<()> {
    let row = |Violation { item, reason, .. }: &Violation| {
        let group = super::arguments::group_name(&item.id).unwrap_or_default();
        [full_name(&item.id), item.resource_type.clone(), group, reason.clone()]
    };
    output.pages(["NAME", "TYPE", "GROUP", "REASON"], &mut client.violations(policy), "Nothing breaks it.", row).await
}
