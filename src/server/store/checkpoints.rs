//! Copying SQLite's log into its main file, beside the writer.
//!
//! Left to SQLite, that is done within a commit, and every write then waits some tens of milliseconds.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tokio::sync::{Mutex, watch};

use super::connection::Pool;
use super::error::Error;

/// A page that is written again before the checkpoint is copied only once.
pub(super) const LOG_PAGES: i64 = 32_000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub(super) struct Checkpoints {
    /// Nothing once it is closed.
    connection: Mutex<Option<SqliteConnection>>,
    writer: Arc<Pool>,
    commits: watch::Sender<()>,
    /// It stays open, as closing any handle of the database would drop SQLite's locks.
    main_file: File,
    /// Keeps a second server out until that handle is closed.
    _lock: File,
}

impl Checkpoints {
    pub async fn start(options: &SqliteConnectOptions, writer: Arc<Pool>, lock: File) -> anyhow::Result<Arc<Self>> {
        let (commits, committed) = watch::channel(());
        let main_file = File::open(options.get_filename())?;
        let connection = Mutex::new(Some(options.connect().await?));
        let checkpoints = Arc::new(Self { connection, writer, commits, main_file, _lock: lock });
        tokio::spawn(follow_commits(Arc::downgrade(&checkpoints), committed));
        Ok(checkpoints)
    }

    pub fn note_commit(&self) {
        self.commits.send_replace(());
    }

    pub async fn close(&self) {
        if let Some(connection) = self.connection.lock().await.take() {
            let _ = connection.close().await;
        }
    }

    async fn empty_long_log(self: &Arc<Self>) -> Result<(), Error> {
        let mut connection = self.connection.lock().await;
        let Some(connection) = &mut *connection else { return Ok(()) };
        if log_pages(connection).await? < LOG_PAGES {
            return Ok(());
        }
        copy_log(connection).await?;
        // SQLite syncs the file only once it has caught up, and so would leave all of that to the pause.
        let own = self.clone();
        tokio::task::spawn_blocking(move || own.main_file.sync_data())
            .await
            .map_err(Error::new)?
            .map_err(Error::new)?;
        // The log begins anew only if no commit comes between the last copy and its end.
        let _pause = self.writer.acquire().await?;
        copy_log(connection).await
    }
}

async fn follow_commits(checkpoints: Weak<Checkpoints>, mut committed: watch::Receiver<()>) {
    while committed.changed().await.is_ok() {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let Some(checkpoints) = checkpoints.upgrade() else { return };
        if let Err(error) = checkpoints.empty_long_log().await {
            tracing::warn!(%error, "a checkpoint failed");
        }
    }
}

async fn log_pages(connection: &mut SqliteConnection) -> Result<i64, Error> {
    let look = sqlx::query_as("PRAGMA wal_checkpoint(NOOP)");
    let (_is_busy, pages, _copied): (bool, i64, i64) = look.fetch_one(connection).await?;
    Ok(pages)
}

async fn copy_log(connection: &mut SqliteConnection) -> Result<(), Error> {
    sqlx::query("PRAGMA wal_checkpoint(PASSIVE)").execute(connection).await?;
    Ok(())
}
