//! All that runs in the background. Each job rereads what is stored, and is safe to run again.

mod brake;
pub mod deletion;
pub mod housekeeping;
pub mod queue;
pub mod removal;
pub mod reports;
mod retention;
pub mod sessions;
pub mod sweep;
pub mod webhooks;

use self::queue::Lane;
use crate::server::proxy::links::Link;

/// Every kind of job that the queue runs.
pub fn lanes() -> Vec<Lane> {
    vec![
        Lane::of::<deletion::Deletion>(),
        Lane::of::<sweep::Sweep>(),
        Lane::of::<webhooks::Delivery>(),
        Lane::expiring::<Link>(),
        Lane::expiring::<reports::Report>(),
        Lane::expiring::<sessions::Session>(),
    ]
}
