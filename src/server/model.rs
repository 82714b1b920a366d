//! The rules, as pure functions over plain data. The store loads that data and commits what they change.

pub mod access;
pub mod activity;
pub mod built_in_roles;
pub mod catalog;
pub mod ceiling;
pub mod counting;
pub mod documents;
pub mod forwarding;
pub mod names;
pub mod policies;
pub mod properties;
pub mod protection;
pub mod quotas;
pub mod record;
pub mod references;
pub mod removal;
pub mod room;
pub mod routing;
mod rules;
pub mod search_index;
pub mod staples;
pub mod stranding;
pub mod topics;
pub mod tracking;
pub mod wildcard;
