//! A replica's turn, in three steps between which anything may happen: read, decide, and commit if nothing has changed.

use super::super::{ChildCheck, Entry, Intent, Moment, Outcome, Phase, Task, Ticket};
use super::Checked;
use super::calls::Call;
use super::children::Page;
use super::database::{Rows, reloaded};
use super::quota::claims_place;
use super::shortcut::Shortcut;
use super::world::{BUILT_IN, Message, PARENT, RESOURCES, World, id_of};
use crate::arm::reply::{Envelope, Progress, Sighting, Verdict};
use crate::arm::time::Millis;

pub struct Replica {
    pub at: Moment,
    pub clock_error: Millis,
    pub kept: [Option<Read>; RESOURCES],
}

#[derive(Clone)]
pub enum Step {
    Open(Intent),
    Answer(Ticket, Intent, Verdict),
    Claim,
    Hurry,
    Polled(i64, Progress),
    Sighted(Ticket, Sighting),
    ParentRemoved(Page),
    Apply(Intent, Outcome),
    /// Only for a shortcut: drops the record of a write.
    Unrecord(Ticket),
}

#[derive(Clone)]
pub struct Command {
    pub replica: usize,
    pub target: usize,
    pub step: Step,
    /// The version of the provider's state that the step may store.
    pub shown_version: Option<u32>,
}

#[derive(Clone)]
pub struct Read {
    rows: Rows,
    has_group: bool,
    is_quota_full: bool,
    is_remembered: bool,
}

/// What a step returned.
enum Sequel {
    Nothing,
    Forward(Ticket, Intent),
    Await,
    Calls(Vec<Task>),
}

pub struct Decision {
    command: Command,
    read: Read,
    entry: Entry,
    sequel: Sequel,
    child_check: Option<ChildCheck>,
}

impl World {
    /// Gives a step to any replica.
    pub fn submit(&mut self, target: usize, step: Step) -> Checked {
        let replica = self.any_replica();
        self.begin_turn(Command { replica, target, step, shown_version: None })
    }

    pub fn begin_turn(&mut self, command: Command) -> Checked {
        let kept = self.replicas[command.replica].kept[command.target].take();
        let read = kept.unwrap_or_else(|| self.read(command.target));
        self.soon(Message::Decide(Box::new((command, read))))
    }

    fn read(&self, target: usize) -> Read {
        let rows = self.database.resources[target].clone();
        let has_group = !self.database.is_group_deleted;
        Read { rows, has_group, is_quota_full: self.is_quota_full(), is_remembered: false }
    }

    fn repeat(&mut self, command: Command) -> Checked {
        let read = self.read(command.target);
        self.soon(Message::Decide(Box::new((command, read))))
    }

    pub fn decide(&mut self, command: Command, read: Read) -> Checked {
        let mut entry = read.rows.entry(command.target);
        entry.has_home = read.has_group;
        if claims_place(&command, &read.rows) && read.is_quota_full {
            return Ok(());
        }
        let replica = &mut self.replicas[command.replica];
        replica.at.now = self.now + replica.clock_error;
        let at = &mut replica.at;
        if self.shortcut == Some(Shortcut::IgnoreOthersNumbers) {
            entry.pending.last_number = 0;
        }
        let before = entry.begin_step(&id_of(command.target), at);
        let sequel = take_step(&mut entry, &command, self.shortcut, at);
        entry.end_step(before, at);
        spoil(&mut entry, &read.rows, self.shortcut);

        // The store looks for children before it has the lock, so this is as early as that can be.
        let needs_job = command.target == PARENT && self.has_children();
        let child_check = entry.take_child_check().filter(|_| needs_job);
        if let Step::Apply(_, outcome) = &command.step
            && self.takes(Shortcut::ObjectInItsOwnCommit)
        {
            self.provider.change(BUILT_IN, outcome.resource.clone());
        }
        let is_changed = read.rows.is_row_changed_in(&entry) || read.rows.is_pending_changed_in(&entry);
        if is_changed || child_check.is_some() {
            return self.soon(Message::Commit(Box::new(Decision { command, read, entry, sequel, child_check })));
        }
        if read.is_remembered {
            return self.repeat(command);
        }
        self.follow(command, sequel)
    }

    fn still_holds(&self, command: &Command, read: &Read) -> bool {
        let has_lost_place = claims_place(command, &read.rows) && self.is_quota_full();
        let has_same_rows = self.database.resources[command.target].has_versions_of(&read.rows);
        let has_same_group = read.has_group != self.database.is_group_deleted;
        (has_same_rows || self.takes(Shortcut::CommitWithoutVersions))
            && (has_same_group || self.takes(Shortcut::CommitWithoutCheckingGroup))
            && (!has_lost_place || self.takes(Shortcut::QuotaUncheckedAtCommit))
    }

    pub fn commit(&mut self, decision: Decision) -> Checked {
        let Decision { command, read, entry, sequel, child_check } = decision;
        let target = command.target;
        let has_died = self.is_unlucky(30);
        if has_died {
            return Ok(());
        }
        if !self.still_holds(&command, &read) {
            return self.repeat(command);
        }
        self.check_progress(&command, &entry, &sequel)?;
        self.database.write(target, &read.rows, &entry)?;
        if let Some(check) = child_check {
            self.store_child_check(&check);
        }
        if let Step::Apply(_, outcome) = &command.step {
            self.provider.change(BUILT_IN, outcome.resource.clone());
        }
        self.check_commit(target)?;

        let is_acknowledgement_lost = self.is_unlucky(8);
        if is_acknowledgement_lost {
            self.replicas[command.replica].kept = Default::default();
            if matches!(command.step, Step::Answer(..)) {
                self.messages.push(Message::Reply(Box::new(command)));
            }
            return Ok(());
        }
        if matches!(command.step, Step::Open(_)) {
            self.replicas[command.replica].kept[target] = Some(Read { is_remembered: true, ..self.read(target) });
        }
        self.follow(command, sequel)
    }

