//! What `ucp` serves itself: records, the inventory and its feed, and the long operations on them.

pub mod feed;
pub mod groups;
mod icon;
pub mod inventory;
pub mod occupants;
pub mod operations;
pub mod providers;
pub mod records;
pub mod repair;
pub mod sessions;
pub mod tokens;
pub mod validation;

pub use validation::{is_address, is_reserved_namespace};

use crate::server::jobs::queue::Lane;
use crate::server::jobs::{reports, sweep, webhooks};
use crate::server::proxy::links::Link;

/// Every kind of job that the queue runs.
pub fn lanes() -> Vec<Lane> {
    let expiring =
        [Lane::expiring::<Link>(), Lane::expiring::<reports::Report>(), Lane::expiring::<sessions::Session>()];
    [Lane::of::<groups::Deletion>(), Lane::of::<sweep::Sweep>(), Lane::of::<webhooks::Delivery>()]
        .into_iter()
        .chain(expiring)
        .collect()
}
