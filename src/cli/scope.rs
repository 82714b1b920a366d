//! Where a command applies: what its flags say, or else `UCP_GROUP`, or else the subscription or plane.

use anyhow::ensure;
use clap::{ArgMatches, Args};
use serde_json::Value;
use ucp::{Client, ResourceId};

use super::arguments::short;
use super::context::Context;
use super::output::{Listing, note};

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

pub fn group_id(client: &Client, name: &str) -> anyhow::Result<ResourceId> {
    Ok(client.group(name)?)
}

/// A child has the type `A.B/parents/children` and the name `parent/child`.
pub fn resource_id(group: &ResourceId, resource_type: &str, name: &str) -> anyhow::Result<ResourceId> {
    let Some((parents, own_name)) = name.rsplit_once('/') else { return Ok(group.resource(resource_type, name)?) };
    let mut parts: Vec<_> = resource_type.split('/').collect();
    let parents: Vec<_> = parents.split('/').collect();
    ensure!(parts.len() == parents.len() + 2, "'{name}' must have one part for each level of {resource_type}");
    for (level, parent) in parents.into_iter().enumerate() {
        parts.insert(2 + 2 * level, parent);
    }
    Ok(group.resource(&parts.join("/"), own_name)?)
}

/// Whether `--whole-plane` was given. clap sees no conflict between it and a flag before the subcommand.
pub fn names_whole_plane(matches: &ArgMatches) -> bool {
    matches!(matches.try_get_one("whole_plane"), Ok(Some(&true)))
        || matches.subcommand().is_some_and(|(_, inner)| names_whole_plane(inner))
}

/// A group, the subscription or the plane.
#[derive(Args)]
pub struct GroupOrPlane {
    /// Only this group [default: UCP_GROUP, or else the whole subscription or plane]
    #[arg(short, long)]
    group: Option<String>,
    /// The whole subscription, whatever UCP_GROUP says
    #[arg(long, conflicts_with_all = ["group", "whole_plane"])]
    whole_subscription: bool,
    /// The whole plane, whatever UCP_GROUP and UCP_SUBSCRIPTION say
    #[arg(short = 'A', long, visible_alias = "all", conflicts_with = "group")]
    whole_plane: bool,
}

impl GroupOrPlane {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        if let Some(name) = &self.group {
            return group_id(client, name);
        }
        if self.whole_plane {
            return Ok(client.plane().clone());
        }
        let is_in_subscription = client.scope() != client.plane();
        ensure!(is_in_subscription || !self.whole_subscription, "name the subscription with --subscription");
        match default_group() {
            Some(name) if !self.whole_subscription => {
                let whole = if is_in_subscription { "subscription" } else { "plane" };
                note(format_args!("Using group {name}, from UCP_GROUP; --whole-{whole} overrides it."));
                group_id(client, &name)
            }
            _ => Ok(client.scope().clone()),
        }
    }
}

/// A plane, subscription, group or resource.
#[derive(Args)]
pub struct Scope {
    #[command(flatten)]
    group_or_plane: GroupOrPlane,
    /// Any scope, by its ID
    #[arg(long, value_name = "ID", conflicts_with_all = ["group", "whole_subscription", "whole_plane"])]
    scope: Option<ResourceId>,
}

impl Scope {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        match &self.scope {
            Some(scope) => Ok(client.own(scope.clone())?),
            None => self.group_or_plane.id(client),
        }
    }

    /// Prints the records of a type that are inherited from above, and then those at and below this scope.
    pub async fn list_with_inherited<const N: usize>(
        &self,
        Context { client, output }: &Context,
        record_type: &str,
        header: [&'static str; N],
        hint: &str,
        row: impl Fn(&Value) -> [String; N],
    ) -> anyhow::Result<()> {
        let scope = self.id(client)?;
        let own = client.records(&scope, record_type).all().await?;
        let above: Vec<_> = std::iter::successors(scope.parent(), ResourceId::parent).collect();
        let is_inherited = |record: &Value| {
            let id = record["id"].as_str().and_then(|id| id.parse::<ResourceId>().ok());
            id.and_then(|id| id.parent()).is_some_and(|owner| above.contains(&owner))
        };
        let mut records = Vec::new();
        if let Some(outermost) = above.last() {
            let mut pages = client.records(outermost, record_type);
            while let Some(page) = pages.next().await? {
                records.extend(page.into_iter().filter(is_inherited));
            }
        }
        for scope in &above {
            if matches!(client.may(&format!("{record_type}/read"), scope).await, Ok(false)) {
                note(format_args!("Not shown: any that are inherited from {scope}, which you may not read."));
            }
        }
        records.extend(own);
        let mut listing = Listing::new(*output, header);
        listing.add(&records, row)?;
        listing.finish(hint)
    }

    /// Deletes the record `name` of this type here; it is an error if there is none.
    pub async fn delete(&self, context: &Context, record_type: &str, what: &str, name: &str) -> anyhow::Result<()> {
        delete_record(context, &self.id(&context.client)?, record_type, what, name).await
    }
}

pub async fn delete_record(
    context: &Context,
    scope: &ResourceId,
    record_type: &str,
    what: &str,
    name: &str,
) -> anyhow::Result<()> {
    let id = scope.resource(record_type, name)?;
    let existed = context.client.delete_record(&id).await?;
    ensure!(existed, "there is no {what} '{name}' at {scope}; name its scope with -g, --whole-plane or --scope");
    let deleted = serde_json::json!({"id": id, "deleted": true});
    context.output.done(&deleted, format_args!("Deleted {what} {name} of {}", short(scope)))
}
