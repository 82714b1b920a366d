//! Pooled connections. One that fails, times out or is dropped mid-statement is closed, never reused.
//!
//! sqlx's own pool is not used because it spends a round trip on every release.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Row, SqliteConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::database::{Cluster, Session};
use super::error::Error;
use super::sql::{Dialect, Rows, Statement, Table, Value, gather};

/// The longest that anyone waits for the database.
pub const PATIENCE: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub enum Target {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Arc<Cluster>),
}

enum Raw {
    Sqlite(SqliteConnection),
    Postgres(Session),
}

pub struct Pool {
    target: Target,
    /// What each new connection to SQLite runs first.
    sqlite_setup: Arc<str>,
    idle: Mutex<Vec<Raw>>,
    permits: Arc<Semaphore>,
    opened: AtomicUsize,
}

impl Pool {
    pub fn new(target: Target, size: usize) -> Arc<Self> {
        Self::with_sqlite_setup(target, size, "")
    }

    pub fn with_sqlite_setup(target: Target, size: usize, setup: &str) -> Arc<Self> {
        Arc::new(Self {
            target,
            sqlite_setup: setup.into(),
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(size)),
            opened: AtomicUsize::new(0),
        })
    }

    pub fn dialect(&self) -> Dialect {
        match self.target {
            Target::Sqlite(_) => Dialect::Sqlite,
            Target::Postgres(_) => Dialect::Postgres,
        }
    }

    /// How many connections it has opened so far.
    pub fn opened(&self) -> usize {
        self.opened.load(Ordering::Relaxed)
    }

    pub async fn acquire(self: &Arc<Self>) -> Result<Connection, Error> {
        let permit = timeout(PATIENCE, self.permits.clone().acquire_owned()).await?.map_err(Error::new)?;
        Ok(Connection { raw: self.idle.lock().pop(), pool: self.clone(), _permit: permit })
    }

    /// Closes the idle connections, which lets SQLite fold its log into the main file.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for raw in idle {
            if let Raw::Sqlite(connection) = raw {
                let _ = sqlx::Connection::close(connection).await;
            }
        }
    }

    /// The future is boxed, since it would otherwise take kilobytes in that of every query and request.
    async fn connect(&self) -> Result<Raw, Error> {
        self.opened.fetch_add(1, Ordering::Relaxed);
        match &self.target {
            Target::Sqlite(options) => {
                let mut connection = options.connect().await?;
                Box::pin(sqlx::raw_sql(AssertSqlSafe(self.sqlite_setup.clone())).execute(&mut connection)).await?;
                Ok(Raw::Sqlite(connection))
            }
            Target::Postgres(cluster) => Ok(Raw::Postgres(Box::pin(cluster.session()).await?)),
        }
    }

    /// After a sign that the server is gone or demoted, no pool uses its present connections again.
    fn distrust_connections(&self) {
        if let Target::Postgres(cluster) = &self.target {
            cluster.retire_sessions();
        }
    }
}

impl Raw {
    async fn is_usable(&mut self) -> bool {
        match self {
            Self::Sqlite(_) => true,
            Self::Postgres(session) => session.is_on_primary().await,
        }
    }

    async fn run(&mut self, text: Arc<str>, arguments: &[Value]) -> Result<String, sqlx::Error> {
        let result = self.fetch(text, arguments).await;
        if let (Self::Postgres(session), Err(error)) = (self, &result) {
            session.failed(error);
        }
        result
    }

    /// Runs a statement, and returns the text in its last row.
    async fn fetch(&mut self, text: Arc<str>, arguments: &[Value]) -> Result<String, sqlx::Error> {
        macro_rules! last {
            ($query:expr, $connection:expr) => {
                $query.fetch_all($connection).await?.last().map_or(Ok(String::new()), |row| row.try_get(0))
            };
        }
        let is_query = text.starts_with("SELECT ");
        let text = AssertSqlSafe(text);
        match self {
            Self::Sqlite(connection) => {
                let query = arguments.iter().fold(sqlx::query(text), |query, argument| match argument {
                    Value::Int(value) => query.bind(value),
                    Value::Text(value) => query.bind(value),
                    Value::Jsonb(value) => query.bind(value),
                    Value::Ints(_) | Value::Texts(_) => query,
                });
                // Ours give one row. To wait for the end of it as well, this thread would be woken twice more.
                if is_query {
                    return query.fetch_one(connection).await?.try_get(0);
                }
                last!(query, connection)
            }
            // Only the simple protocol takes several statements in one round trip.
            Self::Postgres(session) if text.0.contains(';') => last!(sqlx::raw_sql(text), &mut session.connection),
            Self::Postgres(session) => {
                let query = arguments.iter().fold(sqlx::query(text), |query, argument| match argument {
                    Value::Int(value) => query.bind(value),
                    Value::Text(value) => query.bind(value),
                    Value::Ints(values) => query.bind(values),
                    Value::Texts(values) => query.bind(values),
                    Value::Jsonb(_) => query,
                });
                last!(query, &mut session.connection)
            }
        }
    }
}

pub struct Connection {
    raw: Option<Raw>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    pub(super) fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    /// Connects now, unless the connection is known to be good.
    pub(super) async fn make_usable(&mut self) -> Result<(), Error> {
        let pooled = self.raw.take();
        let usable = async {
            if let Some(mut raw) = pooled
                && raw.is_usable().await
            {
                return Ok(raw);
            }
            self.pool.connect().await
        };
        self.raw = Some(timeout(PATIENCE, usable).await.inspect_err(|_| self.pool.distrust_connections())??);
        Ok(())
    }

    /// Runs a statement that does no harm if it is run twice.
    pub(super) async fn run(&mut self, text: impl Into<Arc<str>>, arguments: &[Value]) -> Result<Rows, Error> {
        self.attempt(text.into(), arguments, true).await
    }

    /// Runs a statement on the present connection, and never again.
    pub(super) async fn run_once(&mut self, text: impl Into<Arc<str>>, arguments: &[Value]) -> Result<Rows, Error> {
        self.attempt(text.into(), arguments, false).await
    }

    async fn attempt(&mut self, text: Arc<str>, arguments: &[Value], may_reconnect: bool) -> Result<Rows, Error> {
        let pooled = self.raw.take();
        let pool = &self.pool;
        let work = async {
            if !may_reconnect {
                let mut raw = pooled.ok_or(sqlx::Error::PoolClosed)?;
                let result = raw.run(text, arguments).await?;
                return Ok::<_, Error>((raw, result));
            }
            // It may have died while idle. Nothing has been changed yet, so a new one may try again.
            if let Some(mut raw) = pooled
                && raw.is_usable().await
                && let Ok(result) = raw.run(text.clone(), arguments).await
            {
                return Ok((raw, result));
            }
            let mut raw = pool.connect().await?;
            let result = raw.run(text, arguments).await?;
            Ok((raw, result))
        };
        let outcome = timeout(PATIENCE, work).await;
        if outcome.is_err() {
            pool.distrust_connections();
        }
        let (raw, result) = outcome??;
        self.raw = Some(raw);
        Ok(Rows(result))
    }

    pub(super) async fn select(&mut self, columns: &[&str], source: &str, arguments: &[Value]) -> Result<Rows, Error> {
        self.run(format!("SELECT {}", gather(columns, source)), arguments).await
    }

    /// Runs a statement that refers to a table of ours.
    pub(super) async fn run_with(&mut self, template: &str, table: Table) -> Result<Rows, Error> {
        let mut statement = Statement::new(self.dialect());
        let text = statement.expand(template, table);
        self.run(text, &statement.arguments).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.raw.take());
    }
}
