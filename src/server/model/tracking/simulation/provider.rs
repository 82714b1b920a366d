//! What the providers really have, and how they answer.

use fastrand::Rng;

use super::super::tests::resource;
use super::world::{CHILDREN, PARENT, RESOURCES};
use crate::arm::reply::{Envelope, Poll, PollStyle, Progress, Verdict};
use crate::arm::{ErrorDetail, Verb};

#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub resource: Option<Envelope>,
    /// The provider's own count of changes, which the protocol never sees.
    pub version: u32,
    /// A write arrived after its deadline, when it no longer held up the deletion of its group.
    pub has_landed_late: bool,
}

struct SlowWrite {
    target: usize,
    verb: Verb,
    progress: Progress,
}

#[derive(Default)]
pub struct Provider {
    pub truths: [Truth; RESOURCES],
    slow_writes: Vec<SlowWrite>,
}

pub fn error() -> ErrorDetail {
    ErrorDetail::new("Fault", "injected")
}

pub fn still_running() -> Progress {
    Progress::Running { moved_to: None, retry_after: None }
}

pub fn any_resource(rng: &mut Rng, state: &str) -> Envelope {
    resource(if rng.bool() { "x" } else { "y" }, state)
}

/// The reply to a write that goes on as the slow write `job`.
pub fn accepted(job: usize, resource: Option<Envelope>) -> Verdict {
    let poll = Some(Poll { style: PollStyle::Status, url: job.to_string() });
    Verdict::Running { poll, resource, retry_after: None }
}

pub fn job_of(poll: &Poll) -> usize {
    poll.url.parse().unwrap()
}

impl Provider {
    fn has(&self, target: usize) -> bool {
        self.truths[target].resource.is_some()
    }

    pub fn change(&mut self, target: usize, resource: Option<Envelope>) {
        let truth = &mut self.truths[target];
        truth.resource = resource;
        truth.version += 1;
        if target != PARENT || self.has(PARENT) {
            return;
        }
        for child in CHILDREN {
            if self.has(child) {
                self.change(child, None);
            }
        }
    }

    fn set_state(&mut self, target: usize, state: &str) {
        let old = self.truths[target].resource.clone();
        self.change(target, old.map(|resource| Envelope { state: Some(state.into()), ..resource }));
    }

    pub fn write(&mut self, target: usize, verb: Verb, rng: &mut Rng) -> Verdict {
        let lacks_parent = CHILDREN.contains(&target) && !self.has(PARENT);
        let is_slow = rng.u32(..3) == 0;
        match verb {
            Verb::Put if lacks_parent => Verdict::Rejected { absent: true },
            Verb::Action if !self.has(target) => Verdict::Rejected { absent: true },
            Verb::Put | Verb::Action => {
                let written = any_resource(rng, "Succeeded");
                self.change(target, Some(written.clone()));
                if is_slow {
                    return self.start_slow_write(target, verb, rng);
                }
                let shows_resource = verb == Verb::Put && rng.u32(..5) > 0;
                if shows_resource { Verdict::Stored(written) } else { Verdict::Done }
            }
            _ if self.has(target) && is_slow => self.start_slow_write(target, verb, rng),
            _ => {
                self.change(target, None);
                Verdict::Deleted
            }
        }
    }

    fn start_slow_write(&mut self, target: usize, verb: Verb, rng: &mut Rng) -> Verdict {
        self.set_state(target, if verb == Verb::Delete { "Deleting" } else { "Updating" });
        let job = self.slow_writes.len();
        self.slow_writes.push(SlowWrite { target, verb, progress: still_running() });
        let shows_resource = verb == Verb::Put && rng.bool();
        accepted(job, if shows_resource { self.truths[target].resource.clone() } else { None })
    }

    pub fn finish_slow_write(&mut self, job: usize, rng: &mut Rng) {
        let SlowWrite { target, verb, .. } = self.slow_writes[job];
        let succeeds = rng.u32(..4) > 0;
        self.slow_writes[job].progress = if succeeds { Progress::Succeeded } else { Progress::Failed(error()) };
        if !succeeds {
            self.set_state(target, "Failed");
        } else if verb == Verb::Delete {
            self.change(target, None);
        } else {
            self.set_state(target, "Succeeded");
        }
    }

    pub fn progress(&self, poll: &Poll) -> Progress {
        self.slow_writes[job_of(poll)].progress.clone()
    }
}
