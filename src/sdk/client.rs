//! The typed client.

mod admin;
mod changes;
mod connection;
mod identity;
mod operation;
mod questions;
mod references;
mod resources;

pub use admin::SyncOptions;
pub use changes::Changes;
#[cfg(feature = "stack")]
pub(crate) use connection::successful;
pub use connection::{Client, Error, Pages};
pub(crate) use connection::{USER_AGENT, http_client, is_loopback};
pub use identity::{HeldRole, Identity, TokenSource};
pub use operation::Operation;
pub use questions::ActivityFilter;
pub use resources::{Versioned, WriteOptions};
