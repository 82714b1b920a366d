//! Listeners, TLS, and the way of a request from its connection to its handler.

mod aggregation;
pub mod auth;
mod body_rights;
mod dispatch;
mod forwarding;
mod layers;
pub mod listener;
mod openapi;
pub mod own_certificate;
pub mod peer;
pub mod pipeline;
mod request;
mod reserved_name;
mod routes;
pub mod seats;
mod socket;
pub mod tls;
