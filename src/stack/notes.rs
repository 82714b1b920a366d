//! How a plan stands to earlier revisions: what it drops of the last, and what it may take on another's word.

use anyhow::ensure;
use serde_json::{Value, json};

use super::deployment::Deployment;
use super::plan::{Action, Plan};
use super::rules::is_record;
use crate::arm::pointer::{dotted, step, touches};
use crate::schema::shape::Shape;
use crate::sdk::stack_record::may_hold;

/// The pointers of the outermost fields of `old` that `is_given` does not find.
fn dropped(old: &Value, pointer: &str, is_given: &impl Fn(&str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for (name, inner) in old.as_object().into_iter().flatten() {
        let field = step(pointer, name);
        if is_given(&field) {
            found.extend(dropped(inner, &field, is_given));
        } else {
            found.push(field);
        }
    }
    found
}

/// The pointers of the given values that the definition neither declares nor uses.
fn unused(deployment: &Deployment) -> Vec<String> {
    let schema = json!(deployment.definition.values_schema);
    let used = deployment.used_values();
    let mut found = Vec::new();
    for given in [&deployment.values, &deployment.sensitive_values] {
        let is_declared = |pointer: &str| Shape::of(&schema).at_pointer(given, pointer).is_declared();
        found.extend(dropped(given, "", &|pointer| touches(&used, pointer) || is_declared(pointer)));
    }
    found
}

impl Plan {
    pub(super) fn add_notes(&self, deployment: &Deployment) {
        let notes = &mut self.remarks.lock().notes;
        for (wanted, known) in self.resolved.resources.iter().zip(&*self.known.lock()) {
            for field in &known.wanted.withheld {
                notes.insert(format!("{}: {} is not recorded, and stays as it is", wanted.key, dotted(field)));
            }
        }
        // A file of values may serve several stacks, so this is no error.
        for value in unused(deployment) {
            notes.insert(format!("the stack neither declares nor uses the value {}", dotted(&value)));
        }
        let Some(last) = self.draft.as_ref().and_then(|draft| draft.last.as_ref()) else { return };
        let number = last.revision.number;
        let is_given = |pointer: &str| deployment.is_given(pointer) || touches(&self.resolved.values.withheld, pointer);
        let mut values = dropped(&last.values, "", &is_given);
        values.extend(last.given_secrets().into_iter().filter(|secret| !is_given(secret)));
        for value in values {
            notes.insert(format!("revision {number} had the value {}, which this plan drops", dotted(&value)));
        }
        for name in last.components.iter().filter(|name| !deployment.components.contains(name)) {
            notes.insert(format!("revision {number} had the component {name}, which this plan drops"));
        }
    }

    /// Any Contributor can write a revision, which must not borrow this caller's rights in other groups.
    pub(super) fn check_inherited_secrets(&self, deployment: &Deployment) -> anyhow::Result<()> {
        let Some(revision) = deployment.inheritance.revision.as_ref() else { return Ok(()) };
        for wanted in &self.resolved.resources {
            let is_outside = !may_hold(&self.stack.group, &wanted.id);
            ensure!(
                revision.is_by_caller || !(is_outside && wanted.shares_secrets),
                "revision {} is by {}, and would read the secrets of {} with your rights; use the file and its values",
                revision.number,
                revision.created_by,
                wanted.id
            );
        }
        Ok(())
    }

    /// Nor may it borrow an Owner's right to change roles, locks and the like.
    pub(super) fn check_inherited_records(&self, deployment: &Deployment) -> anyhow::Result<()> {
        let Some(revision) = deployment.inheritance.revision.as_ref() else { return Ok(()) };
        for step in self.steps.iter().filter(|step| step.action.is_change() && step.action != Action::Detach) {
            ensure!(
                revision.is_by_caller || revision.is_by_owner || !is_record(&step.id),
                "revision {} is by {}, who was no Owner, and would change {}; use the file and its values",
                revision.number,
                revision.created_by,
                step.id
            );
        }
        Ok(())
    }
}
