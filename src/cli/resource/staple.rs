//! `ucp resource staple` and `unstaple`.

use anyhow::Context as _;
use serde_json::json;
use ucp::ResourceId;

use crate::cli::arguments::{short, version_or_default};
use crate::cli::context::Context;
use crate::cli::output::{note, text};
use crate::cli::scope::{GroupOrPlane, group_id, group_or_default};

const STAPLES: &str = "System.Resources/staples";

#[derive(clap::Args)]
pub struct Staple {
    /// The resource's whole ID, in a forwarded plane
    id: ResourceId,
    /// The group that is to list it [default: UCP_GROUP]
    #[arg(short, long)]
    group: Option<String>,
    /// The version that ucp is to read and delete it with [default: the type's, in a plane of type radius]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<String>,
    /// Delete the resource when the group is deleted
    #[arg(long)]
    delete_with_group: bool,
    /// The staple's own name [default: the resource's]
    #[arg(long)]
    name: Option<String>,
}

impl Staple {
    pub async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let id = &self.id;
        let group = group_or_default(self.group.as_deref()).context("name the group with -g")?;
        let group = group_id(client, &group)?;
        let version = version_or_default(client, id, self.api_version.as_deref()).await?;
        let name = self.name.unwrap_or_else(|| name_for(id));
        let properties = json!({"resourceId": id, "apiVersion": version, "deleteWithGroup": self.delete_with_group});
        let staple = client.put_record(&group.resource(STAPLES, &name)?, properties).await?;
        match client.get::<serde_json::Value>(id, &version).await {
            Ok(Some(_)) => {}
            Ok(None) => note(format_args!("{id} does not exist, and will be listed once it does.")),
            Err(error) => note(format_args!("{id} will be listed once it can be read: {error}")),
        }
        let fate = if self.delete_with_group { "goes with" } else { "outlives" };
        output.done(&staple, format_args!("Stapled {} to {}; it {fate} the group", short(id), short(&group)))
    }
}

/// A cloud allows more in a name than a record does.
fn name_for(id: &ResourceId) -> String {
    id.name().chars().take(90).map(|c| if c.is_alphanumeric() || c == '_' { c } else { '-' }).collect()
}

#[derive(clap::Args)]
pub struct Unstaple {
    /// The resource's whole ID
    id: ResourceId,
    #[command(flatten)]
    scope: GroupOrPlane,
}

impl Unstaple {
    pub async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let id = &self.id;
        let scope = self.scope.id(client)?;
        let staples = client.records(&scope, STAPLES).all().await?;
        let staple = staples.iter().find(|staple| text(&staple["properties"]["resourceId"]).to_lowercase() == id.key());
        let staple = staple.with_context(|| format!("{id} has no staple in {scope}"))?;
        client.delete_record(&text(&staple["id"]).parse()?).await?;
        let done = json!({"id": staple["id"], "deleted": true});
        output.done(&done, format_args!("Unstapled {}, which stays as it is", short(id)))
    }
}
