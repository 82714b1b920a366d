//! `ucp provider check`.

use anyhow::{Context as _, ensure};
use serde_json::Value;
use ucp::{CheckOptions, Finding, Tags};

use crate::cli::arguments::{object, split_optional, version_or_default};
use crate::cli::context::Context;
use crate::cli::output::note;
use crate::cli::scope::{group_id, group_or_default};

#[derive(clap::Args)]
pub struct Check {
    /// Such as Acme.Shop/carts
    #[arg(value_name = "TYPE")]
    resource_type: String,
    /// Properties that the type requires, as JSON
    #[arg(short, long, value_name = "JSON", default_value = "{}", value_parser = object)]
    properties: Value,
    /// Properties that its declared child types require, as JSON
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    child_properties: Value,
    /// An action to invoke on the scratch resource, with its body if it needs one; repeat for each
    #[arg(long, value_name = "NAME[=JSON]", value_parser = action)]
    action: Vec<(String, Value)>,
    /// The group to use [default: UCP_GROUP, or else a scratch group]
    #[arg(short, long)]
    group: Option<String>,
    /// [default: the type's default version, or its only one]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<String>,
}

fn action(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, body) = split_optional(text, '=');
    ensure!(!name.is_empty() && !name.contains('/'), "'{name}' is not the name of an action");
    Ok((name.into(), serde_json::from_str(body.unwrap_or("{}")).context("its body is not JSON")?))
}

impl Check {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { resource_type, properties, child_properties, action, group, api_version } = self;
        let options = CheckOptions {
            properties: serde_json::from_value(properties)?,
            child_properties: serde_json::from_value(child_properties)?,
            actions: action,
        };
        let scratch = format!("check-{:08x}", fastrand::u32(..));
        let group = group_or_default(group.as_deref());
        let needs_scratch_group = group.is_none();
        let group_name = group.as_ref().unwrap_or(&scratch);
        let group_id = group_id(client, group_name)?;
        let id = group_id.resource(&resource_type, &scratch)?;
        note(format_args!("Checking in group {group_name}."));
        let version = version_or_default(client, &id, api_version.as_deref()).await?;
        if needs_scratch_group {
            client.create_group(&scratch, &Tags::new()).await?;
        }
        let findings = client.check_provider_with(&id, &version, &options).await;
        if needs_scratch_group {
            let removal = client.delete_record(&group_id).await;
            if removal.is_err() {
                note(format_args!("The scratch resource is still there; remove it with `ucp group delete {scratch}`."));
            }
        }
        let findings = findings?;
        output.list(["RESULT", "RULE", "WHAT HAPPENED"], &findings, finding_row)?;
        let broken = findings.iter().filter(|finding| finding.required && finding.breach.is_some()).count();
        ensure!(broken == 0, "{resource_type} breaks {broken} of the rules that the inventory depends on");
        Ok(())
    }
}

fn finding_row(finding: &Finding) -> [String; 3] {
    let result = match finding.breach {
        None => "ok",
        Some(_) if finding.required => "BROKEN",
        Some(_) => "advised",
    };
    [result.into(), finding.rule.into(), finding.breach.clone().unwrap_or_default()]
}
