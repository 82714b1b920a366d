//! All SQL, for SQLite and PostgreSQL. The store loads rows and commits changes; it decides nothing.

mod batch;
mod clock;
mod committer;
mod connection;
mod copy;
mod counters;
mod database;
mod events;
mod job;
pub mod occupants;
mod resources;
mod running;
mod scan;
mod sql;
mod transaction;
mod work;

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

pub use batch::Batch;
pub use connection::Connection;
use connection::Pool;
pub use copy::copy;
pub use database::is_postgres;
pub use events::StoredEvent;
pub use job::{Job, JobState};
use parking_lot::{RwLock, RwLockReadGuard};
pub use resources::{FIRST_OF_TERM, KeyRange, TermPosition};
pub use running::RunningState;
#[allow(unused_imports)]
pub use scan::{Scan, next_chunk};
use tokio::sync::{Mutex, Notify, mpsc, watch};
pub use transaction::Needs;

use crate::arm::ApiError;
use crate::arm::time::Millis;
use crate::server::model::catalog::Catalog;

const READERS: usize = 4;
/// The queue looks for due work at least this often, so only work that is due sooner needs to wake it.
pub const QUEUE_TICK: Millis = 400;

/// The database did not answer, or refused.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Arc<str>);

impl Error {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::new(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format_args!("a stored row is unreadable: {error}"))
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::new("the database did not answer in time")
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        tracing::debug!(%error, "a request needs the database");
        Self::unavailable(
            "DatabaseUnavailable",
            "The database is not available. Retry shortly; the server's log has the cause.",
        )
    }
}

/// The settings that the tracking protocol reads in every commit.
#[derive(Clone, Copy)]
pub struct Limits {
    pub provider_timeout: Millis,
    pub give_up_after: Millis,
    pub stale_access: std::time::Duration,
}

/// Wake-ups. They carry no data and only speed things up: whoever waits also looks by the clock.
#[derive(Default)]
pub struct Signals {
    pub commits: Notify,
    /// A number up to which there may be new events.
    pub events: watch::Sender<i64>,
    pub work_due: Notify,
}

impl Signals {
    fn committed(&self, number: i64, has_events: bool, next_due_in: Millis) {
        self.commits.notify_waiters();
        if has_events {
            self.events.send_if_modified(|newest| number > std::mem::replace(newest, number.max(*newest)));
        }
        if next_due_in < QUEUE_TICK {
            self.work_due.notify_one();
        }
    }
}

pub struct Store {
    writer: Arc<Pool>,
    readers: Arc<Pool>,
    requests: mpsc::UnboundedSender<committer::Request>,
    catalog: RwLock<Catalog>,
    last_refresh: Mutex<Option<(Instant, Result<(), Error>)>>,
    last_contact: parking_lot::Mutex<Instant>,
    /// Why the last commit failed, until one works.
    write_failure: parking_lot::Mutex<Option<Error>>,
    tail: Mutex<events::Tail>,
    pub running: running::Running,
    pub clock: clock::Clock,
    pub limits: Limits,
    pub signals: Signals,
    _sqlite_lock: Option<File>,
}

impl Store {
    pub async fn open(url: &str, limits: Limits) -> anyhow::Result<Arc<Self>> {
        let (target, lock) = database::open(url).await?;
        let (requests, incoming) = mpsc::unbounded_channel();
        let store = Arc::new(Self {
            writer: Pool::new(target.clone(), 1),
            readers: Pool::new(target, READERS),
            requests,
            catalog: RwLock::default(),
            last_refresh: Mutex::default(),
            last_contact: Instant::now().into(),
            write_failure: Default::default(),
            tail: Mutex::default(),
            running: Default::default(),
            clock: Default::default(),
            limits,
            signals: Signals::default(),
            _sqlite_lock: lock,
        });
        tokio::spawn(committer::run(Arc::downgrade(&store), incoming));
        store.refresh().await?;
        store.skip_numbers().await?;
        Ok(store)
    }

    /// The records, as of the last refresh or transaction. Never hold this across an await.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read_recursive()
    }

    /// Asks the catalog; a refusal is checked against the database, since another replica may just have changed it.
    pub async fn look_up<T>(&self, ask: impl Fn(&Catalog) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let Ok(found) = ({ ask(&self.catalog()) }) else {
            self.refresh().await?;
            return ask(&self.catalog());
        };
        Ok(found)
    }

    /// Whether the database can be read and written.
    pub async fn check(&self) -> Result<(), Error> {
        self.refresh().await?;
        let has_failed = self.write_failure.lock().is_some();
        if has_failed { self.skip_numbers().await } else { Ok(()) }
    }

    pub async fn reader(&self) -> Result<Connection, Error> {
        self.readers.acquire().await
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}
