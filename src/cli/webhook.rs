//! `ucp webhook`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{ago, note, text};
use super::replacing::put_record;
use super::scope::Scope;

const SUBSCRIPTIONS: &str = "System.Events/subscriptions";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Deliver a scope's changes to a URL, and print the new signing secret once
    Create(Create),
    /// List the webhooks, and how their deliveries go
    List(Scope),
    /// Delete a webhook
    Delete {
        name: String,
        #[command(flatten)]
        scope: Scope,
    },
}

fn row(webhook: &Value) -> [String; 6] {
    let status = &webhook["properties"]["status"];
    let when = |field: &str| ago(text(&status[field]).parse().ok());
    let error = match status["lastError"]["message"].as_str() {
        Some(message) => format!("{}: {message}", when("lastErrorTime")),
        None => String::new(),
    };
    let url = text(&webhook["properties"]["url"]);
    [text(&webhook["name"]), scope_of(webhook), url, when("lastDeliveryTime"), text(&status["failedAttempts"]), error]
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List(scope) => list(context, &scope).await,
            Self::Delete { name, scope } => {
                let home = scope.id(&context.client)?.nearest_scope();
                super::scope::delete_record(context, &home, SUBSCRIPTIONS, "webhook", &name).await
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Create {
    name: String,
    /// Where to POST each event
    #[arg(long)]
    url: String,
    #[command(flatten)]
    scope: Scope,
    /// Only resources of this type; repeat for each
    #[arg(short = 't', long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only this kind of change; repeat for each
    #[arg(long = "event", value_parser = ["created", "updated", "deleted"])]
    events: Vec<String>,
    /// Do not ask before erasing or weakening what an existing one has set
    #[arg(short, long)]
    yes: bool,
}

impl Create {
    async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { name, url, scope, types, events, yes } = self;
        let scope = scope.id(client)?;
        // The record lives in a group or a plane, even when its scope is one resource.
        let id = scope.nearest_scope().resource(SUBSCRIPTIONS, &name)?;
        let secret = format!("whsec_{}", BASE64_STANDARD.encode(&ucp::new_token()[4..]));
        let events: Vec<_> = events.iter().map(|change| format!("ucp.resource.{change}")).collect();
        let properties =
            json!({"url": url, "secret": secret, "scope": scope, "resourceTypes": types, "eventTypes": events});
        let webhook = put_record(context, &id, properties, yes).await?;
        if output.is_dry_run {
            return output.done(&webhook, format_args!("Created webhook {name}"));
        }
        note(format_args!("Webhook {name} gets the changes of {}.", short(&scope)));
        note("Deliveries are signed with this secret, which is not shown again.");
        output.secret(&json!({"id": webhook["id"], "secret": secret}), &secret)
    }
}

async fn list(Context { client, output }: &Context, scope: &Scope) -> anyhow::Result<()> {
    let header = ["NAME", "SCOPE", "URL", "LAST DELIVERY", "FAILURES", "LAST ERROR"];
    let mut webhooks = client.records(&scope.id(client)?.nearest_scope(), SUBSCRIPTIONS);
    output.pages(header, &mut webhooks, "No webhooks.", row).await
}
