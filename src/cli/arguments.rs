//! Arguments that several commands share.

use anyhow::{Context as _, bail};
use clap::Args;
use ucp::{Client, ResourceId};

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
