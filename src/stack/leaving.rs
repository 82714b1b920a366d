//! Planning the steps of the members that leave the stack.

use std::collections::HashMap;

use anyhow::bail;
use serde_json::{Value, json};

use super::plan::{Action, Plan, Risk, Step};
use super::rules::is_record;
use crate::arm::{Item, ResourceId};
use crate::sdk::stack_record::{Member, may_hold};
use crate::sdk::stateful::{DELETION_REASON, is_retained};

impl Plan {
    pub(super) async fn consider_leaving(&self, member: &Member, is_retained_by_caller: bool) -> anyhow::Result<Step> {
        let mut step = Step::new(&member.key, &member.id, Action::Detach);
        // A type that is no longer registered has no resources.
        let is_registered = self.resolved.type_of(&member.id).is_some() || is_record(&member.id);
        // Release 0.1.0 let anyone who could write the record put any ID into it.
        let is_foreign = !may_hold(&self.stack.group, &member.id);
        let is_still_read = self.resolved.resources.iter().any(|wanted| wanted.is_existing && wanted.id == member.id);
        if is_retained_by_caller || !is_registered || is_foreign || is_still_read {
            return Ok(step);
        }
        let version = self.version_of(member);
        let get = self.stack.client.get::<Value>(&member.id, &version);
        let Some(live) = self.timeouts.reading(get).await? else { return Ok(step) };
        if !self.owns(Some(member), &live).await? {
            return Ok(step);
        }
        step.action = Action::Delete;
        if self.is_stateful(&member.id) && is_retained(&live) {
            step.risks.push(Risk { id: member.id.clone(), reason: DELETION_REASON.into() });
        }
        for item in self.items_below(&member.id) {
            if self.is_stateful(&item.id) && is_retained(&json!({"tags": item.tags})) {
                step.risks
                    .push(Risk { id: item.id.clone(), reason: "it is stateful, and goes with its parent".into() });
            }
        }
        Ok(step)
    }

    fn is_stateful(&self, id: &ResourceId) -> bool {
        self.resolved.type_of(id).is_some_and(|summary| summary.declared.stateful == Some(true))
    }

    /// The inventory is sorted by key, so what lies below a resource stands together.
    fn items_below(&self, id: &ResourceId) -> impl Iterator<Item = &Item> {
        let prefix = format!("{}/", id.key());
        let first = self.inventory.partition_point(|item| item.home().key() < prefix.as_str());
        self.inventory[first..].iter().take_while(move |item| item.home().key().starts_with(&prefix))
    }

    /// A deletion must not take a child that is to stay. One whose key has a new resource is half of a replacement.
    pub(super) fn relate_deletions(&mut self, retain: &[String]) -> anyhow::Result<()> {
        let deletions = self.steps.iter().filter(|step| step.action == Action::Delete);
        let deleted: HashMap<_, _> = deletions.map(|step| (step.id.key().to_owned(), step.key.clone())).collect();
        for (index, step) in self.steps.iter().enumerate() {
            let is_wanted = index < self.resolved.resources.len();
            let is_kept = is_wanted || retain.contains(&step.key);
            if is_kept && let Some(parent) = step.id.lineage().find_map(|key| deleted.get(key)) {
                bail!("deleting '{parent}' would take '{}' with it", step.key);
            }
        }
        for key in deleted.values() {
            let Some(&index) = self.resolved.indexes.get(key) else { continue };
            let successor = &mut self.steps[index];
            if successor.action == Action::Create {
                successor.action = Action::Replace;
            }
        }
        Ok(())
    }

    /// The version that a member was written with, unless that has been withdrawn.
    pub(super) fn version_of(&self, member: &Member) -> String {
        if let Some(summary) = self.resolved.type_of(&member.id)
            && !summary.api_versions.contains_key(&member.api_version)
            && let Some(newest) = summary.api_versions.keys().next_back()
        {
            return newest.clone();
        }
        member.api_version.clone()
    }
}
