//! Deleting a group with all that it holds: what is stored, and its end. `emptying` does the work.

mod absences;
pub mod coverage;
mod emptying;
mod order;
mod sending;
mod survey;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::coverage::Coverage;
use super::removal;
use super::reports::Report;
use crate::arm::ErrorDetail;
use crate::arm::time::Millis;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Group;
use crate::server::model::protection::Confirmed;
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::store::{Batch, JobState};

/// A running deletion. Named by the group's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deletion {
    pub report: Report,
    pub caller: Arc<Caller>,
    pub origin: Arc<Origin>,
    pub confirmed: Confirmed,
    pub deadline: Millis,
    /// All that it may remove, if it follows a preview.
    #[serde(default)]
    pub coverage: Option<Coverage>,
    /// The keys of the providers that have had rows in the group, which are asked to list it even once those are gone.
    #[serde(default)]
    pub providers: BTreeSet<String>,
}

impl JobState for Deletion {
    const LANE: &'static str = "deletion";
}

/// Ends a deletion, unless it has ended already: the group goes or, after an error, is usable again.
pub fn end(
    mut report: Report,
    error: Option<ErrorDetail>,
    origin: &Arc<Origin>,
    batch: &mut Batch,
    catalog: &Catalog,
) -> bool {
    let Some(group) = catalog.record(Kind::Group, report.subject.key()) else { return false };
    let running = group.properties::<Group>().and_then(|group| group.deletion.as_ref());
    if running != Some(&report.status.name) {
        return false;
    }
    if error.is_some() {
        batch.put_record(catalog, origin, group.with_deletion(None));
    } else {
        removal::remove(batch, catalog, origin, Kind::Group, &group.id);
    }
    batch.remove_job::<Deletion>(group.id.key());
    report.end(error, batch);
    true
}
