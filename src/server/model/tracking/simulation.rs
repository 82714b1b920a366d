//! Drives the real state machine through seeded schedules of reordered, lost and late messages,
//! crashes and expired leases. Replay one with `UCP_SEED=N cargo test --lib simulation`.

use serde::Serialize;
use serde::de::DeserializeOwned;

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
    /// `open` draws no ETag for an entry that was at rest.
    OpenWithoutNewEtag,
    /// `open` notes the ETag in the ticket before it has drawn the new one.
    TicketFromBeforeOpening,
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
    /// Whether each slow write of the provider has succeeded, once it is over.
    outcomes: Vec<Option<bool>>,
    messages: Vec<Message>,
    /// The provider's version that the row last changed to.
    listed_version: u32,
    /// The row as the events alone tell it.
    replayed: Option<Item>,
    /// The write that the latest commit opened, if it opened one.
    just_opened: Option<i64>,
}

fn error() -> ErrorDetail {
    ErrorDetail::new("Fault", "injected")
}

/// What the store would read back after saving `value`.
fn reloaded<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let saved = serde_json::to_string(value).unwrap();
    serde_json::from_str(&saved).unwrap()
}

impl Message {
    /// When the provider was given this work, if it is the provider's to do.
    fn asked_at(&self) -> Option<Millis> {
        match self {
            Self::Write { ticket, .. } => Some(ticket.began),
            Self::Finish { began, .. } => Some(*began),
            _ => None,
        }
    }
}

