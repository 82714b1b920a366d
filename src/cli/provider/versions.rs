//! `ucp provider versions`, `deprecate`, and the deletion of one API version.

use anyhow::Context as _;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use ucp::{Client, ResourceId, VersionUsage};

use crate::cli::arguments::split_optional;
use crate::cli::confirm::ask;
use crate::cli::context::Context;
use crate::cli::output::{ago, counted};

fn version_id(client: &Client, resource_type: &str, version: &str) -> anyhow::Result<ResourceId> {
    let (namespace, type_name) = split_optional(resource_type, '/');
    let type_name = type_name.context("a version belongs to one type; name it as NAMESPACE/TYPE")?;
    Ok(client.registration(namespace)?.join(&format!("resourcetypes/{type_name}/apiversions/{version}"))?)
}

/// Of a provider's types, or of one of them.
async fn usage(client: &Client, name: &str) -> anyhow::Result<Vec<VersionUsage>> {
    let (namespace, type_name) = split_optional(name, '/');
    let mut versions = client.version_usage(namespace)?.all().await?;
    if type_name.is_some() {
        versions.retain(|version| version.resource_type.eq_ignore_ascii_case(name));
        anyhow::ensure!(!versions.is_empty(), "{name} is not registered; see `ucp provider show {namespace}`");
    }
    Ok(versions)
}

fn date(time: Option<Timestamp>) -> String {
    time.map_or("-".into(), |time| time.strftime("%F").to_string())
}

fn row(version: &VersionUsage) -> [String; 8] {
    let [count, last, principals] = match &version.requests {
        Some(requests) => {
            let principals: Vec<_> = requests.principals.keys().map(String::as_str).collect();
            [requests.count.to_string(), ago(requests.last_time), principals.join(",")]
        }
        None => ["-"; 3].map(String::from),
    };
    let VersionUsage { resource_type, name, deprecated_since, sunset, resources, .. } = version.clone();
    [resource_type, name, date(deprecated_since), date(sunset), resources.to_string(), count, last, principals]
}

pub async fn list(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    let header = ["TYPE", "VERSION", "DEPRECATED", "SUNSET", "RESOURCES", "REQUESTS", "LAST REQUEST", "BY"];
    output.list(header, &usage(client, name).await?, row)
}

fn describe_use(version: &VersionUsage) -> String {
    let resources = format!("It is the last written version of {}", counted(version.resources, "resource"));
    match &version.requests {
        None => format!("{resources}. It is not deprecated, so its clients have had no warning."),
        Some(requests) if requests.count == 0 => format!("{resources}, and has had no request since its deprecation."),
        Some(requests) => format!("{resources}, and its last request was {}.", ago(requests.last_time)),
    }
}

pub async fn delete(Context { client, output }: &Context, name: &str, version: &str, yes: bool) -> anyhow::Result<()> {
    let id = version_id(client, name, version)?;
    let will_ask = !yes && !output.is_dry_run;
    if will_ask
        && let Some(found) = usage(client, name).await?.iter().find(|found| found.name.eq_ignore_ascii_case(version))
    {
        ask(false, &format!("Remove {name} {version}? {}", describe_use(found)))?;
    }
    let deleted = client.delete_record(&id).await?;
    let outcome = if deleted { "Deleted" } else { "There is no" };
    output.done(&json!({"id": id, "deleted": deleted}), format_args!("{outcome} {name} {version}"))
}

#[derive(clap::Args)]
pub struct Deprecate {
    /// Such as Acme.Shop/carts
    #[arg(value_name = "TYPE")]
    resource_type: String,
    /// The version to deprecate
    #[arg(long, value_name = "VERSION")]
    api_version: String,
    /// The date from which it may be removed, such as 2030-01-31
    #[arg(long, value_name = "DATE")]
    sunset: Option<String>,
    /// What to tell its clients, such as which version to use
    #[arg(long, value_name = "TEXT")]
    warning: Option<String>,
    /// Take the deprecation back
    #[arg(long, conflicts_with_all = ["sunset", "warning"])]
    undo: bool,
}

impl Deprecate {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { resource_type, api_version, sunset, warning, undo } = self;
        let id = version_id(client, &resource_type, &api_version)?;
        let target = id.url_path();
        let stored = client.send(Method::GET, &target, None).await?;
        let mut record: Value = serde_json::from_slice(stored.body())?;

        let properties = &mut record["properties"];
        properties["deprecated"] = json!(!undo);
        for (field, given) in [("sunset", sunset), ("deprecationWarning", warning)] {
            if undo || given.is_some() {
                properties[field] = json!(given);
            }
        }
        // The whole record is replaced, and someone may be registering a new schema.
        let etag = stored.headers().get(http::header::ETAG).context("the reply has no ETag")?.to_str()?;
        let options = ucp::WriteOptions { if_match: Some(etag.into()), ..Default::default() };
        let saved = client.put(&id, ucp::RECORD_VERSION, &record, &options).await?.body();
        let outcome = if undo { "No longer deprecated:" } else { "Deprecated" };
        output.done(&saved, format_args!("{outcome} {resource_type} {api_version}"))
    }
}
