//! Arguments that several commands share.

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use ucp::{Client, ResourceId};

use super::scope::{group_id, group_or_default, resource_id};

/// One resource.
#[derive(Args)]
pub struct Target {
    /// A type such as Acme.Shop/carts, or the resource's whole ID
    #[arg(value_name = "TYPE|ID")]
    type_or_id: Option<String>,
    /// The resource's name; for a child, parent/child
    name: Option<String>,
    /// Its group [default: UCP_GROUP]
    #[arg(short, long)]
    group: Option<String>,
    /// [default: the type's default version, or its only one]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<String>,
}

impl Target {
    pub fn id(&self, client: &Client) -> anyhow::Result<ResourceId> {
        match (&self.type_or_id, &self.name, &group_or_default(self.group.as_deref())) {
            (Some(id), None, _) if id.starts_with('/') => {
                let id: ResourceId = id.parse()?;
                if let Some(group) = &self.group {
                    let has_name = id.group_name().is_some_and(|own| own.to_lowercase() == group.to_lowercase());
                    let is_inside = has_name || id.group() == Some(group_id(client, group)?);
                    ensure!(is_inside, "{id} is not in the group '{group}'; leave out -g");
                }
                Ok(id)
            }
            (Some(resource_type), Some(name), Some(group)) => {
                resource_id(&group_id(client, group)?, resource_type, name)
            }
            _ => bail!("name the resource as TYPE NAME -g GROUP, or by its ID alone"),
        }
    }

    pub fn names_resource(&self) -> bool {
        self.type_or_id.is_some()
    }

    pub fn group(&self) -> Option<String> {
        group_or_default(self.group.as_deref())
    }

    /// The resource's ID, and the API version to call it with.
    pub async fn resolve(&self, client: &Client) -> anyhow::Result<(ResourceId, String)> {
        let id = self.id(client)?;
        let version = version_or_default(client, &id, self.api_version.as_deref()).await?;
        Ok((id, version))
    }

    /// Takes the last word for something else, when the resource is named by its ID.
    pub fn take_name_after_id(&mut self) -> Option<String> {
        let is_named_by_id = self.type_or_id.as_ref().is_some_and(|id| id.starts_with('/'));
        if is_named_by_id { self.name.take() } else { None }
    }
}

pub async fn version_or_default(client: &Client, id: &ResourceId, flag: Option<&str>) -> anyhow::Result<String> {
    match flag {
        Some(version) => Ok(version.to_owned()),
        None => Ok(client.default_version(id).await?),
    }
}

/// The scope of a record that was listed, without the plane.
pub fn scope_of(record: &serde_json::Value) -> String {
    let id = record["id"].as_str().unwrap_or_default();
    let Ok(id) = id.parse::<ResourceId>() else { return String::new() };
    id.parent().map(|scope| short(&scope)).unwrap_or_default()
}

/// A resource's name, after those of its parents: `parent/child`.
pub fn full_name(id: &ResourceId) -> String {
    let levels = id.resource_type().matches('/').count().max(1);
    let mut names: Vec<_> = id.as_str().rsplit('/').step_by(2).take(levels).collect();
    names.reverse();
    names.join("/")
}

/// The name of the group of an ID, as `-g` takes it anywhere: `SUBSCRIPTION/GROUP` in a subscription.
pub fn group_name(id: &ResourceId) -> Option<String> {
    let name = id.group_name()?;
    Some(id.subscription_name().map_or(name.into(), |subscription| format!("{subscription}/{name}")))
}

/// An ID without its plane and keywords.
pub fn short(id: &ResourceId) -> String {
    let segments: Vec<_> = id.as_str()[id.nearest_scope().as_str().len()..].split('/').collect();
    // A type may be called `providers` too, and then it follows a namespace.
    let is_keyword = |at: usize| segments[at] == "providers" && (at < 2 || segments[at - 2] != "providers");
    let inside = (0..segments.len()).filter(|at| !is_keyword(*at)).map(|at| segments[at]).collect::<Vec<_>>().join("/");
    match (group_name(id), id.subscription_name()) {
        (Some(group), _) => group + &inside,
        (None, Some(subscription)) => format!("(subscription {subscription}){inside}"),
        (None, None) => inside.strip_prefix('/').unwrap_or("(plane)").into(),
    }
}

pub fn pair(text: &str) -> anyhow::Result<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => bail!("expected NAME=VALUE"),
    }
}

/// The text before `separator`, and the text after it if it is there.
pub fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// A JSON or YAML body, from a file or the command line.
#[derive(Args)]
pub struct Body {
    /// A JSON or YAML file with the body; - for standard input
    #[arg(short, long, conflicts_with = "body")]
    file: Option<std::path::PathBuf>,
    /// The body as JSON
    #[arg(long, value_name = "JSON", value_parser = object)]
    body: Option<serde_json::Value>,
}

pub fn object(text: &str) -> anyhow::Result<serde_json::Value> {
    Ok(serde_json::from_str::<ucp::Properties>(text).context("expected a JSON object")?.into())
}

impl Body {
    pub fn read(self) -> anyhow::Result<serde_json::Value> {
        self.read_with(|file| Ok(ucp::files::load::<ucp::Properties>(file)?.into()))
    }

    pub fn read_with(
        self,
        load: impl FnOnce(&std::path::Path) -> anyhow::Result<serde_json::Value>,
    ) -> anyhow::Result<serde_json::Value> {
        match self.file {
            Some(path) => load(&path),
            None => Ok(self.body.unwrap_or(serde_json::json!({}))),
        }
    }
}
