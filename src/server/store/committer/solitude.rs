//! Noticing that a writer has PostgreSQL to itself. All conditions of a commit then come down to one: that this is
//! still so. If it is not, the whole commit is decided again, so a writer relies on it only after a long streak.

use crate::server::store::commit::Committed;

const STREAK: usize = 32;

#[derive(Default)]
pub(super) struct Solitude {
    /// The last number that this writer drew.
    last_number: i64,
    /// How many of its commits in a row had no other between them.
    streak: usize,
}

impl Solitude {
    /// The number that the next commit must follow, if that is all that it needs to check.
    pub fn last_number(&self) -> Option<i64> {
        (self.streak >= STREAK).then_some(self.last_number)
    }

    /// What was loaded before then may have been changed by another writer, unnoticed.
    pub fn has_just_begun(&self) -> bool {
        self.streak == STREAK
    }

    pub fn note_load(&mut self, number: i64) {
        if number != self.last_number {
            self.streak = 0;
        }
    }

    pub fn note_commit(&mut self, done: &Committed, has_missed_records: bool) {
        let is_undisturbed = done.version == self.last_number + 1 && !has_missed_records;
        self.streak = if is_undisturbed { self.streak + 1 } else { 0 };
        self.last_number = done.number;
    }
}
