//! Drives the real state machine through seeded schedules of reordered, lost and late messages,
//! crashes and expired leases. Replay one with `UCP_SEED=N cargo test --lib simulation`.

use super::tests::{id, intent, moment, resource};
use super::*;
use crate::arm::reply::{Envelope, Poll, PollStyle, Progress, Setback, Sighting, Verdict};
use crate::arm::time::{MINUTE, Millis, SECOND};
use crate::arm::{Change, ErrorDetail, Item, Verb};

const SCHEDULES: u64 = 20_000;

/// Tempting simplifications, applied around the machine, each of which the simulation must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shortcut {
    RecordAfterForwarding,
    OneMarkerPerResource,
    KeepEtagOfSameValue,
    NoEtagWhenAbsent,
    StoreWithoutComparing,
}

/// What the provider has, and its own count of changes, which the protocol never sees.
#[derive(Clone, Debug)]
struct Truth {
    resource: Option<Envelope>,
    version: u32,
}

#[derive(Debug)]
enum Message {
    Write { ticket: Ticket, intent: Intent, abandoned: bool },
    Reply { ticket: Ticket, intent: Intent, verdict: Verdict, version: Option<u32> },
    Call(Task),
    Polled(i64, Progress),
    Sighted(Ticket, Sighting, u32),
    Finish { job: usize, verb: Verb, began: Millis },
}

struct World {
    rng: fastrand::Rng,
    shortcut: Option<Shortcut>,
    has_faults: bool,
    at: Moment,
    entry: Entry,
    truth: Truth,
    jobs: Vec<Option<bool>>,
    messages: Vec<Message>,
    /// The provider's version that the row last changed to.
    listed_version: u32,
    /// The row as the events alone tell it.
    replayed: Option<Item>,
}

fn error() -> ErrorDetail {
    ErrorDetail::new("Fault", "injected")
}

impl World {
    fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    fn value(&self) -> Option<crate::arm::Tags> {
        self.entry.row.as_ref().map(|row| row.item.tags.clone())
    }

    /// One commit. `version` is that of the provider's state which the step may store.
    fn commit<R>(
        &mut self,
        version: Option<u32>,
        step: impl FnOnce(&mut Entry, &mut Moment) -> R,
    ) -> Result<R, String> {
        let (value, etag, had_operations) =
            (self.value(), self.entry.pending.etag, !self.entry.pending.operations.is_empty());
        let result = step(&mut self.entry, &mut self.at);
        let has_stored = had_operations && self.entry.pending.etag != etag;
        match self.shortcut {
            Some(Shortcut::KeepEtagOfSameValue) if has_stored && self.value() == value => {
                self.entry.pending.etag = etag
            }
            Some(Shortcut::NoEtagWhenAbsent) if self.entry.row.is_none() => self.entry.pending.etag = 0,
            Some(Shortcut::OneMarkerPerResource) if has_stored => {
                self.entry.pending.operations.retain(|op| op.phase != Phase::Forwarding)
            }
            _ => {}
        }
        if let Some(version) = version.filter(|_| self.value() != value) {
            if version < self.listed_version {
                return Err(format!("the row went back from version {} to {version}", self.listed_version));
            }
            self.listed_version = version;
        }
        for event in self.entry.announcements.drain(..) {
            if (event.change == Change::Created) != self.replayed.is_none() {
                return Err(format!("{:?} follows {:?}", event.change, self.replayed));
            }
            self.replayed = (event.change != Change::Deleted).then_some(event.row.item);
        }
        if self.replayed.as_ref() != self.entry.row.as_ref().map(|row| &row.item) {
            return Err("the events do not add up to the row".into());
        }
        // As the store does, keep nothing of an entry that has no operations.
        if self.entry.pending.due().is_none() {
            self.entry.pending = Pending::new(id());
        }
        Ok(result)
    }

    fn begin_write(&mut self) -> Result<(), String> {
        let intent =
            intent([Verb::Put, Verb::Put, Verb::Put, Verb::Delete, Verb::Delete, Verb::Action][self.rng.usize(..6)]);
        let mut ticket = self.commit(None, |entry, at| entry.open(&id(), intent.clone(), at))?;
        ticket.etag = self.entry.pending.etag;
        self.messages.push(Message::Write { ticket, intent, abandoned: false });
        Ok(())
    }

