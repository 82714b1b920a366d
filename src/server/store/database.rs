//! Opening a database: its files, its settings and its schema.

mod cluster;
mod schema;
mod session;
mod url;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection};

pub use self::cluster::{Cluster, Session};
use self::url::PostgresUrl;
use super::checkpoints::LOG_PAGES;
use super::connection::Target;

/// How long a server that is starting waits for PostgreSQL.
const START_WAIT: Duration = Duration::from_secs(120);

const SQLITE: &[&str] = &[
    include_str!("../../../migrations/sqlite/0001_initial.sql"),
    include_str!("../../../migrations/sqlite/0002_shared.sql"),
    include_str!("../../../migrations/sqlite/0003_counts.sql"),
    include_str!("../../../migrations/sqlite/0004_activity.sql"),
    include_str!("../../../migrations/sqlite/0005_unvalidated.sql"),
    include_str!("../../../migrations/sqlite/0006_bodies.sql"),
    include_str!("../../../migrations/sqlite/0007_runs.sql"),
];
const POSTGRES: &[&str] = &[
    include_str!("../../../migrations/postgres/0001_initial.sql"),
    include_str!("../../../migrations/postgres/0002_shared.sql"),
    include_str!("../../../migrations/postgres/0003_counts.sql"),
    include_str!("../../../migrations/postgres/0004_activity.sql"),
    include_str!("../../../migrations/postgres/0005_unvalidated.sql"),
    include_str!("../../../migrations/postgres/0006_bodies.sql"),
];

pub fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres://") || url.starts_with("postgresql://")
}

pub fn sqlite_path(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"))?;
    (!path.is_empty() && path != ":memory:").then(|| Path::new(path))
}

/// Opens and migrates a database. For SQLite it also returns the lock that keeps a second server out.
pub async fn open(url: &str) -> anyhow::Result<(Target, Option<File>)> {
    open_within(url, START_WAIT).await
}

/// Like [`open`], with this long for PostgreSQL to come up.
pub async fn open_within(url: &str, wait: Duration) -> anyhow::Result<(Target, Option<File>)> {
    if is_postgres(url) {
        return Ok((open_postgres(url, wait).await?, None));
    }
    let Some(path) = sqlite_path(url) else { bail!("the database must be sqlite:PATH or postgres://…") };
    open_sqlite(path).await
}

async fn open_postgres(url: &str, wait: Duration) -> anyhow::Result<Target> {
    let url = PostgresUrl::parse(url, |name| std::env::var(name).ok()).context("reading the database URL")?;
    let cluster = Cluster::new(url);
    let mut connection = cluster.wait_for_primary(wait).await?;
    let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(&mut connection).await?;
    ensure!(encoding == "UTF8", "the database's encoding is {encoding}; ucp needs one created with ENCODING 'UTF8'");
    schema::migrate(&mut connection, POSTGRES).await?;
    connection.close().await?;
    Ok(Target::Postgres(Arc::new(cluster)))
}

/// Parameters would become part of the file's name. A file that has such a name is meant as it is.
pub fn refuse_parameters(path: &Path) -> anyhow::Result<()> {
    let text = path.to_string_lossy();
    if let Some((_, query)) = text.split_once('?')
        && let Some((name, _)) = query.split_once('=')
        && !path.exists()
    {
        bail!("the parameter '{}' is not supported: sqlite:PATH takes none", name.escape_debug());
    }
    Ok(())
}

async fn open_sqlite(path: &Path) -> anyhow::Result<(Target, Option<File>)> {
    refuse_parameters(path)?;
    let lock = lock(path).with_context(|| format!("opening {}", path.display()))?;
    let options = SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("fullfsync", "on")
        // In case the checkpoints beside the writer fall behind.
        .pragma("wal_autocheckpoint", (3 * LOG_PAGES / 2).to_string())
        .pragma("cache_size", "-4000")
        .pragma("temp_store", "memory")
        .disable_statement_logging();
    let mut connection = options.connect().await.with_context(|| format!("opening {}", path.display()))?;
    schema::migrate(&mut connection, SQLITE).await?;
    sqlx::query(session::KEEP_MEMORY).execute(&mut connection).await?;
    connection.close().await?;
    Ok((Target::Sqlite(Box::new(options)), Some(lock)))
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
