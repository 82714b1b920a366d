//! A writer of a replica. Whatever is asked for while one commit is on its way shares the next.
//!
//! A turn has three steps, and holds no lock between them:
//!
//! 1. **Load** the rows that the commands need, with their versions.
//! 2. **Decide**: run each command on them, in memory.
//! 3. **Commit** in one round trip. The database takes its lock, checks that those versions and the records that
//!    were relied on are unchanged, numbers the events, and writes. What fails its check is decided again.
//!
//! So a check holds at its commit and event order is commit order, yet a slow or frozen replica delays no other.
//! Commands must be quick. Whatever grows with a caller's input is done before, against a version that is noted.

mod solitude;
mod turn;

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::solitude::Solitude;
use super::Store;
use super::batch::Batch;
use super::connection::{PATIENCE, Pool};
use super::error::Error;
use super::load::Kept;
use super::needs::Needs;
use super::values::JobState;
use super::waiting::{Command, Waiting};
use crate::arm::ResourceId;
use crate::server::model::catalog::Catalog;
use crate::server::model::tracking::{Entry, Serial};

const MAX_COMMANDS: usize = 512;
/// If the runtime comes back sooner than this, it had no request to work on.
const QUIET_ROUND: Duration = Duration::from_micros(8);
const QUIET_ROUNDS: usize = 2;
const MAX_GATHERING: Duration = Duration::from_millis(2);

/// Each of these returns once what `decide` did is durable. It may run several times, so it must do nothing but
/// change the batch. After an error, the change may or may not have been committed.
impl Store {
    pub async fn change<R: Send + 'static>(
        &self,
        needs: Needs,
        decide: impl FnMut(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let writer = if needs.changes_records { &self.record_commands } else { &self.commands };
        let (command, result) = Command::new(needs, decide);
        writer.send(command).map_err(|_| Error::new("the writer has stopped"))?;
        tokio::time::timeout(PATIENCE, result).await?.map_err(Error::new)?
    }

    /// Changes a resource's entry, for the server's own work.
    pub async fn update<R: Send + 'static>(
        &self,
        id: &ResourceId,
        mut decide: impl FnMut(&mut Entry, &mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        let own = id.clone();
        let on_entry = move |batch: &mut Batch, catalog: &Catalog| {
            batch.with_entry(&own, catalog, |entry, batch| decide(entry, batch, catalog))
        };
        self.change(Needs::entry(id), on_entry).await
    }

    pub async fn update_job<T: JobState, R: Send + 'static>(
        &self,
        name: &str,
        decide: impl FnMut(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> Result<R, Error> {
        self.change(Needs::default().job::<T>(name).on_behalf_of(T::LANE), decide).await
    }
}

pub(super) type Commands = UnboundedSender<Command>;

#[derive(Default)]
struct LastTurn {
    /// How many commands it took, or left waiting.
    crowd: usize,
    took: Duration,
}

pub(super) struct Committer {
    /// Holds its one connection.
    pool: Arc<Pool>,
    incoming: UnboundedReceiver<Command>,
    waiting: Waiting,
    kept: Kept,
    solitude: Solitude,
    serial: Serial,
    /// How many commands the next turn takes. Fewer after one that was too heavy, so that little is loaded in vain.
    limit: usize,
    last_turn: LastTurn,
    /// The topics of the records that the last turn changed.
    last_topics: HashSet<String>,
    /// How many connections the writer had opened when it last knew which database it has. Nothing after a failure.
    trusted_connection: Option<usize>,
}

impl Committer {
    /// Also returns how to reach it.
    pub async fn new(pool: Arc<Pool>) -> Result<(Self, Commands), Error> {
        let (number, starts) = pool.acquire().await?.skip_numbers().await?;
        let (commands, incoming) = mpsc::unbounded_channel();
        let committer = Self {
            incoming,
            waiting: Waiting::default(),
            kept: Kept::default(),
            solitude: Solitude::default(),
            serial: Serial::new(number, starts),
            limit: MAX_COMMANDS,
            last_turn: LastTurn::default(),
            last_topics: HashSet::new(),
            trusted_connection: Some(pool.opened()),
            pool,
        };
        Ok((committer, commands))
    }

    pub async fn run(mut self, store: Weak<Store>) {
        loop {
            if self.waiting.is_empty() {
                let Some(command) = self.incoming.recv().await else { return };
                self.waiting.push(command);
            }
            self.gather().await;
            let Some(store): Option<Arc<Store>> = store.upgrade() else { return };
            let mut commands = self.waiting.take(self.limit);
            if commands.is_empty() {
                continue;
            }
            let taken = commands.len();
            let began = Instant::now();
            let turn = std::panic::AssertUnwindSafe(self.take_turn(&store, &mut commands)).catch_unwind().await;
            if let Err(error) = turn.unwrap_or_else(|_| Err(Error::new("the writer panicked"))) {
                self.fail(&store, commands, &error);
            }
            let crowd = taken + self.waiting.len() + self.incoming.len();
            self.last_turn = LastTurn { crowd, took: began.elapsed() };
        }
    }

    /// Lets the requests that are being worked on join the next turn, since much of a commit costs the same for any
    /// number. It never sleeps, and waits neither for more callers than the last turn saw nor for longer than that took.
    async fn gather(&mut self) {
        let deadline = Instant::now() + self.last_turn.took.min(MAX_GATHERING);
        let mut quiet_rounds = 0;
        while quiet_rounds < QUIET_ROUNDS {
            let began = Instant::now();
            // This is also why a turn that needs no I/O starves nobody.
            tokio::task::yield_now().await;
            while let Ok(command) = self.incoming.try_recv() {
                self.waiting.push(command);
            }
            let now = Instant::now();
            let has_everyone = self.waiting.len() >= self.last_turn.crowd.min(self.limit);
            if has_everyone || now >= deadline {
                return;
            }
            quiet_rounds = if now - began < QUIET_ROUND { quiet_rounds + 1 } else { 0 };
        }
    }

    fn fail(&mut self, store: &Store, mut commands: Vec<Command>, error: &Error) {
        self.kept = Kept::default();
        if error.is_refusal() && commands.len() > 1 {
            let max_company = commands.len() / 2 - 1;
            for command in &mut commands {
                command.max_company = max_company;
            }
            return self.waiting.put_back(commands);
        }
        tracing::warn!(%error, changes = commands.len(), "a commit failed");
        if !error.is_refusal() {
            self.trusted_connection = None;
            *store.write_failure.lock() = Some(error.clone());
        }
        for command in commands {
            command.decision.finish(Err(error.clone()));
        }
    }
}
