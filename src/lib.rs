//! `ucp` is a control-plane reverse proxy for ARM-RPC providers, with an inventory that stays right
//! through races and crashes.
//!
//! - [`Client`] calls a server; [`Server`] is one.
//! - [`kit`] is for writing providers, and [`operator`] for reacting to changes.
//! - [`stack`] deploys many resources as one.
//!
//! The features `server`, `stack`, `terraform` and `login` each add that part, and `cli`, the default, adds them all and the
//! command. The client, the kit and the operator library need none.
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
#[cfg(feature = "server")]
mod server;

#[cfg(feature = "login")]
pub mod login;
#[cfg(feature = "stack")]
pub mod stack;
#[cfg(feature = "terraform")]
mod terraform;

// These three also hold what the features share, so only the whole build can tell what is unused.
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
mod sdk;

#[cfg_attr(not(feature = "cli"), allow(dead_code))]
mod schema;

#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
mod arm;

#[doc(hidden)]
pub use arm::text::text_of;
pub use arm::{
    Activity, ApiError, Change, Count, ErrorDetail, Event, Item, OpenOperation, OperationStatus, ResourceId, Tags,
};
#[cfg(feature = "schema")]
pub use schema::explain::Explanation;
// The command reads `--set` as stacks do.
#[cfg(feature = "stack")]
#[doc(hidden)]
pub use schema::{assignment, shape};
pub use sdk::check::{CheckOptions, Finding};
pub use sdk::client::{ActivityFilter, Changes, Client, Error, Operation, Pages, SyncOptions, Versioned, WriteOptions};
pub use sdk::client::{HeldRole, Identity, TokenSource};
pub use sdk::crypto::new_token;
pub use sdk::local::LocalCertificate;
pub use sdk::manifest::{Manifest, TypeManifest, VersionManifest};
pub use sdk::references::{Graph, Neighbours, Reference};
pub use sdk::registration::{ApiVersion, FORGET_ACTION, RECORD_VERSION, ResourceType, ServedBy};
pub use sdk::registration_plan::{Misfit, RegistrationChange, RegistrationPlan};
pub use sdk::resource::{Properties, Resource};
pub use sdk::selector::Selector;
pub use sdk::summary::{
    DeletionPreview, Health, InstanceHealth, InstanceStatus, LocationSummary, ProviderSummary, TypeSummary,
};
pub use sdk::usage::{Requests, VersionUsage};
pub use sdk::violation::Violation;
pub use sdk::{files, kit, operator};
#[cfg(feature = "server")]
pub use server::{Server, Settings, copy_database};
#[cfg(feature = "terraform")]
pub use terraform::TerraformProvider;
