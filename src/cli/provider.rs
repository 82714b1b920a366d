//! `ucp provider`.

mod check;
mod plan;
mod sweep;
mod versions;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::json;
use ucp::{
    ApiVersion, Client, ErrorDetail, Health, InstanceHealth, LocationSummary, Manifest, ProviderSummary, ServedBy,
    TerraformProvider,
};

use super::arguments::split_optional;
use super::confirm::Consent;
use super::context::Context;
use super::log::Log;
use super::output::{Format, Table, ago, line, note};
use super::signals::stop_signal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register the types of a Radius manifest, or of Kubernetes CustomResourceDefinitions
    Register(Register),
    /// List the providers, and how each has been doing
    List,
    /// Show a provider's types; with -o crd, as CustomResourceDefinitions
    Show { namespace: String },
    /// Print an OpenAPI document of a provider's types, to generate a client from
    Openapi {
        namespace: String,
        /// Only the types that have this version [default: each type's default version, or its newest]
        #[arg(long, value_name = "VERSION")]
        api_version: Option<String>,
    },
    /// List API versions, and how much each is still used
    Versions {
        #[arg(value_name = "NAMESPACE[/TYPE]")]
        name: String,
    },
    /// Tell the clients of an API version to move to another
    Deprecate(versions::Deprecate),
    /// Delete the registration of a provider or type that has no resources, or of one API version
    Delete {
        #[arg(value_name = "NAMESPACE[/TYPE]")]
        name: String,
        /// Remove only this version of the type
        #[arg(long, value_name = "VERSION")]
        api_version: Option<String>,
        /// Do not ask before removing a version
        #[arg(short, long)]
        yes: bool,
    },
    /// Sweep a provider now: adopt what it has, and drop what it has not
    Sync(sweep::Sweep),
    /// Serve Terraform modules as resource types, until stopped
    Terraform {
        /// The provider's config file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        #[command(flatten)]
        log: Box<Log>,
    },
    /// Take a scratch resource through its life, and name each rule of the contract that the provider breaks
    Check(check::Check),
}

fn routed_location(summary: &ProviderSummary) -> Option<&LocationSummary> {
    summary.locations.iter().find_map(|(name, location)| name.eq_ignore_ascii_case("global").then_some(location))
}

fn served_by(summary: &ProviderSummary) -> String {
    let Some(location) = routed_location(summary) else { return "(no location)".into() };
    match location.served_by {
        ServedBy::Address if !location.addresses.is_empty() => location.addresses.join(","),
        ServedBy::Address => location.address.clone().unwrap_or("an address".into()),
        ServedBy::DefaultProvider => "default provider".into(),
        ServedBy::BuiltIn => "built-in".into(),
    }
}

/// Why an address is failing or, with none to blame, why the latest call failed. An error that is over is not shown.
fn present_error(summary: &ProviderSummary, instances: &[InstanceHealth]) -> Option<String> {
    let of_address = |instance: &InstanceHealth| Some((instance.failing_since, instance.error.clone()?));
    let Health { last_success_time, last_error_time, last_error } = summary.health.clone();
    let is_over = |error: &ErrorDetail| {
        let was_unreachable = matches!(error.code.as_str(), "BadGateway" | "GatewayTimeout");
        last_error_time < last_success_time || (was_unreachable && !instances.is_empty())
    };
    let of_call = last_error.filter(|error| !is_over(error)).map(|error| (last_error_time, error));
    let (since, error) = instances.iter().find_map(of_address).or(of_call)?;
    Some(format!("{}: {error}", ago(since)))
}

fn row(summary: &ProviderSummary) -> [String; 7] {
    let instances = routed_location(summary).map_or(&[][..], |location| &location.instances);
    let statuses: Vec<_> = instances.iter().map(|instance| format!("{:?}", instance.status)).collect();
    let sweep = match &summary.last_sweep {
        Some(sweep) => format!("{} {}", sweep.status, ago(sweep.end_time)),
        None => "never".into(),
    };
    let types: Vec<_> = summary.resource_types.keys().map(String::as_str).collect();
    [
        summary.name.clone(),
        types.join(","),
        served_by(summary),
        if statuses.is_empty() { "-".into() } else { statuses.join(",") },
        ago(summary.health.last_success_time),
        sweep,
        present_error(summary, instances).unwrap_or("-".into()),
    ]
}

fn print_types(summary: &ProviderSummary) -> anyhow::Result<()> {
    let rows = summary.resource_types.iter().map(|(name, registered)| {
        let declared = &registered.declared;
        let stateful = match declared.stateful {
            Some(true) => "yes",
            Some(false) => "no",
            None => "undeclared",
        };
        let marked = |(name, version): (&String, &ApiVersion)| {
            if version.deprecated { format!("{name} (deprecated)") } else { name.clone() }
        };
        let versions: Vec<_> = registered.api_versions.iter().map(marked).collect();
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
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Register(command) => command.run(context).await,
            Self::Sync(command) => command.run(context).await,
            Self::Check(command) => command.run(context).await,
            Self::List => list(context).await,
            Self::Show { namespace } => show(context, &namespace).await,
            Self::Openapi { namespace, api_version } => {
                let document = context.client.provider_openapi(&namespace, api_version.as_deref()).await?;
                context.output.show(&document, || super::output::json(&document))
            }
            Self::Versions { name } => versions::list(context, &name).await,
            Self::Deprecate(command) => command.run(context).await,
            Self::Delete { name, api_version: Some(version), yes } => {
                versions::delete(context, &name, &version, yes).await
            }
            Self::Delete { name, .. } => delete(context, &name).await,
            Self::Terraform { config, log } => serve_terraform(context, &config, *log).await,
        }
    }
}

