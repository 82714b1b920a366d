//! Stacks: many resources deployed as one, with a plan first.
//!
//! The engine runs in the client, with the caller's rights. The server keeps only which resources
//! belong to a stack, and never a value.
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
mod definition;
mod deployment;
mod diff;
mod graph;
mod handle;
mod import;
mod leaving;
mod package;
mod plan;
mod planning;
mod record;
mod resolve;
mod staying;
mod template;
mod timeouts;

pub use apply::Report;
pub use definition::Definition;
pub use deployment::Deployment;
pub use diff::FieldChange;
pub use handle::Stack;
pub use package::{Package, Verification};
pub use plan::{Action, Plan, Risk, Step};
pub use timeouts::Timeouts;

pub use crate::sdk::stack_record::{Member, Stack as StackRecord, StackStatus};
