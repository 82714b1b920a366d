//! `ucp provider`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};
use ucp::{Finding, Manifest, ProviderSummary, ServedBy, SyncOptions, Tags, TerraformProvider};

use super::arguments::object;
use super::confirm::Consent;
use super::context::Context;
use super::log::Log;
use super::output::{self, Format, Table, ago, follow, line, note, text};
use super::scope::group_or_default;
use super::signals::stop_signal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register the types of a Radius manifest, or of Kubernetes CustomResourceDefinitions
    Register {
        /// The YAML or JSON file; - for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// The provider's address, in place of the file's
        #[arg(long, value_name = "URL")]
        address: Option<String>,
        /// A file with the bearer token that ucp is to send to the provider
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
        /// Drop the provider's token; a new address takes this or --token-file if it has one
        #[arg(long, conflicts_with = "token_file")]
        no_token: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the providers, and how each has been doing
    List,
    /// Show a provider's types; with -o crd, as CustomResourceDefinitions
    Show { namespace: String },
    /// Delete the registration of a provider, or of one type, that has no resources
    Delete {
        #[arg(value_name = "NAMESPACE[/TYPE]")]
        name: String,
        /// Accepted as on other deletions; this one asks nothing
        #[arg(short, long)]
        yes: bool,
    },
    /// Sweep a provider now: adopt what it has, and drop what it has not
    Sync {
        namespace: String,
        /// Also adopt resources whose group does not exist, by creating it
        #[arg(long)]
        create_groups: bool,
        /// Remove rows however many the provider no longer has
        #[arg(long)]
        force: bool,
        /// Return once the sweep has been asked for
        #[arg(long)]
        no_wait: bool,
    },
    /// Serve Terraform modules as resource types, until stopped
    Terraform {
        /// The provider's config file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        #[command(flatten)]
        log: Box<Log>,
    },
    /// Take a scratch resource through its life, and name each rule of the contract that the provider breaks
    Check {
        /// Such as Acme.Shop/carts
        #[arg(value_name = "TYPE")]
        resource_type: String,
        /// Properties that the type requires, as JSON
        #[arg(short, long, value_name = "JSON", default_value = "{}", value_parser = object)]
        properties: Value,
        /// The group to use [default: UCP_GROUP, or else a scratch group]
        #[arg(short, long)]
        group: Option<String>,
        /// [default: the type's default version, or its only one]
        #[arg(long, value_name = "VERSION")]
        api_version: Option<String>,
    },
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let content = std::fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    let token = content.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "{} is empty; to drop the provider's token, use --no-token", path.display());
    Ok(token.into())
}

fn served_by(summary: &ProviderSummary) -> String {
    let location = summary.locations.iter().find(|(name, _)| name.eq_ignore_ascii_case("global"));
    location.map_or("(no location)".into(), |(_, location)| match location.served_by {
        ServedBy::Address => location.address.clone().unwrap_or("an address".into()),
        ServedBy::DefaultProvider => "default provider".into(),
        ServedBy::BuiltIn => "built-in".into(),
    })
}

fn row(summary: &ProviderSummary) -> [String; 6] {
    let health = &summary.health;
    let sweep =
        summary.last_sweep.as_ref().map_or("never".into(), |sweep| format!("{} {}", sweep.status, ago(sweep.end_time)));
    let error =
        health.last_error.as_ref().map_or("-".into(), |error| format!("{}: {error}", ago(health.last_error_time)));
    let types: Vec<_> = summary.resource_types.keys().map(String::as_str).collect();
    [summary.name.clone(), types.join(","), served_by(summary), ago(health.last_success_time), sweep, error]
}

