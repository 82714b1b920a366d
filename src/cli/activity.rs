//! `ucp activity`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use clap::Args;
use jiff::Timestamp;
use serde_json::Value;
use ucp::{Activity, ActivityFilter, Change, ResourceId};

use super::arguments::short;
use super::context::Context;
use super::output::{Listing, note, text};
use super::scope::GroupOrPlane;

const COLUMNS: [&str; 5] = ["TIME", "BY", "CHANGE", "WHAT", "DETAILS"];
const POLL_EVERY: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Command {
    /// Only this resource or record
    #[arg(conflicts_with_all = ["group", "whole_subscription", "whole_plane"])]
    id: Option<ResourceId>,
    #[command(flatten)]
    scope: GroupOrPlane,
    /// From this time on: an age such as 90m or 7d, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "watch")]
    until: Option<Timestamp>,
    /// Only what this principal did, such as token:ci
    #[arg(long, value_name = "PRINCIPAL")]
    by: Option<String>,
    /// Only this type, such as Acme.Shop/carts or System.Authorization/roleAssignments
    #[arg(short = 't', long = "type", value_name = "TYPE")]
    resource_type: Option<String>,
    /// Only created, updated or deleted
    #[arg(long)]
    change: Option<Change>,
    /// Print each change as it happens, from now or from --since
    #[arg(short, long)]
    watch: bool,
}

fn time(text: &str) -> anyhow::Result<Timestamp> {
    if let Ok(time) = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()) {
        return Ok(time);
    }
    let then = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    Ok(then.context("expected an age such as 1h, or a time such as 2027-01-31T09:00:00Z")?.try_into()?)
}

/// What an item or record says, by short names.
fn facts(state: Option<&Value>) -> BTreeMap<String, &Value> {
    let mut facts = BTreeMap::new();
    let Some(state) = state else { return facts };
    for (part, prefix) in [("tags", "tags."), ("properties", "")] {
        facts.extend(
            state[part].as_object().into_iter().flatten().map(|(name, value)| (format!("{prefix}{name}"), value)),
        );
    }
    let own_state = facts.remove("provisioningState").or(state.get("provisioningState"));
    facts.extend(own_state.map(|value| ("state".into(), value)));
    facts.extend(state.get("location").map(|value| ("location".into(), value)));
    facts
}

/// What an update changed; else what was created or deleted, but for the usual.
fn details(entry: &Activity) -> String {
    let before = facts(entry.before.as_ref());
    let after = facts(entry.after.as_ref());
    let shown = |value: Option<&&Value>| match value {
        None => "(none)".into(),
        Some(Value::Object(_)) => "{…}".into(),
        Some(value) => text(value),
    };
    let mut parts = Vec::new();
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(name), after.get(name));
        let value = shown(new.or(old));
        let is_usual = matches!(
            (name.as_str(), value.as_str()),
            ("state", "Succeeded") | ("location", "global") | (_, "" | "{…}")
        );
        if before.is_empty() || after.is_empty() {
            parts.extend((!is_usual).then(|| format!("{name}={value}")));
        } else if old != new {
            parts.push(format!("{name}: {} -> {}", shown(old), shown(new)));
        }
    }
    parts.join(", ")
}

fn row(entry: &Activity) -> [String; 5] {
    [format!("{:.0}", entry.time), entry.principal.clone(), entry.change.to_string(), short(&entry.id), details(entry)]
}

impl Command {
    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let Self { id, scope, since, until, by, resource_type, change, watch: is_watch } = self;
        let scope = match &id {
            Some(id) => client.own(id.clone())?.plane(),
            None => scope.id(client)?,
        };
        let filter = ActivityFilter { since, until, principal: by, resource_type, change, id, after: None };
        if is_watch {
            return watch(context, &scope, filter).await;
        }
        output.pages(COLUMNS, &mut client.activity(&scope, &filter), "No changes match.", row).await
    }
}

/// Prints the oldest first, and outlasts a restart of the server.
async fn watch(
    Context { client, output }: &Context,
    scope: &ResourceId,
    mut filter: ActivityFilter,
) -> anyhow::Result<()> {
    if filter.since.is_none() {
        let mut newest = client.activity(scope, &filter);
        newest.next().await?;
        filter.after = newest.cursor().map(String::from);
    }
    let mut listing = Listing::endless(*output, COLUMNS);
    let mut is_reconnecting = false;
    loop {
        let mut pages = client.activity(scope, &filter);
        match pages.all().await {
            Ok(mut entries) => {
                entries.reverse();
                listing.add(&entries, row)?;
                filter.after = pages.cursor().map(String::from);
                is_reconnecting = false;
            }
            Err(error) if filter.after.is_some() && error.status().is_none_or(|status| status >= 429) => {
                if !std::mem::replace(&mut is_reconnecting, true) {
                    note("Reconnecting…");
                }
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}
