//! JSON Schemas of resource types: compiling them, and validating with them.

#[cfg(feature = "stack")]
#[doc(hidden)]
pub mod assignment;
#[cfg(feature = "schema")]
pub mod budget;
#[cfg(feature = "schema")]
#[allow(dead_code, unused_imports)]
pub mod cel;
#[cfg(feature = "schema")]
mod chains;
#[cfg(feature = "schema")]
pub mod costs;
#[cfg(feature = "schema")]
pub mod explain;
#[cfg(feature = "schema")]
pub mod faults;
#[cfg(feature = "schema")]
pub mod fields;
#[cfg(feature = "schema")]
mod metered;
#[cfg(feature = "schema")]
mod ratchet;
#[cfg(feature = "schema")]
pub mod sent;
#[cfg(feature = "stack")]
#[doc(hidden)]
pub mod shape;
mod subschemas;
#[cfg(feature = "schema")]
mod validator;

pub use subschemas::each_subschema;
#[cfg(feature = "schema")]
pub use validator::Schema;
