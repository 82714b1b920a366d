//! JSON Schemas of resource types: compiling them, and validating with them.

#[cfg(feature = "stack")]
#[doc(hidden)]
pub mod assignment;
#[cfg(feature = "schema")]
pub mod budget;
#[cfg(feature = "schema")]
pub mod cel;
#[cfg(feature = "schema")]
mod chains;
#[cfg(feature = "server")]
pub mod components;
#[cfg(feature = "schema")]
pub mod costs;
#[cfg(feature = "schema")]
pub mod explain;
#[cfg(feature = "schema")]
pub mod exposure;
#[cfg(feature = "schema")]
mod extensions;
#[cfg(feature = "schema")]
pub mod faults;
#[cfg(feature = "schema")]
pub mod fields;
#[cfg(feature = "schema")]
mod formats;
pub mod marks;
#[cfg(feature = "schema")]
mod metered;
#[cfg(feature = "schema")]
pub mod ratchet;
#[cfg(feature = "schema")]
mod rules;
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

pub const VALIDATIONS: &str = "x-kubernetes-validations";
/// Holds the `apiVersion`, the `kind` and the rules at the root of the CustomResourceDefinition that a schema is from.
pub const OBJECT: &str = "x-ucp-object";
/// Says that `status` is a field like any other, since a CustomResourceDefinition has one in its `spec`.
pub const WRITABLE_STATUS: &str = "x-ucp-writable-status";
