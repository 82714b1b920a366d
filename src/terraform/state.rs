//! Where a state is kept, and telling one that was lost from one that is empty.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::declarations::BackendBlock;
use crate::arm::ErrorDetail;
use crate::sdk::resource::Properties;

/// Where a state is kept.
pub struct Location {
    /// For a module whose own `backend` block is missing, or of another type.
    pub block: Option<BackendBlock>,
    pub settings: Properties,
}

impl Location {
    pub fn file(path: &Path) -> Self {
        Self {
            block: Some(BackendBlock::empty("local")),
            settings: Properties::from_iter([("path".into(), json!(path))]),
        }
    }
}

/// What `state pull` prints.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// The same for all versions of one state.
    lineage: String,
    serial: u64,
    resources: Vec<IgnoredAny>,
    pub outputs: Outputs,
}

/// What a state held when it was last seen.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Held {
    /// The account was written before this was recorded.
    #[default]
    Unknown,
    Nothing,
    Objects {
        lineage: String,
    },
}

impl Held {
    /// A state that a destroy emptied keeps its lineage. One that was lost has none, or a new one.
    pub fn check(&self, now: &Snapshot) -> Result<(), ErrorDetail> {
        let is_another = match self {
            Self::Unknown => now.outputs.is_empty() && now.serial <= 1,
            Self::Nothing => false,
            Self::Objects { lineage } => *lineage != now.lineage,
        };
        if is_another && now.resources.is_empty() {
            let message = "The resource's state is missing, so what it made would be left behind. Restore the state \
                           or the backend's settings. To go on without it, invoke the action forgetState.";
            return Err(ErrorDetail::new("StateLost", message));
        }
        Ok(())
    }

    pub fn note(&mut self, now: &Snapshot) {
        if !now.resources.is_empty() {
            *self = Self::Objects { lineage: now.lineage.clone() };
        } else if self.check(now).is_ok() {
            *self = Self::Nothing;
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Output {
    #[serde(default)]
    pub value: Value,
    #[serde(default)]
    pub sensitive: bool,
}

pub type Outputs = BTreeMap<String, Output>;
