//! Bringing a database's schema up to date.

use anyhow::{Context, bail};
use sqlx::SqlSafeStr;
use sqlx::migrate::{AppliedMigration, Migrate, MigrateError, Migration, MigrationType, Migrator};

/// Every release looks here, and so refuses the schema of a later one.
const USUAL_HISTORY: &str = "_sqlx_migrations";
/// For a database in which another application has taken the usual table.
const OWN_HISTORY: &str = "_ucp_migrations";
/// Higher versions are dates, by which other applications number their migrations.
const HIGHEST_VERSION: i64 = 999_999;

/// Applies the steps that are pending. With none pending it only reads.
pub async fn migrate(connection: &mut impl Migrate, steps: &[&'static str]) -> anyhow::Result<()> {
    let step = |(version, sql): (i64, &&'static str)| {
        Migration::new(version, "ucp".into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrator = Migrator::with_migrations((1..).zip(steps).map(step).collect());

    let mut applied = history(connection, USUAL_HISTORY).await?;
    let is_ours = migrator.iter().any(|step| is_applied(step, &applied));
    if !is_ours {
        let own = history(connection, OWN_HISTORY).await?;
        if !applied.is_empty() || !own.is_empty() {
            migrator.dangerous_set_table_name(OWN_HISTORY);
            applied = own;
        }
    }

    let is_later = |version: &i64| *version <= HIGHEST_VERSION && !migrator.version_exists(*version);
    if let Some(version) = applied.iter().map(|step| step.version).rfind(is_later) {
        bail!("the database has schema version {version}, from a newer release of ucp; upgrade this one to open it");
    }
    if migrator.iter().all(|step| is_applied(step, &applied)) {
        return Ok(());
    }
    // On PostgreSQL the migrator takes an advisory lock, so replicas may start together.
    let migrated = migrator.set_ignore_missing(true).run_direct(None, connection, false).await;
    migrated.context("migrating the database, which needs the right to create and alter its tables")
}

fn is_applied(step: &Migration, history: &[AppliedMigration]) -> bool {
    history.iter().any(|applied| applied.version == step.version && applied.checksum == step.checksum)
}

async fn history(connection: &mut impl Migrate, table: &str) -> anyhow::Result<Vec<AppliedMigration>> {
    match connection.list_applied_migrations(table).await {
        Err(MigrateError::Execute(sqlx::Error::Database(error))) if is_missing_table(&*error) => Ok(Vec::new()),
        listed => listed.with_context(|| format!("reading the schema's version from {table}")),
    }
}

/// SQLite has no code of its own for this.
fn is_missing_table(error: &dyn sqlx::error::DatabaseError) -> bool {
    error.code().as_deref() == Some("42P01") || error.message().starts_with("no such table")
}
