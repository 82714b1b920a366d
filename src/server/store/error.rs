//! Why the store could not do something.

use std::sync::Arc;

use crate::arm::ApiError;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A change may or may not have been committed.
    Unanswered,
    /// The database refused the statement, so nothing was committed.
    Refused,
    /// What was to be vacant is not, so nothing was committed.
    Occupied,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: Arc<str>,
}

impl Error {
    pub(super) fn new(cause: impl std::fmt::Display) -> Self {
        Self { kind: Kind::Unanswered, message: cause.to_string().into() }
    }

    pub(super) fn occupied() -> Self {
        Self { kind: Kind::Occupied, ..Self::new("a write has come in since the scope was found empty") }
    }

    pub(super) fn is_refusal(&self) -> bool {
        self.kind == Kind::Refused
    }

    /// Whether a change failed only because its [`Vacancy`](super::Vacancy) must be looked for again.
    pub fn is_occupied(&self) -> bool {
        self.kind == Kind::Occupied
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // Bad data, a broken constraint or a limit, in PostgreSQL's classes and SQLite's codes.
        let blames_data = error.as_database_error().and_then(|error| error.code()).is_some_and(|code| {
            let is_postgres = code.len() == 5;
            let of_sqlite = code.parse::<u32>().is_ok_and(|code| matches!(code & 0xff, 1 | 18 | 19 | 20));
            if is_postgres { matches!(code.get(..2), Some("21" | "22" | "23" | "54" | "P0")) } else { of_sqlite }
        });
        Self { kind: if blames_data { Kind::Refused } else { Kind::Unanswered }, ..Self::new(error) }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The library's own message could quote what is stored.
        Self::new(format_args!("a stored row is unreadable at byte {}", error.column()))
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
        let message = "The database is not available. Retry shortly; the server's log has the cause.";
        Self::unavailable("DatabaseUnavailable", message)
    }
}

/// What was read, or nothing if it was unreadable. So one bad row hides no other.
pub(super) fn readable<T>(key: &str, read: Result<T, Error>) -> Option<T> {
    read.inspect_err(|error| tracing::error!(key, %error, "a row is left out")).ok()
}
