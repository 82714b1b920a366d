//! `ucp webhook`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::arguments::{scope_of, short};
use super::context::Context;
use super::output::{ago, note, text};
use super::scope::Scope;

const SUBSCRIPTIONS: &str = "System.Events/subscriptions";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Deliver a scope's changes to a URL, and print the new signing secret once
    Create {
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
    },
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
    let error = status["lastError"]["message"].as_str().map(|message| format!("{}: {message}", when("lastErrorTime")));
    let [name, url, failures] = [&webhook["name"], &webhook["properties"]["url"], &status["failedAttempts"]].map(text);
    [name, scope_of(webhook), url, when("lastDeliveryTime"), failures, error.unwrap_or_default()]
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create { name, url, scope, types, events } => {
                let scope = scope.id(client)?;
                let home = scope
                    .group_name()
                    .map_or(Ok(scope.plane()), |group| scope.plane().join(&format!("resourcegroups/{group}")))?;
                let secret = format!("whsec_{}", BASE64_STANDARD.encode(&ucp::new_token()[4..]));
                let events: Vec<_> = events.iter().map(|change| format!("ucp.resource.{change}")).collect();
                let properties =
                    json!({"url": url, "secret": secret, "scope": scope, "resourceTypes": types, "eventTypes": events});
                let webhook = client.put_record(&home.resource(SUBSCRIPTIONS, &name)?, properties).await?;
                note(format_args!("Webhook {name} gets the changes of {}.", short(&scope)));
                note("Deliveries are signed with this secret, which is not shown again.");
                output.done(&json!({"id": webhook["id"], "secret": secret}), &secret)
            }
            Self::List(scope) => {
                let header = ["NAME", "SCOPE", "URL", "LAST DELIVERY", "FAILURES", "LAST ERROR"];
                output.pages(header, &mut client.records(&scope.id(client)?, SUBSCRIPTIONS), "No webhooks.", row).await
            }
            Self::Delete { name, scope } => scope.delete(context, SUBSCRIPTIONS, "webhook", &name).await,
        }
    }
}
