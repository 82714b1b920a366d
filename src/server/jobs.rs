//! All that runs in the background. Each job rereads what is stored, and is safe to run again.

pub mod housekeeping;
pub mod queue;
pub mod reports;
pub mod sweep;
pub mod webhooks;
