//! The job that checks a removed parent's children, with one child to a page.

use super::super::ChildCheck;
use super::Checked;
use super::database::{Versioned, reloaded};
use super::shortcut::Shortcut;
use super::turns::Step;
use super::world::{CHILDREN, Message, World, id_of};

/// The job, as it was when a replica began on a page.
pub type Page = Versioned<ChildCheck>;

fn first_child(page: &Page, is_found: impl Fn(usize) -> bool) -> Option<usize> {
    CHILDREN.into_iter().find(|child| id_of(*child).key() > page.value.done.as_str() && is_found(*child))
}

impl World {
    pub fn has_children(&self) -> bool {
        let mut children = CHILDREN.iter().map(|child| &self.database.resources[*child]);
        children.any(|rows| rows.listed.is_some() || rows.work.is_some())
    }

    pub fn store_child_check(&mut self, check: &ChildCheck) {
        let version = self.database.next_number();
        self.database.child_check = Some(Versioned { value: reloaded(check), version });
    }

    /// Reads the operations. The rows are read in a later step.
    pub fn begin_page(&mut self) -> Checked {
        let Some(page) = self.database.child_check.clone() else { return Ok(()) };
        let mut first_open = first_child(&page, |child| self.database.resources[child].work.is_some());
        if self.takes(Shortcut::CheckOnlyListedChildren) {
            first_open = None;
        }
        self.soon(Message::ListChildren(page, first_open))
    }

    pub fn list_children(&mut self, page: Page, first_open: Option<usize>) -> Checked {
        let is_found = |child: usize| first_open == Some(child) || self.database.resources[child].listed.is_some();
        match first_child(&page, is_found) {
            Some(child) => self.submit(child, Step::ParentRemoved(page)),
            None => self.soon(Message::SavePage(page, None)),
        }
    }

    /// With no child checked, the job is over.
    pub fn save_page(&mut self, page: Page, checked: Option<usize>) {
        let is_held = self.database.child_check.as_ref().is_some_and(|job| job.version == page.version);
        if !is_held {
            return;
        }
        match checked {
            Some(child) => self.store_child_check(&ChildCheck { done: id_of(child).key().into(), ..page.value }),
            None => self.database.child_check = None,
        }
    }
}
