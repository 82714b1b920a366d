//! Where a command applies: what its flags say, or else `UCP_GROUP`, or else the plane.

use clap::Args;
use ucp::{Client, ResourceId};

use super::arguments::short;
use super::context::Context;
use super::output::note;

/// clap is not asked to read it, since it would count as a flag in conflicts, even when empty.
fn default_group() -> Option<String> {
    let name = std::env::var_os("UCP_GROUP")?;
    if name.is_empty() {
        return None;
    }
    Some(name.to_string_lossy().into_owned())
}

pub fn group_or_default(flag: Option<&str>) -> Option<String> {
    flag.map(String::from).or_else(default_group)
}

/// A group or the plane.
#[derive(Args)]
pub struct GroupOrPlane {
    /// Only this group [default: UCP_GROUP, or else the whole plane]
    #[arg(short, long)]
    group: Option<String>,
    /// The whole plane, whatever UCP_GROUP says
    #[arg(short = 'A', long, visible_alias = "all", conflicts_with = "group")]
    whole_plane: bool,
}

impl GroupOrPlane {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        if let Some(name) = &self.group {
            return Ok(client.group(name)?);
        }
        match default_group() {
            Some(name) if !self.whole_plane => {
                note(format_args!("Using group {name}, from UCP_GROUP; --whole-plane overrides it."));
                Ok(client.group(&name)?)
            }
            _ => Ok(client.plane().clone()),
        }
    }
}

/// A plane, group or resource.
#[derive(Args)]
pub struct Scope {
    #[command(flatten)]
    group_or_plane: GroupOrPlane,
    /// Any scope, by its ID
    #[arg(long, value_name = "ID", conflicts_with_all = ["group", "whole_plane"])]
    scope: Option<ResourceId>,
}

impl Scope {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        match &self.scope {
            Some(scope) => Ok(scope.clone()),
            None => self.group_or_plane.id(client),
        }
    }

    /// Deletes the record `name` of this type here; it is an error if there is none.
    pub async fn delete(&self, context: &Context, record_type: &str, what: &str, name: &str) -> anyhow::Result<()> {
        let scope = self.id(&context.client)?;
        let id = scope.resource(record_type, name)?;
        let existed = context.client.delete_record(&id).await?;
        anyhow::ensure!(
            existed,
            "there is no {what} '{name}' at {scope}; name its scope with -g, --whole-plane or --scope"
        );
        let deleted = serde_json::json!({"id": id, "deleted": true});
        context.output.done(&deleted, format_args!("Deleted {what} {name} of {}", short(&scope)))
    }
}
