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

mod api;
mod apps;

mod proxy;
mod sdk;

mod store;

mod model;

mod buffers;
mod crypto;
pub mod files;
mod telemetry;

mod arm;

pub use apps::stack;
pub use apps::terraform::TerraformProvider;
pub use arm::{ApiError, Change, ErrorDetail, Event, Item, OpenOperation, OperationStatus, ResourceId, Tags};
pub use crypto::new_token;
pub use model::spec::{ApiVersion, ResourceType, ServedBy};
pub use model::summary::{DeletionPreview, Health, LocationSummary, ProviderSummary, TypeSummary};
pub use sdk::check::Finding;
pub use sdk::client::{Changes, Client, Error, Operation, Pages, SyncOptions, WriteOptions};
pub use sdk::manifest::{Manifest, TypeManifest, VersionManifest};
pub use sdk::resource::{Properties, Resource};
pub use sdk::selector::Selector;
pub use sdk::{kit, operator};
pub use server::{Server, Settings};
pub use store::copy as copy_database;
