//! `ucp group list`.

use std::collections::HashMap;

use serde_json::Value;
use ucp::{Client, ResourceId, Selector};

use crate::cli::arguments::split_optional;
use crate::cli::context::Context;
use crate::cli::output::{Listing, text};

#[derive(clap::Args)]
pub struct List {
    /// Only groups with this tag; repeat for each
    #[arg(long = "tag", value_name = "NAME[=VALUE]")]
    tags: Vec<String>,
}

/// How many resources each group holds, by its ID. Nothing from a server that cannot count.
async fn totals(client: &Client, scope: &ResourceId) -> anyhow::Result<Option<HashMap<ResourceId, u64>>> {
    let counts = match client.count(scope, "group", None).all().await {
        Err(error) if error.status() == Some(404) => return Ok(None),
        other => other?,
    };
    let mut totals = HashMap::new();
    for count in counts {
        let Some(key) = count.key else { continue };
        let id = match key.split_once('/') {
            Some((subscription, name)) => format!("/subscriptions/{subscription}/resourceGroups/{name}"),
            None => format!("{scope}/resourcegroups/{key}"),
        };
        totals.insert(id.parse()?, count.count);
    }
    Ok(Some(totals))
}

fn row(group: &Value) -> [String; 4] {
    let [name, state, tags] = super::row(group);
    [name, state, text(&group["resourceCount"]), tags]
}

impl List {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let mut selector = Selector::default();
        for tag in &self.tags {
            let (name, value) = split_optional(tag, '=');
            selector = selector.tagged(name, value);
        }
        let totals = totals(client, client.scope()).await?;
        let mut pages = client.groups_matching(selector.filter().as_deref());
        let mut listing = Listing::new(*output, ["NAME", "STATE", "RESOURCES", "TAGS"]);
        while let Some(mut groups) = pages.next().await? {
            for group in &mut groups {
                let id: ResourceId = text(&group["id"]).parse()?;
                group["resourceCount"] = totals.as_ref().map(|totals| totals.get(&id).copied().unwrap_or(0)).into();
            }
            listing.add(&groups, row)?;
        }
        listing.finish(if self.tags.is_empty() {
            "No groups. Create one with `ucp group create NAME`."
        } else {
            "No groups match."
        })
    }
}
