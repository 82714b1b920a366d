//! `ucp plane`.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};
use ucp::ResourceId;

use super::context::Context;
use super::output::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a plane, or change where it is forwarded to
    Create(Create),
    /// List the planes
    List,
    /// Delete a plane that has no groups; a forwarded one stays as it is on its own server
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// Such as aws/aws; the type is radius unless it is given
    #[arg(value_name = "[TYPE/]NAME", value_parser = plane_id)]
    id: ResourceId,
}

fn plane_id(name: &str) -> anyhow::Result<ResourceId> {
    let name = name.trim_start_matches("/planes/");
    let (plane_type, name) = name.split_once('/').unwrap_or(("radius", name));
    ensure!(!name.contains('/'), "expected NAME or TYPE/NAME");
    Ok(format!("/planes/{plane_type}/{name}").parse()?)
}

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    plane: Named,
    /// The server that the plane belongs to, to which its requests are forwarded
    #[arg(long)]
    url: Option<String>,
    /// A file with the bearer token that ucp is to send to that server
    #[arg(long, value_name = "FILE", requires = "url")]
    token_file: Option<PathBuf>,
    /// Drop that token; a new URL takes this or --token-file if there is one
    #[arg(long, conflicts_with = "token_file", requires = "url")]
    no_token: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { client, output, .. } = context;
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List => {
                let mut planes = client.pages("/planes".into());
                output.pages(["PLANE", "FORWARDED TO"], &mut planes, "No planes.", row).await
            }
            Self::Delete(Named { id }) => {
                ensure!(client.delete_record(&id).await?, "there is no plane {id}");
                output.done(&json!({"id": id, "deleted": true}), format_args!("Deleted {id}"))
            }
        }
    }
}

impl Create {
    async fn run(self, Context { client, output, .. }: &Context) -> anyhow::Result<()> {
        let id = &self.plane.id;
        let token = self.token_file.as_deref().map(ucp::files::read_token).transpose()?;
        let token = if self.no_token { Some(String::new()) } else { token };
        let mut body = client.record(id).await?.unwrap_or(json!({}));
        json_patch::merge(&mut body, &json!({"properties": {"url": self.url, "token": token}}));
        let plane: Value = client.call(http::Method::PUT, &id.url_path(), Some(&body)).await?;
        match &self.url {
            Some(url) => output.done(&plane, format_args!("{id} is forwarded to {url}")),
            None => output.done(&plane, format_args!("{id} is served here")),
        }
    }
}

fn row(plane: &Value) -> [String; 2] {
    [text(&plane["id"]).replacen("/planes/", "", 1), text(&plane["properties"]["url"])]
}
