//! `ucp resource list`, once or as a watch.

use std::collections::HashSet;

use clap::Args;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use ucp::{Change, Client, Item, Pages, ResourceId, Selector};

use crate::cli::arguments::{full_name, group_name, split_optional};
use crate::cli::context::Context;
use crate::cli::output::{Listing, note};
use crate::cli::scope::GroupOrPlane;

/// Which resources a command is about.
#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    pub scope: GroupOrPlane,
    /// Only this type
    #[arg(short = 't', long = "type", value_name = "TYPE")]
    resource_type: Option<String>,
    /// Only those with this tag; repeat for each
    #[arg(long = "tag", value_name = "NAME[=VALUE]")]
    tags: Vec<String>,
    /// Only those whose tags match, as in 'env=prod,tier!=web'
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only those that match a $filter
    #[arg(long)]
    filter: Option<String>,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    /// Begin with the most recently changed
    #[arg(long, conflicts_with = "watch")]
    recent: bool,
    /// Go on to print each change; with -o json, one event on each line
    #[arg(short, long)]
    watch: bool,
}

pub const COLUMNS: [&str; 5] = ["GROUP", "TYPE", "NAME", "STATE", "TAGS"];

pub fn row(item: &Item) -> [String; 5] {
    let tags: Vec<_> = item.tags.iter().map(|(name, value)| [name, "=", value].concat()).collect();
    [
        group_name(item.home()).unwrap_or("-".into()),
        item.resource_type.clone(),
        full_name(&item.id),
        item.provisioning_state.clone(),
        tags.join(","),
    ]
}

impl Selection {
    pub fn selector(&self) -> anyhow::Result<Selector> {
        let mut selector = Selector::default();
        if let Some(resource_type) = &self.resource_type {
            selector = selector.of_type(resource_type);
        }
        for tag in &self.tags {
            let (name, value) = split_optional(tag, '=');
            selector = selector.tagged(name, value);
        }
        if let Some(labels) = &self.selector {
            selector = selector.labeled(labels)?;
        }
        if let Some(filter) = &self.filter {
            selector = selector.filtered(filter)?;
        }
        Ok(selector)
    }
}

impl List {
    fn pages<T: DeserializeOwned>(&self, client: &Client, scope: &ResourceId, filter: Option<&str>) -> Pages<T> {
        if self.recent { client.list_by_change(scope, filter) } else { client.list_as(scope, filter) }
    }

    pub async fn run(self, context @ Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.selection.scope.id(client)?;
        let selector = self.selection.selector()?;
        if self.watch {
            return watch(context, &scope, &selector).await;
        }
        let filter = selector.filter();
        if output.is_json() {
            // Passed on as they came, unparsed.
            let mut pages = self.pages::<Box<RawValue>>(client, &scope, filter.as_deref());
            return output.pages([], &mut pages, "", |_| []).await;
        }
        let mut pages = self.pages(client, &scope, filter.as_deref());
        output.pages(COLUMNS, &mut pages, "No resources match. Create one with `ucp resource create`.", row).await
    }
}

/// Lists, follows the feed from there, and lists again whenever the feed has moved on.
async fn watch(Context { client, output }: &Context, scope: &ResourceId, selector: &Selector) -> anyhow::Result<()> {
    let filter = selector.filter();
    let matches = selector.matcher()?;
    let mut listing = Listing::endless(*output, ["CHANGE", "GROUP", "TYPE", "NAME", "STATE", "TAGS"]);
    loop {
        // A resource that stops matching is shown once more. With no filter none can, so none is remembered.
        let mut matching = HashSet::new();
        let mut pages = client.list(scope, filter.as_deref());
        while let Some(page) = pages.next().await? {
            if filter.is_some() {
                matching.extend(page.iter().map(|item| item.id.clone()));
            }
            let listed: Vec<_> = page.iter().map(|item| Listed { subject: &item.id, data: item }).collect();
            listing.add(&listed, |listed| watch_row("listed".into(), listed.data))?;
        }
        let mut changes = client.changes(scope, pages.cursor().unwrap_or_default());
        loop {
            let event = match changes.next().await {
                Err(error) if error.status() == Some(410) => break,
                other => other?,
            };
            let was_match = matching.remove(&event.subject);
            let is_match = matches(&event.data);
            if is_match && filter.is_some() && event.change != Change::Deleted {
                matching.insert(event.subject.clone());
            }
            if was_match || is_match {
                listing.add(&[event], |event| watch_row(event.change.to_string(), &event.data))?;
            }
        }
        note("The feed has moved on; listing again.");
    }
}

/// What a watch finds at its start, in the form of an event.
#[derive(Serialize)]
#[serde(tag = "type", rename = "listed")]
struct Listed<'a> {
    subject: &'a ResourceId,
    data: &'a Item,
}

fn watch_row(change: String, item: &Item) -> [String; 6] {
    let [group, resource_type, name, state, tags] = row(item);
    [change, group, resource_type, name, state, tags]
}
