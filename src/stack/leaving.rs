//! Planning the steps of the members that leave the stack.

use std::collections::HashMap;

use anyhow::bail;
use serde_json::{Value, json};

use super::plan::{Action, Plan, Risk, Step};
use crate::arm::{Item, ResourceId};
use crate::sdk::stack_record::Member;
use crate::sdk::stateful::{DELETION_REASON, is_retained};

impl Plan {
    pub(super) async fn consider_leaving(&self, member: &Member, is_retained_by_caller: bool) -> anyhow::Result<Step> {
        let mut step = Step {
            key: member.key.clone(),
            id: member.id.clone(),
            action: Action::Detach,
            changes: Vec::new(),
            risks: Vec::new(),
        };
        let read = async |id: &ResourceId, version: &str| {
            self.timeouts.reading(self.stack.client.get::<Value>(id, version)).await
        };
        // A type that is no longer registered has no resources.
        if is_retained_by_caller || self.resolved.type_of(&member.id).is_none() {
            return Ok(step);
        }
        let Some(live) = read(&member.id, &self.version_of(member)).await? else { return Ok(step) };
        if !self.owns(Some(member)).await? {
            return Ok(step);
        }
        step.action = Action::Delete;
        let is_stateful =
            |id: &ResourceId| self.resolved.type_of(id).is_some_and(|summary| summary.declared.stateful == Some(true));
        step.risks.extend(
            (is_stateful(&member.id) && is_retained(&live))
                .then(|| Risk { id: member.id.clone(), reason: DELETION_REASON.into() }),
        );
        let (prefix, inventory) = (format!("{}/", member.id.key()), &self.inventory);
        let below = inventory[inventory.partition_point(|item| item.id.key() < prefix.as_str())..]
            .iter()
            .take_while(|item| item.id.key().starts_with(&prefix));
        for Item { id, tags, .. } in below.filter(|item| is_stateful(&item.id)) {
            step.risks.extend(
                is_retained(&json!({"tags": tags}))
                    .then(|| Risk { id: id.clone(), reason: "it is stateful, and goes with its parent".into() }),
            );
        }
        Ok(step)
    }

    /// A deletion must not take a child that is to stay. One whose key has a new resource is half of a replacement.
    pub(super) fn relate_deletions(&mut self, retain: &[String]) -> anyhow::Result<()> {
        let deletions = self.steps.iter().filter(|step| step.action == Action::Delete);
        let deleted: HashMap<_, _> = deletions.map(|step| (step.id.key().to_owned(), step.key.clone())).collect();
        for (_, kept) in self
            .steps
            .iter()
            .enumerate()
            .filter(|(index, step)| *index < self.resolved.resources.len() || retain.contains(&step.key))
        {
            if let Some(parent) = kept.id.lineage().find_map(|key| deleted.get(key)) {
                bail!("deleting '{parent}' would take '{}' with it", kept.key);
            }
        }
        for index in deleted.values().filter_map(|key| self.resolved.indexes.get(key)) {
            if let action @ Action::Create = &mut self.steps[*index].action {
                *action = Action::Replace;
            }
        }
        Ok(())
    }

    /// The version that a member was written with, unless that has been withdrawn.
    pub(super) fn version_of(&self, member: &Member) -> String {
        let versions = self
            .resolved
            .type_of(&member.id)
            .map(|summary| &summary.api_versions)
            .filter(|versions| !versions.contains_key(&member.api_version));
        versions.and_then(|versions| versions.keys().next_back()).unwrap_or(&member.api_version).clone()
    }
}
