//! Listeners, TLS, and the way of a request from its connection to its handler.

pub mod auth;
mod dispatch;
pub mod listener;
mod openapi;
pub mod peer;
mod pipeline;
pub mod rate;
mod routes;
pub mod tls;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::Semaphore;

use crate::sdk::body_budget::BodyBudget;
use crate::server::proxy::Proxy;
use crate::server::settings::Settings;

/// What the listeners share.
pub struct App {
    pub proxy: Arc<Proxy>,
    pub settings: Settings,
    pub auth: auth::Authenticator,
    pub in_flight: Semaphore,
    pub body_budget: BodyBudget,
    pub rate_limit: Option<rate::RateLimit>,
    pub is_draining: AtomicBool,
}
