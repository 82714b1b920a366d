//! One schedule: what happens in which order, and what must be true afterwards.

use std::sync::LazyLock;

use super::super::tests::{id, intent, moment};
use super::super::{Moment, Phase, Serial};
use super::Checked;
use super::calls::Call;
use super::children::Page;
use super::database::Database;
use super::group::Stage;
use super::provider::Provider;
use super::shortcut::Shortcut;
use super::turns::{Command, Decision, Read, Replica, Step};
use crate::arm::time::{MINUTE, Millis, SECOND};
use crate::arm::{ResourceId, Verb};

pub const RESOURCES: usize = 4;
pub const PARENT: usize = 0;
pub const CHILDREN: [usize; 2] = [1, 2];
pub const BUILT_IN: usize = 3;
const LARGEST_CLOCK_ERROR: Millis = 400;

pub fn id_of(target: usize) -> ResourceId {
    static IDS: LazyLock<[ResourceId; RESOURCES]> = LazyLock::new(|| {
        ["", "/parts/a", "/parts/b", "-built-in"].map(|end| format!("{}{end}", id()).parse().unwrap())
    });
    IDS[target].clone()
}

/// What a schedule is about. Races are likelier among few resources.
#[derive(Clone, Copy, PartialEq)]
pub enum Scene {
    Single,
    Family,
    Group,
    BuiltIn,
    Quota,
}

impl Scene {
    fn targets(self) -> &'static [usize] {
        match self {
            Self::Single => &[PARENT],
            Self::Family => &[PARENT, CHILDREN[0], CHILDREN[1]],
            Self::Group | Self::Quota => &[PARENT, BUILT_IN],
            Self::BuiltIn => &[BUILT_IN],
        }
    }
}

/// Something that is on its way, and may be overtaken by anything else.
pub enum Message {
    Call { replica: usize, target: usize, call: Call },
    FinishSlowWrite { job: usize, began: Millis },
    Reply(Box<Command>),
    Decide(Box<(Command, Read)>),
    Commit(Box<Decision>),
    ListChildren(Page, Option<usize>),
    SavePage(Page, Option<usize>),
    DeleteGroup { since: i64, stage: Stage },
}

impl Message {
    /// When the provider was given this work, if it is the provider's to do.
    fn asked_at(&self) -> Option<Millis> {
        match self {
            Self::Call { call: Call::Write(ticket, _) | Call::Abandoned(ticket, _), .. } => Some(ticket.began),
            Self::FinishSlowWrite { began, .. } => Some(*began),
            _ => None,
        }
    }
}

/// What the checks remember of a resource's commits.
#[derive(Default)]
pub struct History {
    /// The provider's version that the row last changed to.
    pub listed_version: u32,
    /// The write that the latest commit opened, if it opened one.
    pub just_opened: Option<i64>,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub shortcut: Option<Shortcut>,
    pub now: Millis,
    pub replicas: Vec<Replica>,
    pub database: Database,
    pub provider: Provider,
    pub messages: Vec<Message>,
    pub histories: [History; RESOURCES],
    pub scene: Scene,
    has_faults: bool,
}

impl World {
    pub fn new(seed: u64, shortcut: Option<Shortcut>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let scenes =
            [Scene::Single, Scene::Single, Scene::Family, Scene::Family, Scene::Group, Scene::BuiltIn, Scene::Quota];
        let any_scene = rng.choice(scenes).unwrap();
        let mut replicas = Vec::new();
        for start in 0..rng.i64(2..=3) {
            replicas.push(Replica {
                at: Moment { serial: Serial::new(rng.i64(10..50), start), ..moment() },
                clock_error: rng.i64(-LARGEST_CLOCK_ERROR..=LARGEST_CLOCK_ERROR),
                kept: Default::default(),
            });
        }
        Self {
            rng,
            shortcut,
            now: MINUTE,
            replicas,
            database: Database::default(),
            provider: Provider::default(),
            messages: Vec::new(),
            histories: Default::default(),
            scene: shortcut.map_or(any_scene, Shortcut::scene),
            has_faults: false,
        }
    }

    pub fn run(mut self) -> Checked {
        if self.scene == Scene::Family {
            for target in [PARENT, self.rng.choice(CHILDREN).unwrap()] {
                self.submit(target, Step::Open(intent(Verb::Put)))?;
                self.come_to_rest()?;
            }
        }
        self.has_faults = self.rng.u32(..4) > 0;
        self.stir()?;
        self.has_faults = false;
        self.come_to_rest()?;
        self.check_at_rest()
    }

    pub fn takes(&self, shortcut: Shortcut) -> bool {
        self.shortcut == Some(shortcut)
    }

    pub fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    pub fn any_replica(&mut self) -> usize {
        self.rng.usize(..self.replicas.len())
    }

    fn any_target(&mut self) -> usize {
        *self.rng.choice(self.scene.targets()).unwrap()
    }

    /// Delivers a message that is most often too quick to be overtaken.
    pub fn soon(&mut self, message: Message) -> Checked {
        if self.rng.u32(..4) > 0 {
            return self.deliver(message);
        }
        self.messages.push(message);
        Ok(())
    }

