//! `ucp resource list`, once or as a watch.

use clap::Args;
use serde_json::{Value, json};
use ucp::{Change, Event, Item, Selector};

use crate::cli::context::Context;
use crate::cli::output::{self, Table, note};
use crate::cli::scope::GroupOrPlane;

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    scope: GroupOrPlane,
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
    /// Go on to print each change; with -o json, one event on each line
    #[arg(short, long)]
    watch: bool,
}

pub const COLUMNS: [&str; 5] = ["GROUP", "TYPE", "NAME", "STATE", "TAGS"];

pub fn row(item: &Item) -> [String; 5] {
    let tags: Vec<_> = item.tags.iter().map(|(name, value)| [name, "=", value].concat()).collect();
    [
        item.id.group_name().unwrap_or("-").into(),
        item.resource_type.clone(),
        item.name.clone(),
        item.provisioning_state.clone(),
        tags.join(","),
    ]
}

pub fn verb(event: &Event) -> String {
    format!("{:?}", event.change).to_lowercase()
}

impl List {
    fn selector(&self) -> anyhow::Result<Selector> {
        let mut selector = self.resource_type.iter().fold(Selector::default(), |selector, name| selector.of_type(name));
        for tag in &self.tags {
            let (name, value) = tag.split_once('=').map_or((tag.as_str(), None), |(name, value)| (name, Some(value)));
            selector = selector.tagged(name, value);
        }
        selector = self.selector.iter().try_fold(selector, |selector, labels| selector.labeled(labels))?;
        Ok(self.filter.iter().try_fold(selector, |selector, filter| selector.filtered(filter))?)
    }

    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.scope.id(client)?;
        let (selector, hint) = (self.selector()?, "No resources match. Create one with `ucp resource create`.");
        let filter = selector.filter();
        match (self.watch, output.is_json()) {
            (false, false) => {
                return output.pages(COLUMNS, &mut client.list(&scope, filter.as_deref()), hint, row).await;
            }
            // Passed on as they came, unparsed.
            (false, true) => {
                return output
                    .pages(
                        [],
                        &mut client.list_as::<Box<serde_json::value::RawValue>>(&scope, filter.as_deref()),
                        hint,
                        |_| [],
                    )
                    .await;
            }
            (true, _) => {}
        }
        let (matches, mut table) =
            (selector.matcher()?, Table::new(["CHANGE", "GROUP", "TYPE", "NAME", "STATE", "TAGS"]));
        let mut print = |rows: Vec<(String, &Item, Value)>| {
            if output.is_json() {
                return rows.iter().try_for_each(|(_, _, json)| output::line(json));
            }
            table.print(rows.into_iter().map(|(change, item, _)| {
                let [group, resource_type, name, state, tags] = row(item);
                [change, group, resource_type, name, state, tags]
            }))
        };
        loop {
            // A resource that stops matching is shown once more.
            let (mut pages, mut shown) = (client.list(&scope, filter.as_deref()), std::collections::HashSet::new());
            while let Some(page) = pages.next().await? {
                shown.extend(page.iter().filter(|_| filter.is_some()).map(|item| item.id.clone()));
                print(
                    page.iter()
                        .map(|item| {
                            ("listed".into(), item, json!({"type": "listed", "subject": item.id, "data": item}))
                        })
                        .collect(),
                )?;
            }
            let mut changes = client.changes(&scope, pages.cursor().unwrap_or_default());
            loop {
                let event = match changes.next().await {
                    Err(error) if error.status() == Some(410) => break note("The feed has moved on; listing again."),
                    other => other?,
                };
                let (was_shown, is_match) = (shown.remove(&event.subject), matches(&event.data));
                shown.extend(
                    (is_match && filter.is_some() && event.change != Change::Deleted).then(|| event.subject.clone()),
                );
                if was_shown || is_match {
                    print(vec![(verb(&event), &event.data, json!(event))])?;
                }
            }
        }
    }
}
