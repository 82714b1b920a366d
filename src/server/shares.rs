//! Fair shares: no principal, provider or crowd of strangers can take all of anything that the server has.

mod buffers;
mod ledger;
mod reads;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

pub use buffers::Buffers;
pub use ledger::{Ledger, Share};
pub use reads::Reads;

use super::settings::Settings;
use super::telemetry::Metrics;

pub const MAX_DELETIONS: usize = 64;

tokio::task_local! {
    /// The principal whose request is being answered.
    pub static SERVED: Party;
}

/// Whoever holds a share. It is a keyed hash of a name, so that it costs no allocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Party(u64);

impl Party {
    /// The server's own work.
    pub const SERVER: Self = Self(0);
    /// All callers that have not yet shown who they are.
    pub const STRANGERS: Self = Self(1);

    pub fn named(name: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(name))
    }

    pub fn served() -> Self {
        SERVED.try_with(|party| *party).unwrap_or(Self::SERVER)
    }
}

/// What one replica shares out.
pub struct Shares {
    pub requests: Arc<Ledger>,
    /// Requests that wait for their token to be checked.
    pub token_checks: Arc<Ledger>,
    /// Watches, and other replies that are still being sent.
    pub streams: Arc<Ledger>,
    /// By provider. There are fewer than one principal's requests, so hung providers leave it room for others.
    pub provider_calls: Arc<Ledger>,
    /// Groups that are being emptied, by the principal who asked.
    pub deletions: Arc<Ledger>,
    pub buffers: Buffers,
    pub reads: Reads,
}

impl Shares {
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> Self {
        let requests = Ledger::new(ledger::REQUESTS, settings.max_requests, metrics);
        Self {
            provider_calls: Ledger::new(ledger::ALL_PROVIDER_CALLS, requests.common(), metrics),
            requests,
            token_checks: Ledger::new(ledger::TOKEN_CHECKS, settings.max_requests, metrics),
            streams: Ledger::new(ledger::STREAMS, settings.max_connections, metrics),
            deletions: Ledger::new(ledger::DELETIONS, MAX_DELETIONS, metrics),
            buffers: Buffers::new(settings.max_buffered_mib << 20, metrics),
            reads: Reads::new(metrics),
        }
    }
}

pub fn connections(max: usize, metrics: &Arc<Metrics>) -> Arc<Ledger> {
    Ledger::new(ledger::CONNECTIONS, max, metrics)
}

/// The calls to one provider, by principal.
pub fn calls_to_provider(max: usize, metrics: &Arc<Metrics>) -> Arc<Ledger> {
    Ledger::new(ledger::PROVIDER_CALLS, max, metrics)
}
