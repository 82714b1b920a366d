//! Calls to providers, which may be lost, late, or answered to a replica that has died.

use super::super::tests::intent;
use super::super::{Intent, Outcome, Task, Ticket};
use super::Checked;
use super::provider::{accepted, any_resource, error, job_of, still_running};
use super::shortcut::Shortcut;
use super::turns::{Command, Step};
use super::world::{BUILT_IN, Message, World};
use crate::arm::Verb;
use crate::arm::reply::{Envelope, Poll, Progress, Setback, Verdict};

pub enum Call {
    Write(Ticket, Intent),
    /// A write whose sender has given up or died.
    Abandoned(Ticket, Verb),
    Task(Task),
}

impl World {
    pub fn send(&mut self, replica: usize, target: usize, call: Call) {
        self.messages.push(Message::Call { replica, target, call });
    }

    pub fn receive_call(&mut self, replica: usize, target: usize, call: Call) -> Checked {
        let mut shown_version = None;
        let step = match call {
            Call::Abandoned(ticket, verb) => {
                self.land(target, ticket, verb);
                return Ok(());
            }
            Call::Write(ticket, intent) if self.is_unlucky(8) => {
                if self.rng.bool() {
                    self.send(replica, target, Call::Abandoned(ticket, intent.verb));
                }
                Step::Answer(ticket, intent, Verdict::Unknown(error()))
            }
            Call::Write(ticket, intent) if self.is_unlucky(10) => {
                Step::Answer(ticket, intent, Verdict::Rejected { absent: false })
            }
            Call::Write(ticket, intent) => {
                let verdict = self.land(target, ticket, intent.verb);
                let shows_state = !matches!(verdict, Verdict::Running { resource: None, .. });
                if shows_state {
                    shown_version = Some(self.provider.truths[target].version);
                }
                Step::Answer(ticket, intent, if self.is_unlucky(8) { Verdict::Unknown(error()) } else { verdict })
            }
            Call::Task(_) if self.is_unlucky(10) => return Ok(()),
            Call::Task(Task::Poll { operation, poll, .. }) => Step::Polled(operation, self.poll(target, &poll)?),
            Call::Task(Task::Requery { ticket, .. }) if self.is_unlucky(8) => {
                Step::Sighted(ticket, Err(Setback::from(error())))
            }
            Call::Task(Task::Requery { ticket, .. }) => {
                let truth = &self.provider.truths[target];
                shown_version = Some(truth.version);
                Step::Sighted(ticket, Ok(truth.resource.clone()))
            }
        };
        self.messages.push(Message::Reply(Box::new(Command { replica, target, step, shown_version })));
        Ok(())
    }

    pub fn receive_reply(&mut self, command: Command) -> Checked {
        let has_died = self.is_unlucky(8);
        match command.step {
            _ if !has_died => self.begin_turn(command),
            Step::Answer(ticket, ..) if self.takes(Shortcut::RecordAfterForwarding) => {
                self.submit(command.target, Step::Unrecord(ticket))
            }
            _ => Ok(()),
        }
    }

    fn land(&mut self, target: usize, ticket: Ticket, verb: Verb) -> Verdict {
        let fastest_clock = self.replicas.iter().map(|replica| replica.clock_error).max().unwrap();
        self.provider.truths[target].has_landed_late |= self.now + fastest_clock >= ticket.expires;
        let verdict = self.provider.write(target, verb, &mut self.rng);
        if let Verdict::Running { poll: Some(poll), .. } = &verdict {
            self.messages.push(Message::FinishSlowWrite { job: job_of(poll), began: self.now });
        }
        verdict
    }

    fn poll(&mut self, target: usize, poll: &Poll) -> Result<Progress, String> {
        if target == BUILT_IN {
            return self.poll_built_in();
        }
        if self.is_unlucky(8) {
            return Ok(Progress::Retry(error().into()));
        }
        if self.is_unlucky(12) {
            return Ok(Progress::Lost(error()));
        }
        Ok(self.provider.progress(poll))
    }

    fn poll_built_in(&mut self) -> Result<Progress, String> {
        let is_running = self.provider.truths[BUILT_IN].resource.as_ref().is_some_and(Envelope::is_running);
        if !is_running {
            return Ok(Progress::Succeeded);
        }
        // Its operator reports that it is done.
        self.put_built_in("Succeeded")?;
        Ok(still_running())
    }

    pub fn put_built_in(&mut self, state: &str) -> Checked {
        let resource = any_resource(&mut self.rng, state);
        let shown = resource.clone();
        let verdict = if resource.is_running() { accepted(0, Some(shown)) } else { Verdict::Stored(shown) };
        self.submit(
            BUILT_IN,
            Step::Apply(intent(Verb::Put), Outcome { verdict, resource: Some(resource), error: None }),
        )
    }

    pub fn delete_built_in(&mut self) -> Checked {
        let outcome = Outcome { verdict: Verdict::Deleted, resource: None, error: None };
        self.submit(BUILT_IN, Step::Apply(intent(Verb::Delete), outcome))
    }
}