    fn claim(&mut self) -> Result<(), String> {
        let is_hurried = self.rng.bool();
        let tasks =
            self.commit(None, |entry, at| if is_hurried { Vec::from_iter(entry.hurry(at)) } else { entry.claim(at) })?;
        self.messages.extend(tasks.into_iter().map(Message::Call));
        Ok(())
    }

    fn change(&mut self, resource: Option<Envelope>) {
        self.truth = Truth { resource, version: self.truth.version + 1 };
    }

    fn set_state(&mut self, state: &str) {
        self.change(self.truth.resource.clone().map(|resource| Envelope { state: Some(state.into()), ..resource }));
    }

    /// The provider receives a write.
    fn apply(&mut self, verb: Verb) -> Verdict {
        let written = resource(["x", "y"][self.rng.usize(..2)], "Succeeded");
        match (verb, self.truth.resource.is_some(), self.rng.u32(..3) == 0) {
            (Verb::Action, false, _) => return Verdict::Rejected { absent: true },
            (Verb::Put | Verb::Action, _, is_slow) => {
                self.change(Some(written.clone()));
                if !is_slow {
                    return if verb == Verb::Put && self.rng.u32(..5) > 0 {
                        Verdict::Stored(written)
                    } else {
                        Verdict::Done
                    };
                }
                self.set_state("Updating");
            }
            (_, true, true) => self.set_state("Deleting"),
            _ => {
                self.change(None);
                return Verdict::Deleted;
            }
        }
        self.jobs.push(None);
        let job = self.jobs.len() - 1;
        self.messages.push(Message::Finish { job, verb, began: self.at.now });
        let poll = Some(Poll { style: PollStyle::Status, url: job.to_string() });
        Verdict::Running {
            poll,
            resource: self.truth.resource.clone().filter(|_| verb == Verb::Put && self.rng.bool()),
            retry_after: None,
        }
    }

    fn deliver(&mut self, message: Message) -> Result<(), String> {
        let stale = |world: &Self, ticket: Ticket| match world.shortcut {
            Some(Shortcut::StoreWithoutComparing) => Ticket { etag: world.entry.pending.etag, ..ticket },
            _ => ticket,
        };
        let next = match message {
            // Its sender gives up or dies, and the request may still arrive.
            Message::Write { ticket, intent, abandoned: false } if self.is_unlucky(8) => {
                if self.rng.bool() {
                    self.messages.push(Message::Write { ticket, intent: intent.clone(), abandoned: true });
                }
                Message::Reply { ticket, intent, verdict: Verdict::Unknown(error()), version: None }
            }
            Message::Write { ticket, intent, abandoned: false } if self.is_unlucky(10) => {
                Message::Reply { ticket, intent, verdict: Verdict::Rejected { absent: false }, version: None }
            }
            Message::Write { ticket, intent, abandoned } => {
                let verdict = self.apply(intent.verb);
                if abandoned {
                    return Ok(());
                }
                let shows = !matches!(verdict, Verdict::Running { resource: None, .. });
                let verdict = if self.is_unlucky(8) { Verdict::Unknown(error()) } else { verdict };
                Message::Reply { ticket, intent, verdict, version: shows.then_some(self.truth.version) }
            }
            Message::Reply { ticket, .. } if self.is_unlucky(6) => {
                if self.shortcut == Some(Shortcut::RecordAfterForwarding) {
                    self.entry.take(ticket.number);
                }
                return Ok(());
            }
            Message::Reply { ticket, intent, verdict, version } => {
                let (ticket, repeated) = (stale(self, ticket), verdict.clone());
                self.commit(version, |entry, at| entry.answer(ticket, &intent, verdict, Envelope::default, at))?;
                if !self.is_unlucky(10) {
                    return Ok(());
                }
                // The commit's acknowledgement was lost, so it is made again.
                Message::Reply { ticket, intent, verdict: repeated, version }
            }
            Message::Call(_) | Message::Polled(..) | Message::Sighted(..) if self.is_unlucky(10) => return Ok(()),
            Message::Call(Task::Poll { operation, poll, .. }) => Message::Polled(
                operation,
                match self.jobs.get(poll.url.parse::<usize>().unwrap()).copied().flatten() {
                    _ if self.is_unlucky(8) => Progress::Retry(error().into()),
                    _ if self.is_unlucky(12) => Progress::Lost(error()),
                    None => Progress::Running { moved_to: None, retry_after: None },
                    Some(true) => Progress::Succeeded,
                    Some(false) => Progress::Failed(error()),
                },
            ),
            Message::Call(Task::Requery { ticket, .. }) => {
                let sighting =
                    if self.is_unlucky(8) { Err(Setback::from(error())) } else { Ok(self.truth.resource.clone()) };
                Message::Sighted(ticket, sighting, self.truth.version)
            }
            Message::Polled(operation, progress) => {
                return self.commit(None, |entry, at| entry.polled(operation, progress, at));
            }
            Message::Sighted(ticket, sighting, version) => {
                let compared = stale(self, ticket);
                return self.commit(Some(version), |entry, at| {
                    entry.pending.requery.take_if(|lease| *lease == ticket);
                    entry.requeried(compared, sighting, at);
                });
            }
            Message::Finish { job, verb, .. } => {
                let succeeds = self.rng.u32(..4) > 0;
                self.jobs[job] = Some(succeeds);
                if succeeds && verb == Verb::Delete {
                    self.change(None)
                } else {
                    self.set_state(if succeeds { "Succeeded" } else { "Failed" })
                };
                return Ok(());
            }
        };
        self.messages.push(next);
        Ok(())
    }

