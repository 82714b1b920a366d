//! `ucp resource`.

pub mod list;

use anyhow::{Context as _, ensure};
use clap::Args;
use list::{List, change_name};
use serde_json::{Value, json};
use ucp::{Event, WriteOptions};

use super::arguments::{Body, Target, object, pair, short};
use super::confirm::{Consent, ask};
use super::context::Context;
use super::output::{self, counted, follow};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the inventory
    List(List),
    /// Show a resource as its provider has it
    Show(Target),
    /// Create or replace a resource
    Create(Create),
    /// Delete a resource
    Delete(Delete),
    /// Run an action, such as listSecrets
    Invoke(Invoke),
    /// Show who changed a resource, and when
    History(Target),
    /// Ask the provider now, and correct the inventory
    Refresh(Target),
    /// Drop rows from the inventory, and leave the resources alone
    Forget(Forget),
}

#[derive(Args)]
pub struct Waiting {
    /// Return once the provider has accepted it
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::Delete(command) => command.run(context).await,
            Self::Invoke(command) => command.run(context).await,
            Self::Forget(command) => command.run(context).await,
            Self::List(command) => command.run(context).await,
            Self::Show(target) => show(context, &target).await,
            Self::History(target) => history(context, &target).await,
            Self::Refresh(target) => refresh(context, &target).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Create {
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
    waiting: Waiting,
    #[command(flatten)]
    consent: Consent,
}

impl Create {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { target, body, properties, tags, waiting, consent } = self;
        let (id, version) = target.resolve(client).await?;
        let body = complete_body(body.read()?, properties, tags)?;
        // The provider, too, may find that data would be lost, and say so only as the operation ends.
        let put = async |allowed| {
            let operation = client.put(&id, &version, &body, &consent.options(&id, allowed)).await?;
            if waiting.no_wait && operation.is_running() {
                return Ok((operation.body(), "Accepted"));
            }
            let resource = follow(operation, &format!("Writing {}", short(&id))).await?;
            Ok((resource, "Succeeded"))
        };
        let (resource, state) = consent.attempt(put).await?;
        output.done(&resource, format_args!("{}: {state}", short(&id)))
    }
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// For Terraform types: keep the infrastructure and its state, and drop only the resource
    #[arg(long)]
    keep_data: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { target, keep_data, waiting, consent } = self;
        let (id, version) = target.resolve(client).await?;
        let delete = async |allowed| {
            let options = WriteOptions { keep_data, ..consent.options(&id, allowed) };
            client.delete(&id, &version, &options).await
        };
        let operation = consent.attempt(delete).await?;
        let name = short(&id);
        let result = |deleted: bool| json!({"id": id, "deleted": deleted});
        if waiting.no_wait && operation.is_running() {
            return output.done(&result(false), format_args!("Deleting {name}"));
        }
        let was_absent = operation.status() == 204 && !operation.is_running();
        if was_absent {
            return output.done(&result(false), format_args!("There is no {name}"));
        }
        follow(operation, &format!("Deleting {name}")).await?;
        output.done(&result(true), format_args!("Deleted {name}"))
    }
}

#[derive(clap::Args)]
pub struct Invoke {
    #[command(flatten)]
    target: Target,
    /// The action's name
    action: Option<String>,
    #[command(flatten)]
    body: Body,
    #[command(flatten)]
    waiting: Waiting,
}

impl Invoke {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Self { mut target, action, body, waiting } = self;
        let action = action.or_else(|| target.take_name_after_id());
        let action = action.context("name the action: TYPE NAME ACTION, or ID ACTION")?;
        let (id, version) = target.resolve(&context.client).await?;
        let operation = context.client.invoke(&id, &version, &action, &body.read()?).await?;
        if waiting.no_wait {
            return output::json(&operation.body());
        }
        let result = follow(operation, &format!("Running {action}")).await?;
        output::json(&result)
    }
}

#[derive(clap::Args)]
pub struct Forget {
    #[command(flatten)]
    target: Target,
    /// All rows of this provider, which is gone for good
    #[arg(long, value_name = "NAMESPACE", conflicts_with_all = ["type_or_id", "group"])]
    provider: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Forget {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let confirm = |what: &str| {
            let question =
                format!("Drop {what} from the inventory? Nothing is deleted, and no group deletion will find it.");
            ask(self.yes, &question)
        };
        let count = if let Some(namespace) = &self.provider {
            confirm(&format!("every resource of {namespace} in the whole plane"))?;
            client.forget_provider(namespace).await?
        } else {
            let id = self.target.id(client)?;
            confirm(&short(&id))?;
            client.forget(&id).await?
        };
        output.done(&json!({"forgotten": count}), format_args!("Forgot {}", counted(count, "row")))
    }
}

/// The body of a PUT: what was given, with the flags laid over it and the required fields filled in.
fn complete_body(mut body: Value, properties: Option<Value>, tags: Vec<(String, String)>) -> anyhow::Result<Value> {
    let has_known_field = ["properties", "tags", "location"].iter().any(|field| body.get(field).is_some());
    ensure!(
        has_known_field || body == json!({}),
        "the body has no 'properties', 'tags' or 'location'; put the resource's own fields under 'properties'"
    );
    if let Some(properties) = properties {
        body["properties"] = properties;
    } else if body.get("properties").is_none() {
        body["properties"] = json!({});
    }
    if body.get("location").is_none() {
        body["location"] = json!("global");
    }
    for (name, value) in tags {
        json_patch::merge(&mut body, &json!({"tags": {name: value}}));
    }
    Ok(body)
}

async fn show(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    let (id, version) = target.resolve(client).await?;
    let resource: Option<Value> = client.get(&id, &version).await?;
    let resource = resource.with_context(|| format!("{id} was not found; see `ucp resource list`"))?;
    output.done(&resource, serde_saphyr::to_string(&resource)?.trim_end())
}

async fn history(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    let row = |event: &Event| {
        let Event { time, data, principal, correlationid, .. } = event;
        let state = data.provisioning_state.clone();
        [format!("{time:.0}"), change_name(event), state, principal.clone(), correlationid.clone()]
    };
    let header = ["TIME", "CHANGE", "STATE", "BY", "CORRELATION"];
    let mut events = client.history(&target.id(client)?);
    output.pages(header, &mut events, "No changes of it are kept.", row).await
}

async fn refresh(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    let id = target.id(client)?;
    let item = client.refresh(&id).await?;
    let state = match &item {
        Some(item) => &item.provisioning_state,
        None => "the provider does not have it, and it is not listed",
    };
    output.done(&item, format_args!("{}: {state}", short(&id)))
}
