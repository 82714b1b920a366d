//! `ucp resource count`.

use std::cmp::Reverse;

use clap::Args;

use super::list::Selection;
use crate::cli::context::Context;
use crate::cli::output::{counted, note};

#[derive(Args)]
pub struct Count {
    /// type, state, location, group or tag:NAME
    #[arg(long, default_value = "type", value_name = "WHAT")]
    by: String,
    #[command(flatten)]
    selection: Selection,
}

impl Count {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let scope = self.selection.scope.id(client)?;
        let filter = self.selection.selector()?.filter();
        let mut counts = client.count(&scope, &self.by, filter.as_deref()).all().await?;
        counts.sort_by_key(|count| Reverse(count.count));
        let heading = match self.by.to_lowercase().as_str() {
            "type" => "TYPE",
            "state" => "STATE",
            "location" => "LOCATION",
            "group" => "GROUP",
            _ => "VALUE",
        };
        let row = |count: &ucp::Count| [count.key.clone().unwrap_or("(none)".into()), count.count.to_string()];
        output.list([heading, "COUNT"], &counts, row)?;
        if output.is_table() {
            note(format_args!("{} in all", counted(counts.iter().map(|count| count.count).sum::<u64>(), "resource")));
        }
        Ok(())
    }
}
