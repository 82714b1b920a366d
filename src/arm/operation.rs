//! Operations as clients and admins see them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ErrorDetail, ResourceId};

/// The field of `properties` that holds the provisioning state.
pub const STATE: &str = "provisioningState";

/// Whether a provisioning state or an operation's status says that the work is over.
pub fn is_terminal(state: &str) -> bool {
    ["Succeeded", "Failed", "Canceled"].iter().any(|terminal| terminal.eq_ignore_ascii_case(state))
}

/// Whether the action of this name changes nothing.
pub fn is_reading_action(name: &str) -> bool {
    name.to_lowercase().starts_with("list")
}

/// What an operation does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Put,
    Patch,
    Delete,
    Action,
    /// No write: a sweep, a hint, a parent's removal or an admin wants the row checked.
    Refresh,
}

/// The body behind an `Azure-AsyncOperation` URL.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationStatus {
    /// The last segment of the URL.
    pub name: String,
    /// `Succeeded`, `Failed` or `Canceled` once it has ended.
    pub status: String,
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Timestamp>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Timestamp>,
    /// From 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent_complete: Option<f64>,
    /// What it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<serde_json::Value>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorDetail>,
}

/// An entry of a plane's `operations`: work that is open, or failed recently.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenOperation {
    /// Unique in one installation.
    pub name: String,
    /// The resource, group or provider that it works on.
    pub resource_id: ResourceId,
    /// `Put`, `Patch`, `Delete`, `Action`, `Refresh`, `GroupDeletion` or `Sweep`.
    pub kind: String,
    /// `Forwarding`, `Running`, `Confirming`, `Unknown` or `Failed`.
    pub status: String,
    /// Who asked.
    pub principal: String,
    /// When it began.
    pub start_time: Timestamp,
    /// How long ago that was.
    pub age_seconds: i64,
    /// How often the provider was asked in this status.
    pub attempts: u32,
    /// When it will be asked again.
    pub next_attempt_time: Option<Timestamp>,
    /// The provider's last error.
    pub last_error: Option<ErrorDetail>,
    /// Whether it only checks on a write that is listed too, or a later change has overtaken it.
    #[serde(default)]
    pub is_outdated: bool,
}