    /// Lets time pass. The one thing assumed of a provider is that it acts within minutes.
    fn wait(&mut self, span: Millis) -> Result<(), String> {
        let limit = self.at.now + span - 3 * MINUTE;
        let is_overdue = |message: &Message| matches!(*message, Message::Write { ticket: Ticket { began, .. }, .. } | Message::Finish { began, .. } if began < limit);
        while let Some(index) = self.messages.iter().position(is_overdue) {
            let message = self.messages.swap_remove(index);
            self.deliver(message)?;
        }
        self.at.now += span;
        Ok(())
    }

    fn deliver_any(&mut self) -> Result<(), String> {
        let message = self.messages.swap_remove(self.rng.usize(..self.messages.len()));
        self.deliver(message)
    }
}

fn run(seed: u64, shortcut: Option<Shortcut>) -> Result<(), String> {
    let (entry, truth) = (Entry::new(None, Pending::new(id())), Truth { resource: None, version: 0 });
    let (rng, jobs, messages) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    let mut world = World {
        rng,
        shortcut,
        has_faults: !seed.is_multiple_of(4),
        at: moment(),
        entry,
        truth,
        jobs,
        messages,
        listed_version: 0,
        replayed: None,
    };
    let mut writes = 0..world.rng.u32(2..7);
    for _ in 0..world.rng.u32(10..90) {
        match world.rng.u32(..12) {
            0..3 if writes.next().is_some() => world.begin_write()?,
            3 | 4 => world.claim()?,
            5 => {
                let span = [100, 700, 5 * SECOND, 70 * SECOND][world.rng.usize(..4)];
                world.wait(span)?;
            }
            _ if !world.messages.is_empty() => world.deliver_any()?,
            _ => {}
        }
    }
    world.has_faults = false;
    for _ in 0..1000 {
        let open = world.entry.pending.operations.iter().any(|op| op.phase != Phase::Failed);
        match world.entry.pending.due().filter(|_| open) {
            _ if !world.messages.is_empty() => world.deliver_any()?,
            Some(due) => {
                world.wait((due - world.at.now).max(0))?;
                world.claim()?;
            }
            None => {
                let (row, truth) = (world.entry.row.as_ref(), world.truth.resource.as_ref());
                let agrees =
                    row.zip(truth).map_or(row.is_none() && truth.is_none(), |(row, truth)| !row.differs_from(truth));
                return if agrees {
                    Ok(())
                } else {
                    Err(format!("at rest the row is {row:?}, and the provider has {truth:?}"))
                };
            }
        }
    }
    Err(format!("it never comes to rest: {:?}", world.entry.pending))
}

#[test]
fn the_row_ends_as_the_provider_has_it_and_never_goes_back() {
    let seeds = std::env::var("UCP_SEED").map_or(0..SCHEDULES, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        assert_eq!(run(seed, None), Ok(()), "replay with UCP_SEED={seed}");
    }
}

#[test]
fn each_shortcut_is_caught() {
    use Shortcut::*;
    for shortcut in
        [RecordAfterForwarding, OneMarkerPerResource, KeepEtagOfSameValue, NoEtagWhenAbsent, StoreWithoutComparing]
    {
        let is_wrong = |fault: String| fault.starts_with("at rest") || fault.starts_with("the row went back");
        assert!((0..SCHEDULES).any(|seed| run(seed, Some(shortcut)).is_err_and(is_wrong)), "{shortcut:?}");
    }
}