fn print_types(summary: &ProviderSummary) -> anyhow::Result<()> {
    let rows = summary.resource_types.iter().map(|(name, registered)| {
        let declared = &registered.declared;
        let stateful = declared.stateful.map_or("undeclared", |stateful| if stateful { "yes" } else { "no" });
        let versions: Vec<_> = registered.api_versions.keys().map(String::as_str).collect();
        let replaced_if = declared.replaced_if.clone().unwrap_or_default().join(",");
        [
            format!("{}/{name}", summary.name),
            versions.join(","),
            stateful.into(),
            replaced_if,
            declared.description.clone().unwrap_or_default(),
        ]
    });
    Table::new(["TYPE", "VERSIONS", "STATEFUL", "REPLACED IF", "DESCRIPTION"]).print(rows)
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Register { file, address, token_file, no_token, consent } => {
                let token =
                    if no_token { Some(String::new()) } else { token_file.as_deref().map(read_token).transpose()? };
                let mut summaries = std::collections::BTreeMap::new();
                for manifest in Manifest::load(&file)? {
                    let manifest = Manifest {
                        token: token.clone(),
                        ..address.iter().fold(manifest, |manifest, address| manifest.at(address))
                    };
                    if manifest
                        .types
                        .values()
                        .flat_map(|declared| declared.api_versions.values())
                        .any(|version| json!(version.schema).to_string().contains("x-kubernetes-validations"))
                    {
                        note("The CEL rules in x-kubernetes-validations are kept, but not enforced.");
                    }
                    let withdrawals = client.withdrawals(&manifest).await?;
                    let served_by = consent.attempt(async |allowed| client.register(&manifest, &allowed).await).await?;
                    withdrawals.iter().for_each(note);
                    let is_new = summaries
                        .insert(manifest.namespace.clone(), client.provider(&manifest.namespace).await?)
                        .is_none();
                    if served_by == ServedBy::BuiltIn && is_new {
                        note(format_args!(
                            "{} has no address, so the built-in provider stores its resources. No recipe is run.",
                            manifest.namespace
                        ));
                    }
                }
                if output.is_json() {
                    return summaries.values().try_for_each(output::json);
                }
                summaries.values().try_for_each(|summary| {
                    line(format_args!("Registered {} ({})", summary.name, served_by(summary)))
                        .and_then(|()| print_types(summary))
                })
            }
            Self::List => {
                let header = ["NAMESPACE", "TYPES", "SERVED BY", "LAST SUCCESS", "LAST SWEEP", "LAST ERROR"];
                output
                    .pages(
                        header,
                        &mut client.providers(),
                        "No providers. Add one with `ucp provider register -f MANIFEST`.",
                        row,
                    )
                    .await
            }
            Self::Show { namespace } => {
                let (namespace, only) = namespace
                    .split_once('/')
                    .map_or((namespace.as_str(), None), |(namespace, name)| (namespace, Some(name)));
                let mut summary = client.provider(namespace).await?;
                summary.resource_types.retain(|name, _| only.is_none_or(|only| only.eq_ignore_ascii_case(name)));
                match output.0 {
                    Format::Json => output::json(&summary),
                    Format::Crd => line(summary.to_crds()?.trim_end()),
                    Format::Table => line(format_args!("{} ({})", summary.name, served_by(&summary)))
                        .and_then(|()| print_types(&summary)),
                }
            }
            Self::Delete { name, yes: _ } => {
                let id = match name.split_once('/') {
                    Some((namespace, type_name)) => {
                        client.registration(namespace)?.join(&format!("resourcetypes/{type_name}"))?
                    }
                    None => client.registration(&name)?,
                };
                let deleted = client.delete_record(&id).await?;
                output.done(
                    &json!({"id": id, "deleted": deleted}),
                    format_args!("{} {name}", if deleted { "Deleted" } else { "There is no" }),
                )
            }
            Self::Sync { namespace, create_groups, force, no_wait } => {
                let operation = client.sync(&namespace, SyncOptions { force, create_groups }).await?;
                if no_wait {
                    return output.done(&json!({}), format_args!("Sweeping {namespace}; see `ucp provider list`"));
                }
                let findings = follow(operation, &format!("Sweeping {namespace}")).await?["properties"].take();
                output.done(&findings, describe_sweep(&findings))
            }
            Self::Terraform { config, log } => {
                log.start();
                let (provider, stop) = (TerraformProvider::start(&config, client), stop_signal()?);
                let provider = provider.await?;
                tracing::info!(address = provider.address(), "registered, and serving");
                stop.await;
                provider.stop().await;
                Ok(())
            }
            Self::Check { resource_type, properties, group, api_version } => {
                check(context, &resource_type, &properties, group, api_version).await
            }
        }
    }
}

fn describe_sweep(findings: &Value) -> String {
    let [checked, adopted, repaired, removed, homeless] =
        ["checked", "adopted", "repaired", "removed", "withoutGroup"].map(|name| &findings[name]);
    let each = |name| findings[name].as_array().into_iter().flatten();
    let mut lines = vec![format!("Checked {checked}, adopted {adopted}, repaired {repaired}, removed {removed}.")];
    lines.extend(each("listingErrors").map(|error| {
        format!(
            "Could not list {}, so nothing more of it was adopted: {}",
            text(&error["target"]),
            text(&error["message"])
        )
    }));
    lines.extend((homeless != 0).then(|| format!("{homeless} have no group; adopt them with --create-groups:")));
    lines.extend(each("resourcesWithoutGroup").map(|id| format!("  {}", text(id))));
    lines.join("\n")
}

async fn check(
    Context { client, output }: &Context,
    resource_type: &str,
    properties: &Value,
    group: Option<String>,
    version: Option<String>,
) -> anyhow::Result<()> {
    let scratch = format!("check-{:08x}", fastrand::u32(..));
    let group = group_or_default(group.as_deref());
    let group_name = group.as_ref().unwrap_or(&scratch);
    let id = client.group(group_name)?.resource(resource_type, &scratch)?;
    note(format_args!("Checking in group {group_name}."));
    let version = if let Some(version) = version { version } else { client.default_version(&id).await? };
    if group.is_none() {
        client.create_group(&scratch, &Tags::new()).await?;
    }
    let findings = client.check_provider(&id, &version, properties).await;
    if group.is_none() && client.delete_record(&client.group(&scratch)?).await.is_err() {
        note(format_args!("The scratch resource is still there; remove it with `ucp group delete {scratch}`."));
    }
    let findings = findings?;
    output.list(["RESULT", "RULE", "WHAT HAPPENED"], &findings, |Finding { rule, required, breach }| {
        let result = if breach.is_none() {
            "ok"
        } else if *required {
            "BROKEN"
        } else {
            "advised"
        };
        [result.into(), (*rule).into(), breach.clone().unwrap_or_default()]
    })?;
    let broken = findings.iter().filter(|finding| finding.required && finding.breach.is_some()).count();
    ensure!(broken == 0, "{resource_type} breaks {broken} of the rules that the inventory depends on");
    Ok(())
}
