//! JSON Schemas of resource types: compiling them, and validating with them.

pub mod fields;
mod subschemas;
mod validator;

pub use subschemas::each_subschema;
pub use validator::Schema;
