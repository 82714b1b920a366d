//! What programs outside the server use: the client, the provider kit and the operator library.

pub mod check;
pub mod client;
mod crd;
pub mod kit;
pub(crate) mod local;
pub mod manifest;
pub mod operator;
pub mod resource;
pub mod selector;