impl World {
    fn new(seed: u64, shortcut: Option<Shortcut>) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            shortcut,
            has_faults: !seed.is_multiple_of(4),
            at: moment(),
            entry: Entry::new(None, Pending::new(id())),
            truth: Truth { resource: None, version: 0 },
            outcomes: Vec::new(),
            messages: Vec::new(),
            listed_version: 0,
            replayed: None,
            just_opened: None,
        }
    }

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
        let old_value = self.value();
        let old_etag = self.entry.pending.etag;
        let had_operations = !self.entry.pending.operations.is_empty();
        self.just_opened = None;
        let result = step(&mut self.entry, &mut self.at);
        let has_stored = had_operations && self.entry.pending.etag != old_etag;
        let has_changed = self.value() != old_value;
        let pending = &mut self.entry.pending;
        match self.shortcut {
            Some(Shortcut::KeepEtagOfSameValue) if has_stored && !has_changed => pending.etag = old_etag,
            Some(Shortcut::NoEtagWhenAbsent) if self.entry.row.is_none() => pending.etag = 0,
            Some(Shortcut::OneMarkerPerResource) if has_stored => {
                pending.operations.retain(|op| op.phase != Phase::Forwarding);
            }
            _ => {}
        }
        if has_changed && let Some(version) = version {
            if version < self.listed_version {
                return Err(format!("the row went back from version {} to {version}", self.listed_version));
            }
            self.listed_version = version;
        }
        self.replay_events()?;
        self.save_and_load()?;
        Ok(result)
    }

    fn replay_events(&mut self) -> Result<(), String> {
        for event in self.entry.announcements.drain(..) {
            let is_creation = event.change == Change::Created;
            if is_creation != self.replayed.is_none() {
                return Err(format!("{:?} follows {:?}", event.change, self.replayed));
            }
            self.replayed = match event.change {
                Change::Deleted => None,
                _ => Some(event.row.item),
            };
        }
        if self.replayed.as_ref() != self.entry.row.as_ref().map(|row| &row.item) {
            return Err("the events do not add up to the row".into());
        }
        Ok(())
    }

    /// As the store does, carries over only the row and the serialised operations, with the ticket of any GET.
    fn save_and_load(&mut self) -> Result<(), String> {
        let mut pending = Pending::new(id());
        if self.entry.pending.due().is_some() {
            pending = reloaded(&self.entry.pending);
            if pending != self.entry.pending {
                return Err(format!("{:?} was read back as {pending:?}", self.entry.pending));
            }
        }
        self.entry = Entry::new(self.entry.row.take(), pending);
        Ok(())
    }

    fn begin_write(&mut self) -> Result<(), String> {
        let verbs = [Verb::Put, Verb::Put, Verb::Put, Verb::Delete, Verb::Delete, Verb::Action];
        let intent = intent(verbs[self.rng.usize(..verbs.len())]);
        let shortcut = self.shortcut;
        let ticket = self.commit(None, |entry, at| open(entry, intent.clone(), shortcut, at))?;
        self.just_opened = Some(ticket.number);
        self.messages.push(Message::Write { ticket: reloaded(&ticket), intent, abandoned: false });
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
        let exists = self.truth.resource.is_some();
        let is_slow = self.rng.u32(..3) == 0;
        match verb {
            Verb::Action if !exists => Verdict::Rejected { absent: true },
            Verb::Put | Verb::Action => {
                self.change(Some(written.clone()));
                if is_slow {
                    return self.start_slow_write(verb, "Updating");
                }
                let shows_resource = verb == Verb::Put && self.rng.u32(..5) > 0;
                if shows_resource { Verdict::Stored(written) } else { Verdict::Done }
            }
            _ if exists && is_slow => self.start_slow_write(verb, "Deleting"),
            _ => {
                self.change(None);
                Verdict::Deleted
            }
        }
    }

    fn start_slow_write(&mut self, verb: Verb, state: &str) -> Verdict {
        self.set_state(state);
        let job = self.outcomes.len();
        self.outcomes.push(None);
        self.messages.push(Message::Finish { job, verb, began: self.at.now });
        let poll = Some(Poll { style: PollStyle::Status, url: job.to_string() });
        let shows_resource = verb == Verb::Put && self.rng.bool();
        let resource = if shows_resource { self.truth.resource.clone() } else { None };
        Verdict::Running { poll, resource, retry_after: None }
    }

    fn finish_slow_write(&mut self, job: usize, verb: Verb) {
        let succeeds = self.rng.u32(..4) > 0;
        self.outcomes[job] = Some(succeeds);
        if !succeeds {
            self.set_state("Failed");
        } else if verb == Verb::Delete {
            self.change(None);
        } else {
            self.set_state("Succeeded");
        }
    }

    fn deliver(&mut self, message: Message) -> Result<(), String> {
        match message {
            Message::Write { intent, abandoned: true, .. } => {
                self.apply(intent.verb);
            }
            Message::Write { ticket, intent, abandoned: false } => self.deliver_write(ticket, intent),
            // The server dies before it commits the reply.
            Message::Reply { ticket, .. } if self.is_unlucky(6) => {
                if self.shortcut == Some(Shortcut::RecordAfterForwarding) {
                    self.entry.take(ticket.number);
                }
            }
            Message::Reply { ticket, intent, verdict, version } => {
                self.deliver_reply(ticket, intent, verdict, version)?
            }
            Message::Call(_) | Message::Polled(..) | Message::Sighted(..) if self.is_unlucky(10) => {}
            Message::Call(Task::Poll { operation, poll, .. }) => {
                let progress = self.progress(&poll);
                self.messages.push(Message::Polled(operation, progress));
            }
            Message::Call(Task::Requery { ticket, .. }) => {
                let sighting =
                    if self.is_unlucky(8) { Err(Setback::from(error())) } else { Ok(self.truth.resource.clone()) };
                self.messages.push(Message::Sighted(ticket, sighting, self.truth.version));
            }
            Message::Polled(operation, progress) => {
                self.commit(None, |entry, at| entry.polled(operation, progress, at))?;
            }
            Message::Sighted(ticket, sighting, version) => self.deliver_sighting(ticket, sighting, version)?,
            Message::Finish { job, verb, .. } => self.finish_slow_write(job, verb),
        }
        Ok(())
    }

    fn deliver_write(&mut self, ticket: Ticket, intent: Intent) {
        let mut version = None;
        let verdict = if self.is_unlucky(8) {
            // Its sender gives up or dies, and the request may still arrive.
            if self.rng.bool() {
                self.messages.push(Message::Write { ticket, intent: intent.clone(), abandoned: true });
            }
            Verdict::Unknown(error())
        } else if self.is_unlucky(10) {
            Verdict::Rejected { absent: false }
        } else {
            let verdict = self.apply(intent.verb);
            let shows_state = !matches!(verdict, Verdict::Running { resource: None, .. });
            if shows_state {
                version = Some(self.truth.version);
            }
            if self.is_unlucky(8) { Verdict::Unknown(error()) } else { verdict }
        };
        self.messages.push(Message::Reply { ticket, intent, verdict, version });
    }

    fn deliver_reply(
        &mut self,
        ticket: Ticket,
        intent: Intent,
        verdict: Verdict,
        version: Option<u32>,
    ) -> Result<(), String> {
        let is_undisturbed = self.just_opened == Some(ticket.number);
        let is_conclusive = matches!(verdict, Verdict::Stored(_) | Verdict::Deleted);
        let ticket = self.as_compared(ticket);
        let awaited =
            self.commit(version, |entry, at| entry.answer(ticket, &intent, verdict.clone(), Envelope::default, at))?;
        if is_undisturbed && is_conclusive && awaited.is_some() {
            return Err("a reply lost, though no other look was stored".into());
        }
        if self.is_unlucky(10) {
            // The commit's acknowledgement was lost, so it is made again.
            self.messages.push(Message::Reply { ticket, intent, verdict, version });
        }
        Ok(())
    }

    fn deliver_sighting(&mut self, ticket: Ticket, sighting: Sighting, version: u32) -> Result<(), String> {
        let compared = self.as_compared(ticket);
        self.commit(Some(version), |entry, at| {
            // A shortcut that alters the ticket is not meant to leave its lease behind.
            if compared != ticket {
                entry.end_requery(ticket);
            }
            entry.requeried(compared, sighting, at);
        })
    }

    /// The ticket that the machine is shown, which only a shortcut alters.
    fn as_compared(&self, ticket: Ticket) -> Ticket {
        match self.shortcut {
            Some(Shortcut::StoreWithoutComparing) => Ticket { etag: self.entry.pending.etag, ..ticket },
            _ => ticket,
        }
    }

    /// The provider receives a poll.
    fn progress(&mut self, poll: &Poll) -> Progress {
        if self.is_unlucky(8) {
            return Progress::Retry(error().into());
        }
        if self.is_unlucky(12) {
            return Progress::Lost(error());
        }
        let job: usize = poll.url.parse().unwrap();
        match self.outcomes[job] {
            None => Progress::Running { moved_to: None, retry_after: None },
            Some(true) => Progress::Succeeded,
            Some(false) => Progress::Failed(error()),
        }
    }

    /// Lets time pass. The one thing assumed of a provider is that it acts within minutes.
    fn wait(&mut self, span: Millis) -> Result<(), String> {
        let limit = self.at.now + span - 3 * MINUTE;
        let is_overdue = |message: &Message| message.asked_at().is_some_and(|asked| asked < limit);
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

    /// Writes, claims, waits and deliveries, in a random order.
    fn stir(&mut self) -> Result<(), String> {
        let mut writes_left = self.rng.u32(2..7);
        for _ in 0..self.rng.u32(10..90) {
            match self.rng.u32(..12) {
                0..3 if writes_left > 0 => {
                    writes_left -= 1;
                    self.begin_write()?;
                }
                3 | 4 => self.claim()?,
                5 => {
                    let span = [100, 700, 5 * SECOND, 70 * SECOND][self.rng.usize(..4)];
                    self.wait(span)?;
                }
                _ if !self.messages.is_empty() => self.deliver_any()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Goes on without faults until nothing is open.
    fn come_to_rest(&mut self) -> Result<(), String> {
        self.has_faults = false;
        for _ in 0..1000 {
            if !self.messages.is_empty() {
                self.deliver_any()?;
                continue;
            }
            let is_open = self.entry.pending.operations.iter().any(|op| op.phase != Phase::Failed);
            if !is_open {
                return Ok(());
            }
            let due = self.entry.pending.due().unwrap();
            self.wait((due - self.at.now).max(0))?;
            self.claim()?;
        }
        Err(format!("it never comes to rest: {:?}", self.entry.pending))
    }

    fn check_row(&self) -> Result<(), String> {
        match (&self.entry.row, &self.truth.resource) {
            (None, None) => Ok(()),
            (Some(row), Some(truth)) if !row.differs_from(truth) => Ok(()),
            (row, truth) => Err(format!("at rest the row is {row:?}, and the provider has {truth:?}")),
        }
    }
}

/// `Entry::open`, as it would be with the shortcut. With none, its ticket is left alone.
fn open(entry: &mut Entry, intent: Intent, shortcut: Option<Shortcut>, at: &mut Moment) -> Ticket {
    let old_etag = entry.pending.etag;
    let mut ticket = entry.open(&id(), intent, at);
    match shortcut {
        Some(Shortcut::NoEtagWhenAbsent) if entry.row.is_none() => ticket.etag = 0,
        Some(Shortcut::OpenWithoutNewEtag) => {
            entry.pending.etag = old_etag;
            ticket.etag = old_etag;
        }
        Some(Shortcut::TicketFromBeforeOpening) => ticket.etag = old_etag,
        _ => {}
    }
    ticket
}

fn run(seed: u64, shortcut: Option<Shortcut>) -> Result<(), String> {
    let mut world = World::new(seed, shortcut);
    world.stir()?;
    world.come_to_rest()?;
    world.check_row()
}

#[test]
fn the_row_ends_as_the_provider_has_it_and_never_goes_back() {
    let mut seeds = 0..SCHEDULES;
    if let Ok(seed) = std::env::var("UCP_SEED") {
        let seed: u64 = seed.parse().unwrap();
        seeds = seed..seed + 1;
    }
    for seed in seeds {
        assert_eq!(run(seed, None), Ok(()), "replay with UCP_SEED={seed}");
    }
}

fn is_caught(shortcut: Shortcut, is_expected: impl Fn(&str) -> bool) -> bool {
    (0..SCHEDULES).any(|seed| run(seed, Some(shortcut)).is_err_and(|fault| is_expected(&fault)))
}

#[test]
fn each_shortcut_is_caught() {
    use Shortcut::*;
    let is_wrong_row = |fault: &str| fault.starts_with("at rest") || fault.starts_with("the row went back");
    for shortcut in [
        RecordAfterForwarding,
        OneMarkerPerResource,
        KeepEtagOfSameValue,
        NoEtagWhenAbsent,
        StoreWithoutComparing,
        OpenWithoutNewEtag,
    ] {
        assert!(is_caught(shortcut, is_wrong_row), "{shortcut:?}");
    }
}

#[test]
fn a_ticket_with_the_wrong_etag_is_caught() {
    assert!(is_caught(Shortcut::TicketFromBeforeOpening, |fault| fault.starts_with("a reply lost")));
}
