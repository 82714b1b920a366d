//! Whether a plan's new resources fit the quotas together. A rehearsal shows only that each fits by itself.

use std::collections::HashMap;

use anyhow::ensure;
use serde_json::Value;

use super::plan::Plan;
use super::rules::is_record;
use crate::arm::wildcard::matches;
use crate::arm::{ResourceId, is_within};

/// How many of these types, which are in lower case, a quota counts.
fn counted(quota: &Value, types: &[String]) -> u64 {
    let patterns = quota["properties"]["resourceTypes"].as_array().into_iter().flatten();
    let patterns: Vec<_> = patterns.filter_map(Value::as_str).map(str::to_lowercase).collect();
    let is_counted = |name: &&String| patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, name));
    types.iter().filter(is_counted).count() as u64
}

fn number(quota: &Value, name: &str) -> u64 {
    quota["properties"][name].as_u64().unwrap_or_default()
}

impl Plan {
    fn created_types(&self) -> Vec<String> {
        let known = self.known.lock();
        let absent = self.resolved.resources.iter().zip(&*known).filter(|(_, known)| known.live.is_null());
        let ids = absent.map(|(wanted, _)| &wanted.id).filter(|id| !is_record(id));
        ids.map(|id| id.resource_type().to_lowercase()).collect()
    }

    /// Judges by the quotas that the caller may read. `changed` has the index of the step of each ID that changes.
    pub(super) async fn check_quotas(&mut self, changed: &HashMap<ResourceId, usize>) -> anyhow::Result<()> {
        let types = self.created_types();
        if types.is_empty() {
            return Ok(());
        }
        let group = &self.stack.group;
        for quota in self.stack.client.records(&group.plane(), "System.Authorization/quotas").all().await? {
            let id: ResourceId = serde_json::from_value(quota["id"].clone())?;
            let is_over_group = id.parent().is_some_and(|scope| is_within(group.key(), scope.key()));
            let used = number(&quota, "used");
            let added = counted(&quota, &types);
            if !is_over_group || added == 0 || used + added <= number(&quota, "limit") {
                continue;
            }
            let step = changed.get(&id).copied();
            self.urgent.extend(step);
            let planned = match step {
                Some(index) => self.known.lock().get(index).map(|known| known.wanted.value.clone()),
                None => Some(quota),
            };
            // One that leaves the stack limits nothing.
            let Some(planned) = planned else { continue };
            let limit = number(&planned, "limit");
            let added = counted(&planned, &types);
            ensure!(
                added == 0 || used + added <= limit,
                "nothing was changed: the quota {id} has a limit of {limit}, with {used} in use, and the plan adds {added}"
            );
        }
        Ok(())
    }
}
