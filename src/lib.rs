//! `ucp` is a control-plane reverse proxy for ARM-RPC providers.

mod arm;
mod model;
mod store;
