//! The settings of each pooled PostgreSQL connection.

use anyhow::ensure;
use sqlx::{AssertSqlSafe, PgConnection};

/// A stalled replica must lose its lock on `counters` well within the others' patience. The planner is held to
/// index scans, since plans are cached and a plan made for an empty table would outlive it.
const SETTINGS: [(&str, &str); 6] = [
    ("idle_in_transaction_session_timeout", "3s"),
    ("statement_timeout", "10s"),
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("jit", "off"),
];
const DURABLE_COMMITS: &str =
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Once glibc has freed a block this large, it keeps twice as much (see `mallopt`). Otherwise either database would give
/// its memory back after each page of rows, and spend a fifth of the next on getting it again.
pub const KEEP_MEMORY: &str = "SELECT length(format('%1000000s', ''));";

pub async fn configure(connection: &mut PgConnection) -> Result<(), sqlx::Error> {
    let settings = SETTINGS.map(|(name, value)| format!("SET {name} = '{value}'; ")).concat();
    sqlx::raw_sql(AssertSqlSafe(settings + KEEP_MEMORY + DURABLE_COMMITS)).execute(connection).await?;
    Ok(())
}

/// Refuses `options` that [`configure`] would undo.
pub fn check_options(options: &str) -> anyhow::Result<()> {
    for word in options.to_lowercase().split_whitespace() {
        let setting = word.trim_start_matches("--").trim_start_matches("-c");
        let Some((name, value)) = setting.split_once('=') else { continue };
        let name = name.replace('-', "_");
        let is_replaced = SETTINGS.iter().any(|(ours, our_value)| *ours == name && *our_value != value);
        let loses_commits = name == "synchronous_commit" && ["off", "false", "no", "0"].contains(&value);
        ensure!(!is_replaced && !loses_commits, "the parameter 'options' sets {name}, which ucp sets itself");
    }
    Ok(())
}
