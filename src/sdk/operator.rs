//! Operators: programs that react to changes of resources, of any provider.
//!
//! A [`Watcher`] keeps a [`Cache`] of one type. A [`Controller`] calls a function for each resource that
//! has changed. For types of the built-in provider, [`Api`] also reports status and handles finalizers.
//! With a [`Lease`], an operator runs as several processes, of which one works.

mod api;
mod controller;
mod lease;
mod watcher;

pub use api::{Action, Api, Lifecycle};
pub use controller::Controller;
pub use lease::Lease;
pub use watcher::{Cache, WatchEvent, Watcher};
