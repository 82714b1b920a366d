//! Telling a state lock that one of our commands left behind from one that somebody else holds.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use crate::arm::ErrorDetail;
use crate::sdk::files;

/// A command takes its lock within this time of its start.
const TIME_TO_LOCK: SignedDuration = SignedDuration::from_secs(30);

/// A lock that kept a command from running.
pub struct Lock {
    pub id: String,
    created: Option<Timestamp>,
}

impl Lock {
    /// Terraform tells of a lock only in the text of its error.
    pub fn behind(error: &ErrorDetail) -> Option<Self> {
        let (_, text) = error.message.split_once("Error acquiring the state lock")?;
        let field = |name| text.lines().find_map(|line| line.trim().strip_prefix(name)).map(str::trim);
        let created = field("Created:").and_then(|time| time.replace(" +0000 UTC", "Z").parse().ok());
        Some(Self { id: field("ID:")?.to_owned(), created })
    }

    pub fn explain(&self, error: ErrorDetail) -> ErrorDetail {
        let id = &self.id;
        let message =
            format!("The state is locked. If its holder is gone, invoke the action unlock with the lockId {id}.");
        ErrorDetail { details: vec![error], ..ErrorDetail::new("StateLocked", message) }
    }
}

/// When the commands began that may not have released their lock. It is a file, so that it outlives a crash.
pub struct Unreleased {
    file: PathBuf,
    starts: Vec<Timestamp>,
    /// When the command under way began. A lock that is newer is not from an earlier one.
    now: Timestamp,
}

impl Unreleased {
    /// Notes that a command begins.
    pub fn begin(file: PathBuf) -> anyhow::Result<Self> {
        let content = std::fs::read(&file).unwrap_or_default();
        let starts: Vec<Timestamp> = serde_json::from_slice(&content).unwrap_or_default();
        let now = Timestamp::now();
        files::write_private(&file, serde_json::to_vec(&[&starts[..], &[now]].concat())?)?;
        Ok(Self { file, starts, now })
    }

    pub fn includes(&self, lock: &Lock) -> bool {
        let Some(created) = lock.created else { return false };
        let took_it = |start: &Timestamp| *start <= created && created.duration_since(*start) < TIME_TO_LOCK;
        created < self.now && self.starts.iter().any(took_it)
    }

    pub fn end(self, failure: Option<&ErrorDetail>) -> anyhow::Result<()> {
        let Some(failure) = failure else { return Ok(std::fs::remove_file(&self.file)?) };
        let mut errors = failure.details.iter().chain([failure]);
        let could_not_release = errors.any(|error| error.message.contains("Error releasing the state lock"));
        if could_not_release || failure.code == super::process::INTERRUPTED {
            return Ok(());
        }
        files::write_private(&self.file, serde_json::to_vec(&self.starts)?)
    }
}
