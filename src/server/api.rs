//! What `ucp` serves itself: records, the inventory and its feed, and the start and status of long operations.

pub mod activity;
pub mod azure;
pub mod feed;
pub mod groups;
mod icon;
pub mod identity;
pub mod inventory;
pub mod leases;
pub mod metrics;
mod occupants;
pub mod operations;
pub mod planes;
pub mod providers;
pub mod records;
pub mod references;
pub mod repair;
pub mod sessions;
pub mod staples;
pub mod sync;
pub mod tokens;
mod validation;
pub mod versions;
pub mod violations;
