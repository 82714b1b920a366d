//! JSON Schemas of resource types: compiling them, and validating with them.

#[cfg(feature = "schema")]
pub mod fields;
mod subschemas;
#[cfg(feature = "schema")]
mod validator;

pub use subschemas::each_subschema;
#[cfg(feature = "schema")]
pub use validator::Schema;