    fn deliver(&mut self, message: Message) -> Checked {
        match message {
            Message::Call { replica, target, call } => self.receive_call(replica, target, call)?,
            Message::FinishSlowWrite { job, .. } => self.provider.finish_slow_write(job, &mut self.rng),
            Message::Reply(command) => self.receive_reply(*command)?,
            Message::Decide(turn) => {
                let (command, read) = *turn;
                self.decide(command, read)?;
            }
            Message::Commit(decision) => self.commit(*decision)?,
            Message::ListChildren(page, first_open) => self.list_children(page, first_open)?,
            Message::SavePage(page, checked) => self.save_page(page, checked),
            Message::DeleteGroup { since, stage } => self.delete_group(since, stage)?,
        }
        self.check_quota()
    }

    fn deliver_any(&mut self) -> Checked {
        let message = self.messages.swap_remove(self.rng.usize(..self.messages.len()));
        self.deliver(message)
    }

    /// Lets time pass. The one thing assumed of a provider is that it acts within minutes.
    fn wait(&mut self, span: Millis) -> Checked {
        let limit = self.now + span - 3 * MINUTE;
        let is_overdue = |message: &Message| message.asked_at().is_some_and(|asked| asked < limit);
        while let Some(index) = self.messages.iter().position(is_overdue) {
            let message = self.messages.swap_remove(index);
            self.deliver(message)?;
        }
        self.now += span;
        Ok(())
    }

    fn begin_write(&mut self) -> Checked {
        let verbs = [Verb::Put, Verb::Put, Verb::Put, Verb::Delete, Verb::Delete, Verb::Action];
        let verb = self.rng.choice(verbs).unwrap();
        let target = self.any_target();
        match verb {
            _ if target != BUILT_IN => self.submit(target, Step::Open(intent(verb))),
            Verb::Delete => self.delete_built_in(),
            _ => {
                let state = self.rng.choice(["Succeeded", "Updating"]).unwrap();
                self.put_built_in(state)
            }
        }
    }

    /// Writes, claims, jobs, waits and deliveries, in a random order.
    fn stir(&mut self) -> Checked {
        let mut writes_left = self.rng.usize(2..6 + self.scene.targets().len());
        for _ in 0..self.rng.u32(10..100) {
            match self.rng.u32(..14) {
                0..3 if writes_left > 0 => {
                    writes_left -= 1;
                    self.begin_write()?;
                }
                3 | 4 => {
                    let target = self.any_target();
                    let step = if self.rng.bool() { Step::Hurry } else { Step::Claim };
                    self.submit(target, step)?;
                }
                5 => {
                    let span = self.rng.choice([100, 700, 5 * SECOND, 70 * SECOND]).unwrap();
                    self.wait(span)?;
                }
                6 if self.scene == Scene::Group => self.begin_group_deletion(),
                6 | 7 if self.database.child_check.is_some() => self.begin_page()?,
                _ if !self.messages.is_empty() => self.deliver_any()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// When an operation that is still open is next due, and of which resource.
    fn next_due(&self) -> Option<(Millis, usize)> {
        let due = |target: usize| {
            let pending = self.database.resources[target].pending()?;
            let is_open = pending.operations.iter().any(|op| op.phase != Phase::Failed);
            is_open.then_some((pending.due()?, target))
        };
        (0..RESOURCES).filter_map(due).min()
    }

    fn come_to_rest(&mut self) -> Checked {
        for _ in 0..5000 {
            if !self.messages.is_empty() {
                self.deliver_any()?;
            } else if self.database.child_check.is_some() {
                self.begin_page()?;
            } else if let Some((due, target)) = self.next_due() {
                self.wait((due + LARGEST_CLOCK_ERROR - self.now).max(0))?;
                self.submit(target, Step::Claim)?;
            } else {
                return Ok(());
            }
        }
        Err("it never comes to rest".into())
    }

    fn difference(&self, target: usize) -> Option<String> {
        match (self.database.resources[target].row(), &self.provider.truths[target].resource) {
            (None, None) => None,
            (Some(row), Some(truth)) if !row.differs_from(truth) => None,
            (row, truth) => Some(format!("the row of {} is {row:?}, and the provider has {truth:?}", id_of(target))),
        }
    }

    /// What must hold after every commit.
    pub fn check_commit(&self, target: usize) -> Checked {
        if self.database.is_group_deleted && self.database.resources[target].listed.is_some() {
            return Err(format!("the row of {} is in a deleted group", id_of(target)));
        }
        self.difference(BUILT_IN).map_or(Ok(()), Err)
    }

    fn check_at_rest(&self) -> Checked {
        for (target, truth) in self.provider.truths.iter().enumerate() {
            self.check_commit(target)?;
            let may_be_orphan = self.database.is_group_deleted && truth.has_landed_late;
            if may_be_orphan {
                continue;
            }
            if let Some(difference) = self.difference(target) {
                return Err(format!("at rest {difference}"));
            }
        }
        Ok(())
    }
}
