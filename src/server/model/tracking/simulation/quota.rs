//! A quota of one place, for which an outside resource and a built-in one compete.

use super::Checked;
use super::database::Rows;
use super::shortcut::Shortcut;
use super::turns::{Command, Step};
use super::world::{RESOURCES, Scene, World};
use crate::arm::Verb;

const LIMIT: usize = 1;

pub fn claims_place(command: &Command, rows: &Rows) -> bool {
    let (Step::Open(intent) | Step::Apply(intent, _)) = &command.step else { return false };
    intent.verb == Verb::Put && !rows.entry(command.target).is_counted()
}

impl World {
    pub fn is_quota_full(&self) -> bool {
        let is_counted = |target: &usize| {
            let entry = self.database.resources[*target].entry(*target);
            if self.takes(Shortcut::QuotaCountsOnlyRows) { entry.row.is_some() } else { entry.is_counted() }
        };
        self.scene == Scene::Quota && (0..RESOURCES).filter(is_counted).count() >= LIMIT
    }

    /// What the providers really have must fit at every moment.
    pub fn check_quota(&self) -> Checked {
        let existing = self.provider.truths.iter().filter(|truth| truth.resource.is_some()).count();
        if self.scene == Scene::Quota && existing > LIMIT {
            return Err(format!("the quota is passed, with {existing} resources"));
        }
        Ok(())
    }
}
