//! The ARM-RPC wire format. Nothing here does I/O.

mod activity;
pub(crate) mod deprecation;
pub(crate) mod digest;
pub(crate) mod envelope;
mod error;
pub(crate) mod filter;
pub(crate) mod header;
mod id;
mod item;
pub(crate) mod json;
pub(crate) mod message;
mod operation;
pub(crate) mod pointer;
pub(crate) mod precondition;
pub(crate) mod query;
pub mod references;
pub(crate) mod reply;
pub(crate) mod text;
pub(crate) mod time;
mod unambiguous;
pub(crate) mod wildcard;

pub use activity::{Activity, Count};
pub(crate) use error::chain;
pub use error::{ApiError, ErrorDetail};
pub use id::ResourceId;
pub(crate) use id::{LOCAL_PLANE, PATH_BASE, Path, is_within, lineage, spelled, split_at_id};
pub use item::{Change, Event, Item, Page, Tags};
pub(crate) use json::null_as_default;
pub use operation::{OpenOperation, OperationStatus, is_reading_action, is_terminal};
pub(crate) use operation::{STATE, Verb};

/// The settings of every property test: the same cases on each run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
