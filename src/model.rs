//! The rules, as pure functions over plain data. The store loads that data and commits what they change.

pub mod access;
pub mod catalog;
pub mod protection;
pub mod record;
pub mod routing;
pub mod schema;
pub mod shape;
pub mod spec;
pub mod summary;
pub mod term;
pub mod tracking;
