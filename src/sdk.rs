//! What programs outside the server use: the client, the provider kit and the operator library.

pub mod body_budget;
pub mod check;
pub mod client;
mod crd;
pub mod crypto;
pub mod files;
pub mod kit;
pub(crate) mod local;
pub mod manifest;
mod manifest_file;
mod manifest_folder;
pub mod oidc;
pub mod operator;
pub(crate) mod per_key;
pub mod redaction;
pub mod references;
mod registering;
pub mod registration;
pub mod registration_plan;
pub mod resource;
pub mod selector;
pub mod spellings;
pub mod stack_record;
pub mod stateful;
pub mod summary;
pub mod usage;
pub mod violation;
