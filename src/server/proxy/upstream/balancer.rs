//! Spreading a provider's calls over its addresses.
//!
//! `tower::balance` does not fit: it cannot leave out the addresses that a call has already tried.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use super::instance::{Attempt, Instance, Terms};
use super::standing::Sign;
use super::{Answer, Failure};
use crate::server::proxy::outgoing::Outgoing;

/// How long an address has to itself, to connect or to answer a read, while another could be asked.
const HEAD_START: Duration = Duration::from_secs(2);
/// A read that fails everywhere must not multiply by the number of addresses.
const MAX_FAILED_READS: usize = 3;

pub async fn call(instances: &[Arc<Instance>], request: &Outgoing, terms: Terms<'_>) -> Result<Answer, Failure> {
    match instances {
        [only] => only.attempt(request, terms, terms.deadline).await.outcome,
        // A reply that has begun to reach the client could not be replaced by another's.
        _ => Box::pin(spread(instances, request, Terms { stream: false, ..terms })).await,
    }
}

async fn spread(instances: &[Arc<Instance>], request: &Outgoing, terms: Terms<'_>) -> Result<Answer, Failure> {
    let is_read = request.method.is_safe();
    let max_sendings = if is_read { MAX_FAILED_READS } else { 1 };
    let head_start = HEAD_START.min(terms.deadline.saturating_duration_since(Instant::now()) / 3);
    let mut untried: Vec<&Instance> = instances.iter().map(Arc::as_ref).collect();
    let mut attempts = FuturesUnordered::new();
    // Those of `attempts`, oldest first.
    let mut asked: Vec<&Instance> = Vec::new();
    let mut sendings = 0;
    let mut best = Err(Failure::timed_out(false));
    loop {
        let is_first = untried.len() == instances.len();
        if let Some(instance) = choose(&mut untried, is_read && is_first) {
            let connect_by = if untried.is_empty() { terms.deadline } else { Instant::now() + head_start };
            attempts.push(attempt(instance, request, terms, connect_by));
            asked.push(instance);
        }
        let may_ask_a_second = is_read && attempts.len() == 1 && !untried.is_empty();
        let ended = if may_ask_a_second {
            let Ok(ended) = timeout(head_start, attempts.next()).await else { continue };
            ended
        } else {
            attempts.next().await
        };
        let Some((instance, Attempt { outcome, was_sent, has_failed })) = ended else { return best };
        if !has_failed {
            for overtaken in asked.into_iter().take_while(|earlier| !std::ptr::eq(*earlier, instance)) {
                overtaken.note(Sign::Silent(Failure::timed_out(true).error.detail.brief()));
            }
            return outcome;
        }
        asked.retain(|other| !std::ptr::eq(*other, instance));
        // The provider's own error tells more than ours.
        if outcome.is_ok() || best.is_err() {
            best = outcome;
        }
        sendings += usize::from(was_sent);
        if sendings >= max_sendings || Instant::now() >= terms.deadline {
            untried.clear();
        }
    }
}

async fn attempt<'a>(
    instance: &'a Instance,
    request: &Outgoing,
    terms: Terms<'_>,
    connect_by: Instant,
) -> (&'a Instance, Attempt) {
    (instance, instance.attempt(request, terms, connect_by).await)
}

/// Takes the least busy of the best. Only a call that can be repeated may be the trial of one that is set aside.
fn choose<'a>(untried: &mut Vec<&'a Instance>, may_be_trial: bool) -> Option<&'a Instance> {
    let now = Instant::now();
    let on_trial = untried.iter().position(|instance| may_be_trial && instance.standing.lock().claim_trial(now));
    let cost = |instance: &Instance| (instance.standing.lock().rank(), instance.calls_in_flight(), fastrand::u32(..));
    let index = on_trial.or_else(|| (0..untried.len()).min_by_key(|index| cost(untried[*index])))?;
    Some(untried.swap_remove(index))
}
