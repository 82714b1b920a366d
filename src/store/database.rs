//! Opening a database: its files, its settings and its schema.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, bail};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, SqlSafeStr};

use super::connection::Target;

const SQLITE: &[&str] = &[include_str!("../../migrations/sqlite/0001_initial.sql")];
const POSTGRES: &[&str] = &[include_str!("../../migrations/postgres/0001_initial.sql")];

pub fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres://") || url.starts_with("postgresql://")
}

pub fn sqlite_path(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"))?;
    (!path.is_empty() && path != ":memory:").then(|| Path::new(path))
}

/// Opens and migrates a database. For SQLite it also returns the lock that keeps a second server out.
pub async fn open(url: &str) -> anyhow::Result<(Target, Option<File>)> {
    if is_postgres(url) {
        let options = url.parse::<PgConnectOptions>().context("reading the database URL")?.disable_statement_logging();
        let place = format!("connecting to PostgreSQL at {}:{}", options.get_host(), options.get_port());
        let connecting = tokio::time::timeout(super::connection::PATIENCE * 2, options.connect());
        let mut connection = connecting.await.context(place.clone())?.context(place)?;
        // The migrator takes an advisory lock, so replicas may start together.
        explain(migrator(POSTGRES).run_direct(None, &mut connection, false).await)?;
        connection.close().await?;
        return Ok((Target::Postgres(options), None));
    }
    let Some(path) = sqlite_path(url) else { bail!("the database must be sqlite:PATH or postgres://…") };
    let lock = lock(path).with_context(|| format!("opening {}", path.display()))?;
    let options = SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("fullfsync", "on")
        // A page that is written again before the checkpoint is copied only once.
        .pragma("wal_autocheckpoint", "16000")
        .pragma("cache_size", "-8000")
        .pragma("temp_store", "memory")
        .disable_statement_logging();
    let mut connection = options.connect().await.with_context(|| format!("opening {}", path.display()))?;
    explain(migrator(SQLITE).run_direct(None, &mut connection, false).await)?;
    connection.close().await?;
    Ok((Target::Sqlite(options), Some(lock)))
}

/// Creates the database file, private to the user (SQLite gives its other files the same mode), and locks it.
fn lock(path: &Path) -> anyhow::Result<File> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let create = |path: &Path| File::options().create(true).append(true).mode(0o600).open(path);
    if !path.exists() {
        create(path)?;
    }
    // A file of its own, as closing any handle of the database would drop SQLite's locks.
    let lock = create(&path.canonicalize()?.with_added_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another ucp is using this file; stop it, or use PostgreSQL to run several")
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn migrator(steps: &[&'static str]) -> Migrator {
    let step = |(version, sql): (i64, &&'static str)| {
        Migration::new(version, "ucp".into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(steps).map(step).collect())
}

fn explain(migrated: Result<(), MigrateError>) -> anyhow::Result<()> {
    if let Err(MigrateError::VersionMissing(version)) = migrated {
        bail!("the database has schema version {version}, from a newer release of ucp; upgrade this one to open it");
    }
    migrated.context("migrating the database")
}
