//! The changes that wait for a commit. Callers are taken in turn, so many changes of one do not delay another's.

use std::collections::VecDeque;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::batch::Batch;
use super::error::Error;
use super::needs::Needs;
use crate::server::model::catalog::Catalog;

/// A decision and whoever waits for it, with the type of its result hidden.
pub(super) trait Decision: Send {
    /// Runs again whenever what it was decided by turns out to have changed.
    fn decide(&mut self, batch: &mut Batch, catalog: &Catalog);
    fn finish(self: Box<Self>, committed: Result<(), Error>);
    fn is_abandoned(&self) -> bool;
}

struct Awaited<F, R> {
    decide: F,
    result: Option<R>,
    caller: oneshot::Sender<Result<R, Error>>,
}

impl<F: FnMut(&mut Batch, &Catalog) -> R + Send, R: Send> Decision for Awaited<F, R> {
    fn decide(&mut self, batch: &mut Batch, catalog: &Catalog) {
        self.result = Some((self.decide)(batch, catalog));
    }

    fn finish(self: Box<Self>, committed: Result<(), Error>) {
        let Self { result, caller, .. } = *self;
        let outcome = committed.and_then(|()| result.ok_or_else(|| Error::new("a change was never decided")));
        let _ = caller.send(outcome);
    }

    fn is_abandoned(&self) -> bool {
        self.caller.is_closed()
    }
}

pub(super) struct Command {
    pub needs: Needs,
    pub decision: Box<dyn Decision>,
    /// The database refused a commit that it was in, so it is tried with fewer others, to find the one at fault.
    pub max_company: usize,
    /// Its unit in the present turn.
    pub unit: usize,
}

impl Command {
    pub fn new<R: Send + 'static>(
        needs: Needs,
        decide: impl FnMut(&mut Batch, &Catalog) -> R + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<R, Error>>) {
        let (caller, result) = oneshot::channel();
        (
            Self {
                needs,
                decision: Box::new(Awaited { decide, result: None, caller }),
                max_company: usize::MAX,
                unit: 0,
            },
            result,
        )
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    by_share: HashMap<i64, VecDeque<Command>>,
    /// The shares that have commands, in the order of their next turns.
    turns: VecDeque<i64>,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_share.values().map(VecDeque::len).sum()
    }

    pub fn push(&mut self, command: Command) {
        let own = self.by_share.entry(command.needs.share).or_default();
        if own.is_empty() {
            self.turns.push_back(command.needs.share);
        }
        own.push_back(command);
    }

    /// Takes back commands that were not committed. They stay ahead of the later ones of their shares.
    pub fn put_back(&mut self, commands: Vec<Command>) {
        for command in commands.into_iter().rev() {
            let own = self.by_share.entry(command.needs.share).or_default();
            if own.is_empty() {
                self.turns.push_front(command.needs.share);
            }
            own.push_front(command);
        }
    }

    /// Up to `limit` commands, one of each share at a time.
    pub fn take(&mut self, mut limit: usize) -> Vec<Command> {
        let mut taken = Vec::new();
        while taken.len() < limit
            && let Some(command) = self.next()
        {
            if command.decision.is_abandoned() {
                continue;
            }
            if command.max_company < taken.len() {
                self.put_back(vec![command]);
                break;
            }
            limit = limit.min(command.max_company.saturating_add(1));
            taken.push(command);
        }
        taken
    }

    fn next(&mut self) -> Option<Command> {
        let share = self.turns.pop_front()?;
        let own = self.by_share.get_mut(&share)?;
        let command = own.pop_front();
        if own.is_empty() {
            self.by_share.remove(&share);
        } else {
            self.turns.push_back(share);
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_one_callers_changes_does_not_delay_anothers() {
        let mut waiting = Waiting::default();
        let mut results = Vec::new();
        for principal in ["busy"; 100].into_iter().chain(["quiet"]) {
            let (command, result) = Command::new(Needs::default().on_behalf_of(principal), |_, _| ());
            waiting.push(command);
            results.push(result);
        }
        let quiet = Needs::default().on_behalf_of("quiet").share;
        assert!(waiting.take(2).iter().any(|command| command.needs.share == quiet));
    }
}
