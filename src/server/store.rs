//! All SQL, for SQLite and PostgreSQL. The store loads rows and commits changes; it decides nothing.
//!
//! `committer` explains how a change is made.

mod activity;
mod batch;
mod catalog;
mod changes;
mod checkpoints;
mod clock;
mod commit;
mod committer;
mod conditions;
mod connection;
mod copy;
mod counters;
mod counts;
mod database;
mod error;
mod event_rows;
mod events;
mod jsonb;
mod load;
mod lookups;
mod needs;
mod object_pages;
mod objects;
pub mod occupants;
mod pages;
mod resources;
mod retention;
mod running;
mod scan;
mod search;
mod sessions;
mod sql;
mod statements;
mod tallies;
mod terms;
mod users;
mod vacuum;
mod values;
mod waiting;
mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use activity::{Sieve, Trail};
pub use batch::Batch;
use checkpoints::Checkpoints;
use committer::{Commands, Committer};
pub use connection::Connection;
use connection::{Pool, Target};
pub use copy::copy;
pub use database::is_postgres;
pub use error::Error;
pub use events::StoredEvent;
pub use lookups::Found;
pub use needs::{Needs, Vacancy};
pub use objects::{ABSENT, Object};
pub use pages::KeyRange;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
pub use resources::{FIRST_OF_TERM, ItemPage, Listed, TermPosition};
pub use running::RunningState;
pub use scan::{Scan, next_chunk};
pub use search::{Among, ByChange};
pub use sessions::Session;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, watch};
pub use values::{Expiring, Job, JobState};

use crate::arm::time::Millis;
use crate::server::model::catalog::Catalog;

pub const READERS: usize = 4;
/// The queue looks for due work at least this often, so only work that is due sooner needs to wake it.
pub const QUEUE_TICK: Millis = 400;

#[derive(Clone, Copy)]
pub struct Limits {
    pub provider_timeout: Millis,
    pub give_up_after: Millis,
    /// How long the catalog may be used for access checks without word from the database.
    pub stale_access: Duration,
    pub activity_retention: Millis,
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
    fn announce_events(&self, number: i64) {
        self.events.send_if_modified(|newest| {
            let is_newer = number > *newest;
            *newest = number.max(*newest);
            is_newer
        });
    }
}

pub struct Store {
    writer: Arc<Pool>,
    readers: Arc<Pool>,
    slow_readers: Arc<Pool>,
    commands: Commands,
    /// On PostgreSQL these have a writer of their own, so that writes of resources never wait for their round trips.
    record_commands: Commands,
    lookups: UnboundedSender<lookups::Lookup>,
    catalog: RwLock<Catalog>,
    /// When the last refresh began, and how it ended. Held during one.
    last_refresh: tokio::sync::Mutex<Option<(Instant, Result<(), Error>)>>,
    /// When the catalog was last known to agree with the database.
    last_contact: Mutex<Instant>,
    /// Why the last commit failed, until one works.
    write_failure: Mutex<Option<Error>>,
    tail: events::Tail,
    pub running: running::Running,
    pub clock: clock::Clock,
    pub limits: Limits,
    pub signals: Signals,
    /// Only on SQLite.
    checkpoints: Option<Arc<Checkpoints>>,
}

impl Store {
    pub async fn open(url: &str, limits: Limits) -> anyhow::Result<Arc<Self>> {
        let (target, lock) = database::open(url).await?;
        let writer = Pool::with_sqlite_setup(target.clone(), 1, &commit::sqlite_procedures());
        let (committer, commands) = Committer::new(writer.clone()).await?;
        let mut committers = vec![committer];
        let mut record_commands = commands.clone();
        if is_postgres(url) {
            let (committer, commands) = Committer::new(Pool::new(target.clone(), 1)).await?;
            committers.push(committer);
            record_commands = commands;
        }
        let checkpoints = match (&target, lock) {
            (Target::Sqlite(options), Some(lock)) => Some(Checkpoints::start(options, writer.clone(), lock).await?),
            _ => None,
        };
        let readers = Pool::new(target.clone(), READERS);
        let store = Arc::new(Self {
            writer,
            lookups: lookups::start(readers.clone()),
            readers,
            slow_readers: Pool::new(target, 1),
            commands,
            record_commands,
            catalog: RwLock::default(),
            last_refresh: Default::default(),
            last_contact: Instant::now().into(),
            write_failure: Mutex::default(),
            tail: Default::default(),
            running: Default::default(),
            clock: Default::default(),
            limits,
            signals: Signals::default(),
            checkpoints,
        });
        store.count_once().await?;
        store.refresh().await?;
        for committer in committers {
            tokio::spawn(committer.run(Arc::downgrade(&store)));
        }
        Ok(store)
    }

    /// The records, as of the last refresh or commit. Never hold this across an await.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read_recursive()
    }

    pub async fn reader(&self) -> Result<Connection, Error> {
        self.readers.acquire().await
    }

    /// For one step of a question that reads many rows. All such questions take turns at one connection, so that
    /// together they use one core at most, and keep no other read waiting.
    pub async fn slow_reader(&self) -> Result<Connection, Error> {
        self.slow_readers.acquire().await
    }

    /// The time before which activity is no longer kept.
    pub fn activity_start(&self) -> Millis {
        self.clock.now() - self.clock.skew() - self.limits.activity_retention
    }

    /// Whether the database can be read and written.
    pub async fn check(&self) -> Result<(), Error> {
        self.refresh().await?;
        let has_failed = self.write_failure.lock().is_some();
        if has_failed {
            // A committer proves itself with a write of its own before it takes up the next change.
            self.change(Needs::default(), |_, _| ()).await?;
            self.change(Needs { changes_records: true, ..Needs::default() }, |_, _| ()).await?;
        }
        Ok(())
    }

    /// Whether changes are still being taken, whatever the database makes of them.
    pub fn has_writer(&self) -> bool {
        !self.commands.is_closed() && !self.record_commands.is_closed()
    }

    pub async fn close(&self) {
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.close().await;
        }
        self.readers.close().await;
        self.slow_readers.close().await;
        self.writer.close().await;
    }
}
