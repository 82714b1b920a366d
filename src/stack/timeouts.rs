//! How long to wait for each resource.

use std::time::Duration;

use anyhow::bail;
use serde::{Deserialize, Serialize};

use crate::sdk::files;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const WRITE_TIMEOUT: Duration = Duration::from_secs(3600);

/// How long to wait for one resource. By default: an hour for each write, and a minute for a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// How long to wait for each resource to be created [default: the file's, or 1h]
    #[serde(with = "files::duration")]
    #[arg(long = "create-timeout", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub create: Option<Duration>,
    /// How long to wait for each to be updated [default: the file's, or 1h]
    #[serde(with = "files::duration")]
    #[arg(long = "update-timeout", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub update: Option<Duration>,
    /// How long to wait for each to be read [default: the file's, or 1m]
    #[serde(with = "files::duration")]
    #[arg(long = "read-timeout", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub read: Option<Duration>,
    /// How long to wait for each to be deleted [default: the file's, or 1h]
    #[serde(with = "files::duration")]
    #[arg(long = "delete-timeout", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub delete: Option<Duration>,
}

impl Timeouts {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            create: self.create.or(other.create),
            update: self.update.or(other.update),
            read: self.read.or(other.read),
            delete: self.delete.or(other.delete),
        }
    }

    pub(super) async fn reading<T, E: Into<anyhow::Error>>(
        self,
        read: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        limited(self.read.or(Some(READ_TIMEOUT)), read).await
    }
}

pub(super) async fn limited<T, E: Into<anyhow::Error>>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    let limit = limit.unwrap_or(WRITE_TIMEOUT);
    let Ok(outcome) = tokio::time::timeout(limit, work).await else {
        bail!("it timed out after {}, and may still be running", humantime::format_duration(limit));
    };
    outcome.map_err(Into::into)
}
