//! The status of `ucp`'s own long operations: group deletions and sweeps.

use serde::{Deserialize, Serialize};

use crate::arm::time::{DAY, NEVER};
use crate::arm::{ErrorDetail, OperationStatus, ResourceId};
use crate::server::store::{Batch, Expiring};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReportKind {
    GroupDeletion,
    Sweep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub activity: ReportKind,
    /// The group or provider.
    pub subject: ResourceId,
    pub principal: String,
    /// Of the caller who may follow it whatever its roles.
    pub identity: String,
    pub status: OperationStatus,
}

impl Expiring for Report {
    const KIND: &'static str = "report";
}

impl Report {
    pub fn begin(
        activity: ReportKind,
        subject: &ResourceId,
        (principal, identity): (&str, &str),
        batch: &mut Batch,
    ) -> Self {
        let name = uuid::Uuid::new_v4().to_string();
        let start_time = Some(batch.at.time());
        let status = OperationStatus { name, status: "InProgress".into(), start_time, ..OperationStatus::default() };
        let report =
            Self { activity, subject: subject.clone(), principal: principal.into(), identity: identity.into(), status };
        report.save(batch);
        report
    }

    /// The name under which the report of an operation in the plane of `id` is stored.
    pub fn name(id: &ResourceId, operation: &str) -> String {
        format!("{}/{}", id.plane_key(), operation.to_lowercase())
    }

    pub fn save(&self, batch: &mut Batch) {
        let due = if self.status.end_time.is_some() { batch.at.now + DAY } else { NEVER };
        batch.put_value(&Self::name(&self.subject, &self.status.name), self, due);
    }

    pub fn end(&mut self, error: Option<ErrorDetail>, batch: &mut Batch) {
        self.status.status = match &error {
            None => "Succeeded",
            Some(error) if error.code == "OperationCanceled" => "Canceled",
            Some(_) => "Failed",
        }
        .into();
        self.status.error = error;
        self.status.end_time = Some(batch.at.time());
        self.save(batch);
        let Self { activity, subject, principal, .. } = self.clone();
        let outcome = self.status.status.clone();
        batch.on_commit(
            move || tracing::info!(target: "audit", principal, ?activity, path = &*subject.url_path(), outcome),
        );
    }
}