    /// Checks that the row does not go back, and that a write which had no rival needs no GET.
    fn check_progress(&mut self, command: &Command, entry: &Entry, sequel: &Sequel) -> Checked {
        let history = &mut self.histories[command.target];
        let just_opened = history.just_opened.take();
        match (&command.step, sequel) {
            (_, Sequel::Forward(ticket, _)) => history.just_opened = Some(ticket.number),
            (Step::Answer(ticket, _, Verdict::Stored(_) | Verdict::Deleted), Sequel::Await)
                if just_opened == Some(ticket.number) =>
            {
                return Err("a reply lost, though no other look was stored".into());
            }
            _ => {}
        }
        let old_tags = self.database.resources[command.target].row().map(|row| &row.item.tags);
        let has_changed = old_tags != entry.row.as_ref().map(|row| &row.item.tags);
        if has_changed && let Some(version) = command.shown_version {
            if version < history.listed_version {
                return Err(format!("the row went back from version {} to {version}", history.listed_version));
            }
            history.listed_version = version;
        }
        Ok(())
    }

    fn follow(&mut self, command: Command, sequel: Sequel) -> Checked {
        let Command { replica, target, step, .. } = command;
        if let Step::ParentRemoved(page) = step {
            return self.soon(Message::SavePage(page, Some(target)));
        }
        match sequel {
            Sequel::Nothing | Sequel::Await => {}
            // A request whose deadline has passed is never sent.
            Sequel::Forward(ticket, _) if self.now > ticket.expires => {}
            Sequel::Forward(ticket, intent) => self.send(replica, target, Call::Write(reloaded(&ticket), intent)),
            Sequel::Calls(tasks) => {
                for task in tasks {
                    self.send(replica, target, Call::Task(task));
                }
            }
        }
        Ok(())
    }
}

fn take_step(entry: &mut Entry, command: &Command, shortcut: Option<Shortcut>, at: &mut Moment) -> Sequel {
    let id = id_of(command.target);
    let old_etag = entry.pending.etag;
    let as_compared = |ticket: Ticket| match shortcut {
        Some(Shortcut::StoreWithoutComparing) => Ticket { etag: old_etag, ..ticket },
        _ => ticket,
    };
    match command.step.clone() {
        Step::Open(_) | Step::Apply(..) if !entry.has_home => {}
        Step::Open(intent) => {
            let mut ticket = entry.open(&id, intent.clone(), at);
            match shortcut {
                Some(Shortcut::NoEtagWhenAbsent) if entry.row.is_none() => ticket.etag = 0,
                Some(Shortcut::OpenWithoutNewEtag) => {
                    entry.pending.etag = old_etag;
                    ticket.etag = old_etag;
                }
                Some(Shortcut::TicketFromBeforeOpening) => ticket.etag = old_etag,
                _ => {}
            }
            return Sequel::Forward(ticket, intent);
        }
        Step::Answer(ticket, intent, verdict) => {
            if entry.answer(as_compared(ticket), &intent, verdict, Envelope::default, at).is_some() {
                return Sequel::Await;
            }
        }
        Step::Claim => return Sequel::Calls(entry.claim(at)),
        Step::Hurry => return Sequel::Calls(Vec::from_iter(entry.hurry(at))),
        Step::Polled(operation, progress) => entry.polled(operation, progress, at),
        Step::Sighted(ticket, sighting) => {
            // A shortcut that alters the ticket is not meant to leave its lease behind.
            if as_compared(ticket) != ticket {
                entry.end_requery(ticket);
            }
            entry.requeried(as_compared(ticket), sighting, at);
        }
        Step::ParentRemoved(page) if shortcut == Some(Shortcut::DropChildrenUnchecked) => {
            entry.forget(&page.value.origin, at);
        }
        Step::ParentRemoved(page) => {
            entry.parent_removed(&page.value, at);
        }
        Step::Apply(intent, outcome) => {
            entry.apply(&id, &intent, &outcome, at);
        }
        Step::Unrecord(ticket) => {
            entry.take(ticket.number);
        }
    }
    Sequel::Nothing
}

/// Undoes what a step has done, as far as the shortcut would not have done it.
fn spoil(entry: &mut Entry, before: &Rows, shortcut: Option<Shortcut>) {
    let old_etag = before.pending().map(|pending| pending.etag);
    let has_stored = old_etag.is_some_and(|etag| etag != entry.pending.etag);
    let has_same_value = before.row().map(|row| &row.item.tags) == entry.row.as_ref().map(|row| &row.item.tags);
    let pending = &mut entry.pending;
    match shortcut {
        Some(Shortcut::KeepEtagOfSameValue) if has_stored && has_same_value => pending.etag = old_etag.unwrap(),
        Some(Shortcut::NoEtagWhenAbsent) if entry.row.is_none() => pending.etag = 0,
        Some(Shortcut::OneMarkerPerResource) if has_stored => {
            pending.operations.retain(|op| op.phase != Phase::Forwarding);
        }
        _ => {}
    }
}
