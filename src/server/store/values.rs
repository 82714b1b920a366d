//! What is stored by name beside the inventory: jobs, which fall due, and values that only expire.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::error::Error;
use crate::arm::time::Millis;

/// The state of one kind of job. Jobs share their table with the monitors of open operations.
pub trait JobState: Serialize + DeserializeOwned + Send + 'static {
    /// Names the kind. Monitors' lanes begin with a slash; these must not.
    const LANE: &'static str;

    fn key(name: &str) -> String {
        [Self::LANE, ":", name].concat()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job<T> {
    /// When it is to run, or when the lease of its holder ends.
    pub due: Millis,
    /// The number of the claim that holds it; 0 if none does.
    pub holder: i64,
    pub data: T,
}

impl<T> Job<T> {
    pub fn new(due: Millis, data: T) -> Self {
        Self { due, holder: 0, data }
    }
}

/// A value that nothing runs, and that is dropped after its time.
pub trait Expiring: Serialize + DeserializeOwned + Send + 'static {
    const KIND: &'static str;

    fn key(name: &str) -> String {
        [Self::KIND, ":", name].concat()
    }
}

impl Connection {
    pub async fn job<T: JobState>(&mut self, name: &str) -> Result<Option<Job<T>>, Error> {
        let rows = self.select(&["state"], "FROM work WHERE key = $1", &[T::key(name).into()]).await?;
        rows.iter().next().map(|mut fields| fields.json()).transpose()
    }
}

impl super::Store {
    /// A value, unless its time is up.
    pub async fn value<T: Expiring>(&self, name: &str) -> Result<Option<T>, Error> {
        let source = "FROM expiring WHERE key = $1 AND due + 0 > $2";
        let rows =
            self.reader().await?.select(&["state"], source, &[T::key(name).into(), self.clock.now().into()]).await?;
        rows.iter().next().map(|mut fields| fields.json()).transpose()
    }
}
