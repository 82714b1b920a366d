//! `ucp` is a control-plane reverse proxy for ARM-RPC providers.

mod arm;
mod buffers;
mod crypto;
mod model;
mod proxy;
mod store;
mod telemetry;
