//! The rules about time, which would be slow to show against a real server.

use std::sync::Arc;

use super::*;
use crate::arm::reply::{Envelope, Poll, PollStyle, Progress, Setback, Sighting, Verdict};
use crate::arm::time::{DAY, MINUTE, Millis, SECOND};
use crate::arm::{Change, ErrorDetail, ResourceId, Verb};

pub fn id() -> ResourceId {
    static ID: std::sync::LazyLock<ResourceId> =
        std::sync::LazyLock::new(|| "/planes/radius/p/resourcegroups/g/providers/A.B/c/d".parse().unwrap());
    ID.clone()
}

pub fn moment() -> Moment {
    Moment::new(Serial::new(0, 0), MINUTE, DAY)
}

pub fn intent(verb: Verb) -> Intent {
    Intent { verb, version: "v1".into(), origin: Arc::default() }
}

pub fn resource(value: &str, state: &str) -> Envelope {
    Envelope { tags: [("v".into(), value.into())].into(), state: Some(state.into()), ..Envelope::default() }
}

struct Bench(Entry, Moment);

fn down() -> Setback {
    ErrorDetail::new("Down", "down").into()
}

fn polling() -> Verdict {
    Verdict::Running {
        poll: Some(Poll { style: PollStyle::Location, url: "/op".into() }),
        resource: None,
        retry_after: None,
    }
}

impl Bench {
    fn new() -> Self {
        Self(Entry::new(None, Pending::new(id())), moment())
    }

    fn write(&mut self, verb: Verb, verdict: Verdict) {
        let ticket = self.0.open(&id(), intent(verb), &mut self.1);
        self.0.answer(ticket, &intent(verb), verdict, Envelope::default, &mut self.1);
    }

    /// Answers every call up to `until` in the same way. Returns the seconds at which the resource was read.
    fn run(&mut self, until: Millis, progress: &Progress, sighting: &Sighting) -> Vec<Millis> {
        let (Self(entry, at), mut reads) = (self, Vec::new());
        while let Some(due) = entry.pending.due().filter(|due| *due <= until) {
            at.now = at.now.max(due);
            for task in entry.claim(at) {
                match task {
                    Task::Poll { operation, .. } => entry.polled(operation, progress.clone(), at),
                    Task::Requery { ticket, .. } => {
                        reads.push(at.now / SECOND);
                        entry.requeried(ticket, sighting.clone(), at);
                    }
                }
            }
        }
        reads
    }

    fn state(&self) -> Option<&str> {
        self.0.row.as_ref().map(|row| row.item.provisioning_state.as_str())
    }
}

#[test]
fn an_unknown_write_is_looked_for_now_at_its_deadline_and_then_at_doubling_intervals() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, Verdict::Unknown(down().error));
    assert_eq!(bench.run(MINUTE, &Progress::Succeeded, &Ok(None)), [0]);
    assert!(bench.0.pending.holds());
    assert_eq!(bench.run(70 * SECOND, &Progress::Succeeded, &Ok(None)), [61, 63, 67]);
    assert!(!bench.0.pending.holds());
    assert_eq!(bench.run(DAY, &Progress::Succeeded, &Ok(None)), [75, 91, 123, 187, 315, 571, 661]);
    assert_eq!(bench.0.pending.due(), None);
}

#[test]
fn retries_against_a_dead_provider_pile_nothing_up_and_end_as_one_failure() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, Verdict::Stored(resource("x", "Succeeded")));
    for _ in 0..1000 {
        bench.write(Verb::Put, Verdict::Unknown(down().error));
        bench.write(Verb::Action, Verdict::Done);
        bench.run(bench.1.now + SECOND, &Progress::Succeeded, &Err(down()));
        assert!(bench.0.pending.operations.len() <= 2);
    }
    bench.run(DAY + 60 * MINUTE, &Progress::Succeeded, &Err(down()));
    let [failure] = &bench.0.pending.operations[..] else { panic!("{:?}", bench.0.pending) };
    assert_eq!((&failure.phase, bench.state()), (&Phase::Failed, Some("Succeeded")));
    bench.run(3 * DAY, &Progress::Succeeded, &Err(down()));
    assert_eq!((bench.0.pending.due(), bench.state()), (None, Some("Succeeded")));
}

