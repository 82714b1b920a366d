//! Who holds how much of one limit, and the rule for taking more.
//!
//! Anyone may use the common part of a limit. The rest is a reserve for those who hold little, and each gets only
//! a fraction of what is left of it, so there is room for one more party.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Party;
use crate::arm::ApiError;
use crate::server::telemetry::Metrics;

/// One part in this many is the reserve.
const RESERVE: usize = 5;

/// What a refusal says, and how the reserve is divided.
#[derive(Clone, Copy)]
pub struct Limit {
    /// The label in the metrics.
    label: &'static str,
    code: &'static str,
    share: &'static str,
    /// Within the reserve, a party must leave free this many times what it holds.
    left_for_others: usize,
}

impl Limit {
    const fn of_server(label: &'static str, share: &'static str) -> Self {
        Self { label, code: "ServerBusy", share, left_for_others: 8 }
    }

    const fn of_provider(share: &'static str) -> Self {
        Self { code: "ProviderBusy", ..Self::of_server("provider", share) }
    }

    /// By default, a newcomer to the reserve has room for the largest request and a reply as large.
    const fn of_memory(share: &'static str) -> Self {
        Self { left_for_others: 3, ..Self::of_server("memory", share) }
    }

    pub fn refuse(&self, metrics: &Metrics) -> ApiError {
        metrics.shed(self.label);
        ApiError::unavailable(self.code, format!("{} is used up. Retry shortly.", self.share))
    }
}

pub const CONNECTIONS: Limit = Limit::of_server("connections", "This caller's share of connections");
pub const REQUESTS: Limit = Limit::of_server("requests", "This caller's share of requests in flight");
pub const TOKEN_CHECKS: Limit = Limit::of_server("requests", "The share of requests whose token is not yet checked");
pub const STREAMS: Limit = Limit::of_server("streams", "This caller's share of open streams");
pub const READS: Limit = Limit::of_server("reads", "This caller's share of database reads");
pub const DELETIONS: Limit = Limit::of_server("deletions", "This caller's share of groups being deleted");
pub const BUFFERS: Limit = Limit::of_memory("This caller's share of memory for large bodies");
pub const REPLY_BUFFERS: Limit = Limit::of_memory("This provider's share of memory for large bodies");
pub const PROVIDER_CALLS: Limit = Limit::of_provider("This caller's share of calls to the provider");
pub const ALL_PROVIDER_CALLS: Limit = Limit::of_provider("This provider's share of requests in flight");

pub struct Ledger {
    limit: Limit,
    capacity: usize,
    holdings: Mutex<Holdings>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Holdings {
    total: usize,
    by_party: HashMap<Party, usize>,
}

impl Ledger {
    pub fn new(limit: Limit, capacity: usize, metrics: &Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { limit, capacity, holdings: Mutex::default(), metrics: metrics.clone() })
    }

    /// How much one party can have when it is alone.
    pub fn common(&self) -> usize {
        self.capacity - self.capacity / RESERVE
    }

    pub fn total(&self) -> usize {
        self.holdings.lock().total
    }

    pub fn take_one(self: &Arc<Self>, party: Party) -> Result<Share, ApiError> {
        let mut share = self.empty_share(party);
        share.grow_to(1)?;
        Ok(share)
    }

    /// For work that can wait, so that finding no room is no refusal.
    pub fn take_one_if_free(self: &Arc<Self>, party: Party) -> Option<Share> {
        self.try_add(party, 1).then(|| Share { ledger: self.clone(), party, amount: 1 })
    }

    pub fn empty_share(self: &Arc<Self>, party: Party) -> Share {
        Share { ledger: self.clone(), party, amount: 0 }
    }

    fn try_add(&self, party: Party, amount: usize) -> bool {
        let mut holdings = self.holdings.lock();
        let total = holdings.total + amount;
        let Some(free) = self.capacity.checked_sub(total) else { return false };
        if total > self.common() {
            let held = holdings.by_party.get(&party).copied().unwrap_or_default();
            let holds_little = held == 0 || held + amount <= free / self.limit.left_for_others;
            if !holds_little {
                return false;
            }
        }
        holdings.total = total;
        *holdings.by_party.entry(party).or_default() += amount;
        true
    }

    fn give_back(&self, party: Party, amount: usize) {
        let mut holdings = self.holdings.lock();
        holdings.total -= amount;
        let Some(held) = holdings.by_party.get_mut(&party) else { return };
        *held -= amount;
        if *held == 0 {
            holdings.by_party.remove(&party);
        }
    }
}

/// Given back when it is dropped.
pub struct Share {
    ledger: Arc<Ledger>,
    party: Party,
    amount: usize,
}

impl Share {
    pub fn party(&self) -> Party {
        self.party
    }

    pub fn grow_to(&mut self, amount: usize) -> Result<(), ApiError> {
        if !self.ledger.try_add(self.party, amount - self.amount) {
            return Err(self.ledger.limit.refuse(&self.ledger.metrics));
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.ledger.give_back(self.party, self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_parties_in_any_order_use_most_and_leave_room() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ledger = Ledger::new(REQUESTS, 2048, &Arc::default());
            let parties = random.u64(1..=20);
            let mut held = Vec::new();
            for _ in 0..5000 {
                held.extend(ledger.take_one(Party(random.u64(0..parties))).ok());
            }
            assert!(held.len() >= ledger.common(), "seed {seed}");
            assert!(ledger.take_one(Party(parties)).is_ok(), "seed {seed}");
            held.clear();
            assert_eq!(ledger.total(), 0);
            assert!(ledger.holdings.lock().by_party.is_empty());
        }
    }
}
