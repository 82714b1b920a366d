//! `ucp webhook`.

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use ucp::ResourceId;

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{Listing, ago, note, text};
use super::replacing::{put_record, read_record};
use super::scope::{Scope, delete_record};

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

/// What it gets the changes of, if that is only a part of where its record lies.
fn narrowed_scope(webhook: &Value) -> Option<ResourceId> {
    webhook["properties"]["scope"].as_str()?.parse().ok()
}

/// The record of a webhook for one resource lies in its group, among others.
fn belongs_to(webhook: &Value, scope: &ResourceId) -> bool {
    let mut above = std::iter::successors(narrowed_scope(webhook), ResourceId::parent);
    *scope == scope.nearest_scope() || above.any(|id| id == *scope)
}

fn row(webhook: &Value) -> [String; 6] {
    let status = &webhook["properties"]["status"];
    let when = |field: &str| ago(text(&status[field]).parse().ok());
    let error = match status["lastError"]["message"].as_str() {
        Some(message) => format!("{}: {message}", when("lastErrorTime")),
        None => String::new(),
    };
    let url = text(&webhook["properties"]["url"]);
    let scope = narrowed_scope(webhook).map_or_else(|| scope_of(webhook), |scope| short(&scope));
    [text(&webhook["name"]), scope, url, when("lastDeliveryTime"), text(&status["failedAttempts"]), error]
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List(scope) => list(context, &scope).await,
            Self::Delete { name, scope } => delete(context, &scope, &name).await,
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
    /// Only resources of this type, in which * stands for any text; repeat for each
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
    let scope = scope.id(client)?;
    let mut webhooks = client.records(&scope.nearest_scope(), SUBSCRIPTIONS).all().await?;
    webhooks.retain(|webhook| belongs_to(webhook, &scope));
    let mut listing = Listing::new(*output, header);
    listing.add(&webhooks, row)?;
    listing.finish("No webhooks.")
}

async fn delete(context: &Context, scope: &Scope, name: &str) -> anyhow::Result<()> {
    let scope = scope.id(&context.client)?;
    let home = scope.nearest_scope();
    let found = read_record(&context.client, &home.resource(SUBSCRIPTIONS, name)?).await?;
    let is_elsewhere = found.is_some_and(|webhook| !belongs_to(&webhook.body, &scope));
    ensure!(!is_elsewhere, "the webhook '{name}' is not for {scope}; see `ucp webhook list`");
    delete_record(context, &home, SUBSCRIPTIONS, "webhook", name).await
}