#[derive(clap::Args)]
pub struct Register {
    /// The YAML or JSON file, or a folder of them; - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// The provider's address, in place of the file's; repeat it for each of several instances
    #[arg(long, value_name = "URL")]
    address: Vec<String>,
    /// A file with the bearer token that ucp is to send to the provider
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Drop the provider's token; a new address takes this or --token-file if it has one
    #[arg(long, conflicts_with = "token_file")]
    no_token: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Register {
    async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let token = self.token()?;
        let mut summaries = BTreeMap::new();
        let manifests = Manifest::load(&self.file)?;
        ensure!(!manifests.is_empty(), "{} holds no manifest", self.file.display());
        for mut manifest in manifests {
            manifest = match &self.address[..] {
                [] => manifest,
                [only] => manifest.at(only),
                several => manifest.at_each(several.to_vec()),
            };
            manifest.token = token.clone();
            if output.is_dry_run {
                plan::print(*output, &client.plan_registration(&manifest).await?)?;
                self.rehearse(client, &manifest).await?;
                continue;
            }
            let withdrawals = client.withdrawals(&manifest).await?;
            let served_by = self.consent.attempt(async |allowed| client.register(&manifest, &allowed).await).await?;
            for withdrawal in withdrawals {
                note(withdrawal);
            }
            let namespace = manifest.namespace;
            let summary = client.provider(&namespace).await?;
            let is_first_mention = !summaries.contains_key(&namespace);
            if served_by == ServedBy::BuiltIn && is_first_mention {
                note(format_args!(
                    "{namespace} has no address, so the built-in provider stores its resources. No recipe is run."
                ));
            }
            summaries.insert(namespace, summary);
        }
        for summary in summaries.values() {
            output.show(summary, || {
                line(format_args!("Registered {} ({})", summary.name, served_by(summary)))?;
                print_types(summary)
            })?;
        }
        Ok(())
    }

    /// The server can check a record only below one that exists.
    async fn rehearse(&self, client: &Client, manifest: &Manifest) -> anyhow::Result<()> {
        let id = client.registration(&manifest.namespace)?;
        client.put_record(&id, json!({})).await?;
        let mut checkable = manifest.clone();
        for (name, declared) in &manifest.types {
            for version in declared.api_versions.keys() {
                if client.record(&id.join(&format!("resourcetypes/{name}/apiversions/{version}"))?).await?.is_none() {
                    note(format_args!("{name} {version} is new, so the server has not checked {name}."));
                    checkable.types.remove(name);
                }
            }
        }
        if client.record(&id).await?.is_none() {
            note(format_args!("{} is new, so the server has not checked its address.", manifest.namespace));
            return Ok(());
        }
        self.consent.attempt(async |allowed| client.register(&checkable, &allowed).await).await?;
        Ok(())
    }

    /// The token to register with. An empty one drops the provider's, and none leaves it as it is.
    fn token(&self) -> anyhow::Result<Option<String>> {
        if self.no_token {
            return Ok(Some(String::new()));
        }
        self.token_file.as_deref().map(ucp::files::read_token).transpose()
    }
}

async fn list(Context { client, output }: &Context) -> anyhow::Result<()> {
    let header = ["NAMESPACE", "TYPES", "SERVED BY", "HEALTH", "LAST SUCCESS", "LAST SWEEP", "ERROR"];
    let hint = "No providers. Add one with `ucp provider register -f MANIFEST`.";
    output.pages(header, &mut client.providers(), hint, row).await
}

async fn show(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    let (namespace, only_type) = split_optional(name, '/');
    let mut summary = client.provider(namespace).await?;
    if let Some(only_type) = only_type {
        summary.resource_types.retain(|name, _| only_type.eq_ignore_ascii_case(name));
        ensure!(!summary.resource_types.is_empty(), "{namespace} has no type '{only_type}'");
    }
    if output.format == Format::Crd {
        return line(summary.to_crds()?.trim_end());
    }
    output.show(&summary, || {
        line(format_args!("{} ({})", summary.name, served_by(&summary)))?;
        print_types(&summary)
    })
}

async fn delete(Context { client, output }: &Context, name: &str) -> anyhow::Result<()> {
    let (namespace, type_name) = split_optional(name, '/');
    let mut id = client.registration(namespace)?;
    if let Some(type_name) = type_name {
        ensure!(
            !type_name.contains('/'),
            "expected NAMESPACE or NAMESPACE/TYPE; a version is named with --api-version"
        );
        id = id.join(&format!("resourcetypes/{type_name}"))?;
    }
    let deleted = client.delete_record(&id).await?;
    let outcome = if deleted { "Deleted" } else { "There is no" };
    output.done(&json!({"id": id, "deleted": deleted}), format_args!("{outcome} {name}"))
}

async fn serve_terraform(context: &Context, config: &Path, log: Log) -> anyhow::Result<()> {
    log.start();
    let stop = stop_signal()?;
    let provider = TerraformProvider::start(config, &context.client).await?;
    tracing::info!(address = provider.address(), "registered, and serving");
    stop.await;
    provider.stop().await;
    Ok(())
}
