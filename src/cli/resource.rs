//! `ucp resource`.

pub mod list;

use anyhow::{Context as _, ensure};
use clap::Args;
use list::{List, verb};
use serde_json::{Value, json};
use ucp::{Event, WriteOptions};

use super::arguments::{Body, Target, object, pair, short};
use super::confirm::{Consent, ask};
use super::context::Context;
use super::output::{self, follow};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the inventory
    List(List),
    /// Show a resource as its provider has it
    Show(Target),
    /// Create or replace a resource
    Create {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        body: Body,
        /// Its properties as JSON, in place of the body's
        #[arg(short, long, value_name = "JSON", value_parser = object)]
        properties: Option<Value>,
        /// Repeat for each tag
        #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
        tags: Vec<(String, String)>,
        #[command(flatten)]
        how: Waiting,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a resource
    Delete {
        #[command(flatten)]
        target: Target,
        /// For Terraform types: keep the infrastructure and its state, and drop only the resource
        #[arg(long)]
        keep_data: bool,
        #[command(flatten)]
        how: Waiting,
        #[command(flatten)]
        consent: Consent,
    },
    /// Run an action, such as listSecrets
    Invoke {
        #[command(flatten)]
        target: Target,
        /// The action's name
        action: Option<String>,
        #[command(flatten)]
        body: Body,
        #[command(flatten)]
        how: Waiting,
    },
    /// Show who changed a resource, and when
    History(Target),
    /// Ask the provider now, and correct the inventory
    Refresh(Target),
    /// Drop rows from the inventory, and leave the resources alone
    Forget {
        #[command(flatten)]
        target: Target,
        /// All rows of this provider, which is gone for good
        #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["type_or_id", "group"])]
        provider: Option<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Waiting {
    /// Return once the provider has accepted it
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::List(list) => list.run(context).await,
            Self::Show(target) => {
                let (id, version) = target.resolve(client).await?;
                let resource: Value = client
                    .get(&id, &version)
                    .await?
                    .with_context(|| format!("{id} was not found; see `ucp resource list`"))?;
                output.done(&resource, serde_saphyr::to_string(&resource)?.trim_end())
            }
            Self::Create { target, body, properties, tags, how, consent } => {
                let ((id, version), mut body) = (target.resolve(client).await?, body.read()?);
                let is_resource = body == json!({})
                    || ["properties", "tags", "location"].iter().any(|field| body.get(field).is_some());
                ensure!(
                    is_resource,
                    "the body has no 'properties', 'tags' or 'location'; put the resource's own fields under 'properties'"
                );
                let location = body.get("location").cloned().unwrap_or(json!("global"));
                body["properties"] = properties.or(body.get("properties").cloned()).unwrap_or(json!({}));
                body["location"] = location;
                tags.into_iter()
                    .for_each(|(name, value)| json_patch::merge(&mut body, &json!({"tags": {name: value}})));
                // The provider, too, may find that data would be lost, and say so only as the operation ends.
                let put = async |allowed| {
                    let operation = client.put(&id, &version, &body, &consent.options(&id, allowed)).await?;
                    if how.no_wait && operation.is_running() {
                        return Ok((operation.body(), "Accepted"));
                    }
                    Ok((follow(operation, &format!("Writing {}", short(&id))).await?, "Succeeded"))
                };
                let (resource, state) = consent.attempt(put).await?;
                output.done(&resource, format_args!("{}: {state}", short(&id)))
            }
            Self::Delete { target, keep_data, how, consent } => {
                let (id, version) = target.resolve(client).await?;

                let delete = async |allowed| {
                    client.delete(&id, &version, &WriteOptions { keep_data, ..consent.options(&id, allowed) }).await
                };
                let operation = consent.attempt(delete).await?;
                let (deleted, sentence) = match operation.status() {
                    _ if how.no_wait && operation.is_running() => (false, "Deleting"),
                    204 if !operation.is_running() => (false, "There is no"),
                    _ => (follow(operation, &format!("Deleting {}", short(&id))).await.map(|_| true)?, "Deleted"),
                };
                output.done(&json!({"id": id, "deleted": deleted}), format_args!("{sentence} {}", short(&id)))
            }
            Self::Invoke { mut target, action, body, how } => {
                let action = action
                    .or_else(|| target.take_name_after_id())
                    .context("name the action: TYPE NAME ACTION, or ID ACTION")?;
                let (id, version) = target.resolve(client).await?;
                let operation = client.invoke(&id, &version, &action, &body.read()?).await?;
                output::json(&if how.no_wait {
                    operation.body()
                } else {
                    follow(operation, &format!("Running {action}")).await?
                })
            }
            Self::History(target) => {
                let row = |event: &Event| {
                    let Event { time, data, principal, correlationid, .. } = event;
                    [
                        format!("{time:.0}"),
                        verb(event),
                        data.provisioning_state.clone(),
                        principal.clone(),
                        correlationid.clone(),
                    ]
                };
                let mut events = client.history(&target.id(client)?);
                output
                    .pages(
                        ["TIME", "CHANGE", "STATE", "BY", "CORRELATION"],
                        &mut events,
                        "No changes of it are kept.",
                        row,
                    )
                    .await
            }
            Self::Refresh(target) => {
                let id = target.id(client)?;
                let item = client.refresh(&id).await?;
                let state = item
                    .as_ref()
                    .map_or("the provider does not have it, and it is not listed", |item| &item.provisioning_state);
                output.done(&item, format_args!("{}: {state}", short(&id)))
            }
            Self::Forget { target, provider, yes } => {
                let id = provider.is_none().then(|| target.id(client)).transpose()?;
                let namespace = provider.unwrap_or_default();
                let what = id.as_ref().map_or(format!("every resource of {namespace} in the whole plane"), short);
                ask(
                    yes,
                    &format!("Drop {what} from the inventory? Nothing is deleted, and no group deletion will find it."),
                )?;
                let count = if let Some(id) = &id {
                    client.forget(id).await?
                } else {
                    client.forget_provider(&namespace).await?
                };
                output.done(
                    &json!({"forgotten": count}),
                    format_args!("Forgot {count} row{}", if count == 1 { "" } else { "s" }),
                )
            }
        }
    }
}
