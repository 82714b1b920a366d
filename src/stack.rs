//! Stacks: many resources deployed as one, with a plan first.
//!
//! The engine runs in the client, with the caller's rights. The server keeps which resources
//! belong to a stack and what each apply deployed, but never a secret.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use ucp::stack::{Definition, Deployment, Stack};
//!
//! let client = ucp::Client::from_environment()?;
//! let stack = Stack::new(&client, "dev", "shop")?;
//! let plan = stack.plan(&Deployment::new(Definition::load("shop.yaml".as_ref())?, "shop.yaml")).await?;
//! let outputs = plan.apply(&[], |_| ()).await?;
//! # Ok(()) }
//! ```

mod apply;
mod comparing;
mod definition;
mod deployment;
mod diff;
mod exposure;
mod graph;
mod handle;
mod import;
mod inputs;
mod leaving;
mod likeness;
mod notes;
mod outputs;
mod package;
mod packing;
mod phases;
mod plan;
mod planning;
mod quotas;
mod record;
mod rehearsal;
mod request;
mod resolve;
mod revisions;
mod rules;
mod secrets;
mod spelling;
mod staying;
mod template;
mod timeouts;
mod values;
mod withholding;

pub use apply::Report;
pub use definition::Definition;
pub use deployment::{Deployment, Inheritance};
pub use diff::FieldChange;
pub use handle::Stack;
pub use inputs::Inputs;
pub use package::{Claim, Package, Signer, Verification};
pub use plan::{Action, Plan, Risk, Step};
pub use revisions::Snapshot;
#[doc(hidden)]
pub use spelling::load_as_typed;
pub use timeouts::Timeouts;

pub use crate::sdk::stack_record::{Member, Revision, Stack as StackRecord, StackStatus};
