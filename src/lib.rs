//! `ucp` is a control-plane reverse proxy for ARM-RPC providers, with an inventory that stays right
//! through races and crashes.
//!
//! - [`Client`] calls a server; [`Server`] is one.
//! - [`kit`] is for writing providers, and [`operator`] for reacting to changes.
//! - [`stack`] deploys many resources as one.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let client = ucp::Client::from_environment()?;
//! for item in client.list(&client.group("dev")?, None).all().await? {
//!     println!("{} is {}", item.name, item.provisioning_state);
//! }
//! # Ok(()) }
//! ```

// Each module imports only from those listed after it.
mod server;

pub mod stack;
mod terraform;

mod sdk;

mod schema;

mod arm;

pub use arm::{ApiError, Change, ErrorDetail, Event, Item, OpenOperation, OperationStatus, ResourceId, Tags};
pub use sdk::check::Finding;
pub use sdk::client::{Changes, Client, Error, Operation, Pages, SyncOptions, WriteOptions};
pub use sdk::crypto::new_token;
pub use sdk::manifest::{Manifest, TypeManifest, VersionManifest};
pub use sdk::registration::{ApiVersion, ResourceType, ServedBy};
pub use sdk::resource::{Properties, Resource};
pub use sdk::selector::Selector;
pub use sdk::summary::{DeletionPreview, Health, LocationSummary, ProviderSummary, TypeSummary};
pub use sdk::{files, kit, operator};
pub use server::{Server, Settings, copy_database};
pub use terraform::TerraformProvider;
