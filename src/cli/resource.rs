//! `ucp resource`.

mod count;
mod create;
mod edit;
pub mod graph;
pub mod list;
mod secrets;
mod staple;
mod subject;
mod update;
mod wait;
mod writing;

use anyhow::Context as _;
use clap::Args;
use list::List;
use serde_json::{Value, json};
use ucp::{Client, Event, Item, WriteOptions};

use super::arguments::{Body, short};
use super::confirm::{Consent, ask};
use super::context::Context;
use super::output::{self, counted, follow};
use super::rights;
use super::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the inventory
    List(List),
    /// Count the inventory, by type, state, location, group or a tag
    Count(count::Count),
    /// Show a resource as its provider has it
    Show(Target),
    /// Create a resource, or replace it after showing what that erases
    Create(create::Create),
    /// Change some properties or tags, and keep the rest
    Update(update::Update),
    /// Set or remove tags, and keep the rest
    Tag(update::Tag),
    /// Change a resource in your editor
    Edit(edit::Edit),
    /// Wait until a resource has succeeded, is gone, or has a value
    Wait(wait::Wait),
    /// Delete a resource
    Delete(Delete),
    /// Run an action, such as listSecrets
    Invoke(Invoke),
    /// List a resource of a forwarded plane in a group, and track it
    Staple(staple::Staple),
    /// Take a stapled resource out of its group, and leave it as it is
    Unstaple(staple::Unstaple),
    /// Show who changed a resource, and when
    History(Target),
    /// Draw which resources use which
    Graph(graph::Draw),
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
            Self::Update(command) => command.run(context).await,
            Self::Tag(command) => command.run(context).await,
            Self::Edit(command) => command.run(context).await,
            Self::Wait(command) => command.run(context).await,
            Self::Delete(command) => command.run(context).await,
            Self::Invoke(command) => command.run(context).await,
            Self::Staple(command) => command.run(context).await,
            Self::Unstaple(command) => command.run(context).await,
            Self::Forget(command) => command.run(context).await,
            Self::Graph(command) => command.run(context).await,
            Self::List(command) => command.run(context).await,
            Self::Count(command) => command.run(context).await,
            Self::Show(target) => show(context, &target).await,
            Self::History(target) => history(context, &target).await,
            Self::Refresh(target) => refresh(context, &target).await,
        }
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
        // A caller who may delete but not read is told of none.
        let dangling = client.dangling_without(&id).await.unwrap_or_default();
        let operation = consent.attempt(delete).await?;
        let name = short(&id);
        graph::describe_dangling(&dangling, usize::MAX).iter().for_each(output::note);
        let result = |deleted: bool| {
            let mut result = json!({"id": id, "deleted": deleted});
            if !dangling.value.is_empty() {
                result["dangling"] = json!(dangling.value);
            }
            result
        };
        if waiting.no_wait && operation.is_running() {
            return output.done(&result(false), format_args!("Deleting {name}"));
        }
        let was_absent = if output.is_dry_run {
            client.get::<Value>(&id, &version).await?.is_none()
        } else {
            operation.status() == 204 && !operation.is_running()
        };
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
        let result =
            if waiting.no_wait { operation.body() } else { follow(operation, &format!("Running {action}")).await? };
        if context.output.is_dry_run {
            return context.output.done(&result, format_args!("Ran {action}"));
        }
        context.output.show(&result, || output::json(&result))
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
    /// How many rows of the inventory it would drop, if the caller may.
    async fn count_rows(&self, client: &Client) -> anyhow::Result<u64> {
        let id = if self.provider.is_some() { client.plane().clone() } else { self.target.id(client)? };
        rights::require(client, ucp::FORGET_ACTION, &id).await?;
        let below = format!("{}/", id.key());
        let is_dropped = |item: &&Item| match &self.provider {
            Some(namespace) => item.id.namespace().eq_ignore_ascii_case(namespace),
            None => item.id == id || item.id.key().starts_with(&below),
        };
        let mut pages = client.list(&id.nearest_scope(), None);
        let mut count = 0;
        while let Some(page) = pages.next().await? {
            count += page.iter().filter(is_dropped).count() as u64;
        }
        Ok(count)
    }

    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        if output.is_dry_run {
            let count = self.count_rows(client).await?;
            return output.done(&json!({"forgotten": count}), format_args!("Forgot {}", counted(count, "row")));
        }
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

async fn show(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    let (id, version) = target.resolve(client).await?;
    let resource: Option<Value> = client.get(&id, &version).await?;
    let resource = resource.with_context(|| format!("{id} was not found; see `ucp resource list`"))?;
    output.show(&resource, || output::line(serde_saphyr::to_string(&resource)?.trim_end()))
}

async fn history(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    let row = |event: &Event| {
        let Event { time, data, principal, correlationid, .. } = event;
        let state = data.provisioning_state.clone();
        [format!("{time:.0}"), event.change.to_string(), state, principal.clone(), correlationid.clone()]
    };
    let header = ["TIME", "CHANGE", "STATE", "BY", "CORRELATION"];
    let mut events = client.history(&target.id(client)?);
    output.pages(header, &mut events, "No changes of it are kept.", row).await
}

async fn refresh(Context { client, output }: &Context, target: &Target) -> anyhow::Result<()> {
    if output.is_dry_run {
        let (id, version) = target.resolve(client).await?;
        rights::require(client, "refresh/action", &id).await?;
        let resource: Option<Value> = client.get(&id, &version).await?;
        let verb = if resource.is_some() { "has" } else { "does not have" };
        return output.done(&resource, format_args!("{}: the provider {verb} it", short(&id)));
    }
    let id = target.id(client)?;
    let item = client.refresh(&id).await?;
    let state = match &item {
        Some(item) => &item.provisioning_state,
        None => "the provider does not have it, and it is not listed",
    };
    output.done(&item, format_args!("{}: {state}", short(&id)))
}
