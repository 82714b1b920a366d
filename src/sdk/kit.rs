//! The provider kit: implement [`Provider`], and [`Service`] speaks ARM-RPC for it.
//!
//! A write is asynchronous when the resource that it returns is in a state that is not terminal. The
//! operation's status is then read from the resource itself, so it is exactly as durable as that is.

mod operations;
mod provider;
mod request;
pub(crate) mod routing;
mod service;

pub use provider::{Acted, Deleted, Provider, Written, no_such_action};
pub use request::Request;
pub use service::Service;
