//! What `ucp` serves itself: records, the inventory and its feed, and the long operations on them.

pub mod feed;
pub mod groups;
pub mod housekeeping;
mod icon;
pub mod inventory;
mod listing;
mod occupants;
pub mod operations;
pub mod providers;
pub mod records;
pub mod repair;
mod reports;
pub mod sessions;
pub mod sweep;
pub mod tokens;
mod validation;
mod webhooks;

pub use validation::{is_address, is_reserved_namespace};

use crate::proxy::links::Link;
use crate::proxy::queue::Lane;

/// Every kind of job that the queue runs.
pub fn lanes() -> Vec<Lane> {
    let expiring =
        [Lane::expiring::<Link>(), Lane::expiring::<reports::Report>(), Lane::expiring::<sessions::Session>()];
    [Lane::of::<groups::Deletion>(), Lane::of::<sweep::Sweep>(), Lane::of::<webhooks::Delivery>()]
        .into_iter()
        .chain(expiring)
        .collect()
}
