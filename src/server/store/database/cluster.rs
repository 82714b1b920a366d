//! Finding PostgreSQL's primary among the hosts of a URL, and keeping every pool on it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection, Row};
use tokio::time::{sleep, timeout};

use super::session;
use super::url::PostgresUrl;
use crate::server::store::Error;

/// Less than a request's patience, so that a silent host is noticed and passed over.
const HOST_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A primary can be made read-only without losing its connections, so those in use ask again.
const RECHECK_AFTER: Duration = Duration::from_secs(1);
const ROLE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";
const READ_ONLY_TRANSACTION: &str = "25006";

pub struct Cluster {
    url: PostgresUrl,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The host that last answered as the primary.
    primary: usize,
    /// The host to try first: the primary, until it fails.
    first_choice: usize,
    /// Sessions of earlier generations are not used again.
    generation: u64,
}

/// Why a host cannot be used.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it is in recovery (a standby), and ucp uses only a primary")]
    Standby,
    #[error("it is read-only")]
    ReadOnly,
    #[error("it did not answer in time")]
    Silent,
    #[error(transparent)]
    Failed(#[from] sqlx::Error),
}

impl Refusal {
    fn is_tls(&self) -> bool {
        match self {
            Self::Failed(sqlx::Error::Tls(_)) => true,
            // This is how rustls reports a bad certificate.
            Self::Failed(sqlx::Error::Io(error)) => error.kind() == ErrorKind::InvalidData,
            _ => false,
        }
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Standby | Self::ReadOnly | Self::Silent => true,
            Self::Failed(sqlx::Error::Io(_)) => !self.is_tls(),
            Self::Failed(sqlx::Error::Database(error)) => match error.code().as_deref() {
                // It is starting, stopping, or out of connections.
                Some("57P01" | "57P02" | "57P03" | "53300" | "08001" | "08006") => true,
                // PgBouncer has one code for everything.
                Some("08P01") => ["cannot connect", "try again later", "no more connections"]
                    .iter()
                    .any(|words| error.message().contains(words)),
                _ => false,
            },
            Self::Failed(_) => false,
        }
    }

    fn describe(&self, host: &PgConnectOptions) -> String {
        let name = host.get_socket().map_or(host.get_host().into(), |folder| folder.to_string_lossy());
        let was_verifying = self.is_tls() && matches!(host.get_ssl_mode(), PgSslMode::VerifyFull);
        let hint = if was_verifying {
            " (its certificate must be valid: name the authority in sslrootcert, or choose another sslmode)"
        } else {
            ""
        };
        format!("{name}:{}: {self}{hint}", host.get_port())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("connecting to PostgreSQL at {}", .reasons.join("; at "))]
pub struct NoPrimary {
    reasons: Vec<String>,
    may_pass: bool,
}

impl Cluster {
    pub(super) fn new(url: PostgresUrl) -> Self {
        Self { url, state: Mutex::default() }
    }

    /// A connection without the sessions' time limits. It tries again for as long as waiting may help.
    pub(super) async fn wait_for_primary(&self, wait: Duration) -> Result<PgConnection, NoPrimary> {
        let deadline = Instant::now() + wait;
        loop {
            match self.connect(self.url.connect_timeout.unwrap_or(HOST_TIMEOUT)).await {
                Ok((connection, _)) => return Ok(connection),
                Err(error) if error.may_pass && Instant::now() < deadline => {
                    tracing::warn!(%error, "waiting for the database");
                }
                Err(error) => return Err(error),
            }
            self.state.lock().first_choice = 0;
            sleep(RETRY_AFTER).await;
        }
    }

    pub async fn session(self: &Arc<Self>) -> Result<Session, Error> {
        let limit = self.url.connect_timeout.unwrap_or(HOST_TIMEOUT).min(HOST_TIMEOUT);
        let (mut connection, generation) = self.connect(limit).await.map_err(Error::new)?;
        session::configure(&mut connection).await?;
        Ok(Session { connection, cluster: self.clone(), generation, checked: Instant::now() })
    }

    pub fn retire_sessions(&self) {
        self.state.lock().generation += 1;
    }

    /// A connection to the primary, and its generation.
    async fn connect(&self, limit: Duration) -> Result<(PgConnection, u64), NoPrimary> {
        let hosts = &self.url.hosts;
        let first = self.state.lock().first_choice;
        let mut failure = NoPrimary { reasons: Vec::new(), may_pass: true };
        for (index, host) in hosts.iter().enumerate().cycle().skip(first).take(hosts.len()) {
            match timeout(limit, self.connect_to(host)).await.unwrap_or(Err(Refusal::Silent)) {
                Ok(connection) => return Ok((connection, self.found_primary(index))),
                Err(refusal) => {
                    // The caller's patience may end before the next host answers.
                    self.state.lock().first_choice = (index + 1) % hosts.len();
                    failure.may_pass &= refusal.may_pass();
                    failure.reasons.push(refusal.describe(host));
                }
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, host: &PgConnectOptions) -> Result<PgConnection, Refusal> {
        let mut connection = host.connect().await?;
        self.check_role(&mut connection).await?;
        Ok(connection)
    }

    async fn check_role(&self, connection: &mut PgConnection) -> Result<(), Refusal> {
        let row = sqlx::raw_sql(ROLE).fetch_one(connection).await?;
        let is_in_recovery: bool = row.try_get(0)?;
        let is_read_only: bool = row.try_get(1)?;
        if is_in_recovery {
            return Err(Refusal::Standby);
        }
        if is_read_only && self.url.must_be_writable {
            return Err(Refusal::ReadOnly);
        }
        Ok(())
    }

    /// Returns the generation of connections to that host.
    fn found_primary(&self, index: usize) -> u64 {
        let mut state = self.state.lock();
        if state.primary != index {
            state.primary = index;
            state.generation += 1;
        }
        state.first_choice = index;
        state.generation
    }
}

/// A pooled connection.
pub struct Session {
    pub connection: PgConnection,
    cluster: Arc<Cluster>,
    generation: u64,
    checked: Instant,
}

impl Session {
    fn is_retired(&self) -> bool {
        self.generation != self.cluster.state.lock().generation
    }

    /// Retires this session and those like it. A late failure leaves their successors alone.
    fn retire_generation(&self) {
        if !self.is_retired() {
            self.cluster.retire_sessions();
        }
    }

    pub async fn is_on_primary(&mut self) -> bool {
        if !self.is_retired() && self.checked.elapsed() > RECHECK_AFTER {
            match self.cluster.check_role(&mut self.connection).await {
                Ok(()) => self.checked = Instant::now(),
                Err(_) => self.retire_generation(),
            }
        }
        !self.is_retired()
    }

    pub fn failed(&self, error: &sqlx::Error) {
        let is_gone_or_demoted = match error {
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| code == READ_ONLY_TRANSACTION || code.starts_with("57P"))
            }
            _ => true,
        };
        if is_gone_or_demoted {
            self.retire_generation();
        }
    }
}