#[test]
fn a_get_that_contradicts_the_provider_is_believed_only_after_some_seconds() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, polling());
    assert!(bench.run(3 * SECOND, &Progress::Succeeded, &Ok(None)).len() > 3);
    assert_eq!(bench.state(), Some("Accepted"));
    bench.run(10 * SECOND, &Progress::Succeeded, &Ok(None));
    assert_eq!((bench.state(), bench.0.pending.due()), (None, None));
}

#[test]
fn a_create_that_was_only_accepted_may_answer_404_for_minutes() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, Verdict::Running { poll: None, resource: None, retry_after: None });
    bench.run(5 * MINUTE, &Progress::Succeeded, &Ok(None));
    assert_eq!(bench.state(), Some("Accepted"));
    bench.run(6 * MINUTE, &Progress::Succeeded, &Ok(Some(resource("x", "Succeeded"))));
    assert_eq!((bench.state(), bench.0.pending.due()), (Some("Succeeded"), None));
}

#[test]
fn a_poll_that_keeps_failing_leaves_it_to_the_resource() {
    let mut bench = Bench::new();
    bench.write(Verb::Delete, polling());
    let failed = Ok(Some(resource("x", "Failed")));
    assert_eq!(bench.run(6 * SECOND, &Progress::Retry(Setback { may_be_outcome: true, ..down() }), &failed), [0; 0]);
    bench.run(15 * SECOND, &Progress::Retry(Setback { may_be_outcome: true, ..down() }), &failed);
    assert_eq!(bench.state(), Some("Failed"));
    bench.run(DAY, &Progress::Retry(Setback { may_be_outcome: true, ..down() }), &failed);
    assert_eq!(bench.0.pending.due(), None);
}

#[test]
fn a_find_whose_group_is_gone_is_reported_and_not_listed() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, Verdict::Unknown(down().error));
    bench.0.has_home = false;
    bench.run(SECOND, &Progress::Succeeded, &Ok(Some(resource("x", "Succeeded"))));
    assert_eq!(
        (bench.state(), bench.0.pending.last_error().map(|error| error.code.as_str())),
        (None, Some("Orphaned"))
    );
}

#[test]
fn a_provider_that_cannot_be_polled_is_still_taken_to_be_working() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, polling());
    bench.run(5 * MINUTE, &Progress::Retry(down()), &Ok(None));
    assert_eq!(bench.state(), Some("Accepted"));
}

#[test]
fn an_overtaken_delete_no_longer_marks_the_row_and_is_polled_at_once() {
    let mut bench = Bench::new();
    bench.write(Verb::Delete, polling());
    bench.write(Verb::Put, Verdict::Stored(resource("x", "Succeeded")));
    assert_eq!(bench.0.pending.due(), Some(0));
    bench.write(Verb::Action, Verdict::Done);
    bench.run(0, &Progress::Retry(down()), &Ok(Some(resource("x", "Succeeded"))));
    assert_eq!(bench.state(), Some("Succeeded"));
}

#[test]
fn a_lost_write_that_nothing_shows_is_announced_once() {
    let mut bench = Bench::new();
    bench.write(Verb::Put, Verdict::Stored(resource("x", "Succeeded")));
    bench.write(Verb::Put, Verdict::Unknown(down().error));
    bench.run(DAY, &Progress::Succeeded, &Ok(Some(resource("x", "Succeeded"))));
    assert_eq!(
        bench.0.announcements.iter().map(|event| event.change).collect::<Vec<_>>(),
        [Change::Created, Change::Updated]
    );
}

#[test]
fn a_resource_is_asked_for_and_listed_as_its_put_spelled_it() {
    let other: ResourceId = id().key().parse().unwrap();
    // A claim of the queue that finds nothing, then a DELETE that is still on its way.
    for spelling_of_delete in [id(), other.clone()] {
        let mut entry = Entry::new(None, Pending::new(other.clone()));
        let mut at = moment();
        entry.begin_step(&spelling_of_delete, &mut at);
        entry.open(&spelling_of_delete, intent(Verb::Delete), &mut at);
        assert_eq!(entry.id().as_str(), spelling_of_delete.as_str());

        let mut bench = Bench(entry, at);
        bench.write(Verb::Put, Verdict::Stored(resource("x", "Succeeded")));
        assert_eq!(bench.0.row.unwrap().item.id.as_str(), id().as_str());
    }
}
