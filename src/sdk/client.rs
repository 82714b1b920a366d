//! The typed client.

mod admin;
mod changes;
mod connection;
mod identity;
mod operation;
mod outcome;
mod pages;
mod questions;
mod references;
mod resources;
mod token;

pub use admin::SyncOptions;
pub use changes::Changes;
pub use connection::Client;
pub(crate) use connection::{USER_AGENT, http_client, is_loopback};
pub use identity::{HeldRole, Identity};
pub use operation::Operation;
pub use outcome::Error;
#[cfg(feature = "stack")]
pub(crate) use outcome::successful;
pub use pages::Pages;
pub use questions::ActivityFilter;
pub use resources::{Versioned, WriteOptions};
pub use token::TokenSource;
