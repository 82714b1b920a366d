//! Work other than monitors: group deletions, sweeps, deliveries and the like share the monitors' table.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::arm::time::Millis;

/// The state of one kind of job.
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
