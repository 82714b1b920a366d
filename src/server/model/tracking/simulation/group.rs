//! Deleting the group, which is searched without a lock and goes only if it is still vacant at the commit.

use super::Checked;
use super::database::Rows;
use super::shortcut::Shortcut;
use super::world::{Message, World};

#[derive(Clone, Copy)]
pub enum Stage {
    SearchRows,
    SearchOperations,
    Commit,
}

fn has_changed_since(rows: &Rows, since: i64) -> bool {
    let is_new_row = rows.row().is_some_and(|row| row.number > since);
    let is_new_work = rows.work.as_ref().is_some_and(|work| work.version > since);
    is_new_row || is_new_work
}

impl World {
    pub fn begin_group_deletion(&mut self) {
        self.messages.push(Message::DeleteGroup { since: self.database.number, stage: Stage::SearchRows });
    }

    /// `since` is the last number that was committed before the search began.
    pub fn delete_group(&mut self, since: i64, stage: Stage) -> Checked {
        let is_in_the_way = |rows: &Rows| match stage {
            Stage::SearchRows => rows.listed.is_some(),
            Stage::SearchOperations if self.takes(Shortcut::VacancyIgnoresOpenWrites) => false,
            Stage::SearchOperations => rows.pending().is_some_and(|pending| pending.holds()),
            Stage::Commit if self.takes(Shortcut::VacancyUncheckedAtCommit) => false,
            Stage::Commit => has_changed_since(rows, since),
        };
        if self.database.resources.iter().any(is_in_the_way) {
            return Ok(());
        }
        match stage {
            Stage::SearchRows => self.soon(Message::DeleteGroup { since, stage: Stage::SearchOperations }),
            Stage::SearchOperations => self.soon(Message::DeleteGroup { since, stage: Stage::Commit }),
            Stage::Commit => {
                self.database.is_group_deleted = true;
                Ok(())
            }
        }
    }
}
