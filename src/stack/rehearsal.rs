//! Asking the server about each write before any is made, so that an apply does not stop halfway.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use serde_json::json;

use super::graph;
use super::plan::{Action, Plan, Risk, Step};
use super::rules::{is_authorization, is_guard};
use crate::arm::{ErrorDetail, ResourceId};
use crate::sdk::client::{Error, WriteOptions};
use crate::sdk::stateful::PROTECTED;

/// What a refusal means for the plan.
enum Finding {
    /// It will have passed by the time of the write, or rests on a value that is not known yet.
    Passing,
    /// Another caller could apply the plan.
    Forbidden,
    /// The server sees losses that the plan did not.
    Risks(Vec<Risk>),
    /// It is lifted by these steps.
    LiftedBy(Vec<usize>),
    /// It passes once these steps have deleted, or changed, what uses the resource.
    After(Vec<usize>),
    Final,
}

impl Step {
    pub(super) fn write_options(&self) -> WriteOptions {
        let allow_removal = self.risks.iter().map(|risk| risk.id.clone()).collect();
        WriteOptions { allow_removal, ..WriteOptions::default() }
    }
}

/// The IDs in a refusal and its details.
fn mentioned(refusal: &ErrorDetail) -> Vec<ResourceId> {
    let mut ids = Vec::new();
    for detail in refusal.details.iter().chain([refusal]) {
        let words = detail.message.split_whitespace().map(|word| word.trim_end_matches(['.', ',', ';', ':']));
        ids.extend(words.chain(detail.target.as_deref()).filter_map(|word| word.parse::<ResourceId>().ok()));
    }
    ids
}

fn risks_in(refusal: &ErrorDetail) -> Vec<Risk> {
    let risk =
        |loss: &ErrorDetail| Some(Risk { id: loss.target.as_ref()?.parse().ok()?, reason: loss.message.clone() });
    refusal.details.iter().filter_map(risk).collect()
}

impl Plan {
    pub(super) async fn rehearse(&mut self) -> anyhow::Result<()> {
        let refusals = self.gather_refusals().await?;
        let writes = self.steps.iter().enumerate().filter(|(_, step)| step.action.is_change());
        let writes = writes.filter(|(_, step)| step.action != Action::Detach);
        let changed: HashMap<_, _> = writes.map(|(index, step)| (step.id.clone(), index)).collect();
        let mut failures = Vec::new();
        let mut forbidden = Vec::new();
        for (index, refusal) in refusals {
            match self.judge(index, &refusal, &changed) {
                Finding::Passing => {}
                Finding::Forbidden => forbidden.push(format!("{}: {}", self.steps[index].key, refusal.message)),
                Finding::Risks(risks) => self.steps[index].risks.extend(risks),
                // Only a lock that leaves lifts the refusal of a deletion, and that goes first in any case.
                Finding::LiftedBy(_) if self.steps[index].action == Action::Delete => {}
                Finding::LiftedBy(guards) => self.urgent.extend(guards),
                Finding::After(users) => self.delete_after(index, &users),
                Finding::Final => failures.push((index, anyhow::anyhow!("{refusal}"))),
            }
        }
        let failures = failures.into_iter().map(|(index, error)| (self.steps[index].key.as_str(), error));
        self.ensure_none_failed("nothing was changed, since the server would refuse this", failures.collect())?;
        if let Some(first) = forbidden.first() {
            let others = forbidden.len() - 1;
            let more = if others > 0 { format!(" The same holds for {others} more.") } else { String::new() };
            self.remarks.lock().obstacles.insert(format!("{first}{more}"));
        }
        self.check_quotas(&changed).await
    }

    /// By the index of the step.
    async fn gather_refusals(&self) -> anyhow::Result<BTreeMap<usize, ErrorDetail>> {
        let refusals = Mutex::new(BTreeMap::new());
        let attempt = async |index: usize| {
            let answer = async {
                match self.try_step(index).await {
                    Err(Error::Api(refusal)) if refusal.status.is_client_error() && refusal.status != 429 => {
                        refusals.lock().insert(index, *refusal.detail);
                        Ok(())
                    }
                    other => other,
                }
            };
            self.timeouts.reading(answer).await
        };
        let failures = graph::run(&vec![Vec::new(); self.steps.len()], attempt).await;
        let failures = failures.into_iter().map(|(index, error)| (self.steps[index].key.as_str(), error));
        self.ensure_none_failed("nothing was changed", failures.collect())?;
        Ok(refusals.into_inner())
    }

    async fn try_step(&self, index: usize) -> Result<(), Error> {
        let client = self.stack.client.dry_run();
        let step = &self.steps[index];
        if let Some(wanted) = self.resolved.resources.get(index) {
            let request = self.known.lock()[index].request.take();
            if let Some(request) = request {
                request.send(&client, wanted, &step.write_options()).await?;
            }
        } else if step.action == Action::Delete {
            let member = &self.leaving[index - self.resolved.resources.len()];
            client.delete(&step.id, &self.version_of(member), &step.write_options()).await?;
        }
        Ok(())
    }

    fn judge(&self, index: usize, refusal: &ErrorDetail, changed: &HashMap<ResourceId, usize>) -> Finding {
        let wanted = self.resolved.resources.get(index);
        let is_known = wanted.is_none() || self.known.lock()[index].wanted.unknown.is_empty();
        let is_ready = is_known && wanted.is_none_or(|wanted| self.has_all_it_needs(wanted));
        let mut named = mentioned(refusal);
        named.retain(|id| *id != self.steps[index].id);
        match refusal.code.as_str() {
            "AuthorizationFailed" => Finding::Forbidden,
            PROTECTED if !refusal.details.is_empty() => Finding::Risks(risks_in(refusal)),
            "RequestDisallowedByPolicy" if !is_known => Finding::Passing,
            "ScopeLocked" | "RequestDisallowedByPolicy" | "QuotaExceeded" => {
                let lifting =
                    |guard: &ResourceId| changed.get(guard).copied().filter(|step| self.may_lift(*step, index));
                let guards: Option<Vec<_>> = named.iter().filter(|id| is_guard(id)).map(lifting).collect();
                guards.filter(|guards| !guards.is_empty()).map_or(Finding::Final, Finding::LiftedBy)
            }
            // An operation that is still running, or an assignment of a role that leaves.
            "Conflict" | "ResourceInUse" => {
                let has_hidden_users = refusal.code == "ResourceInUse" && named.is_empty();
                let letting_go = |user| changed.get(user).copied().filter(|step| !self.refers_to(*step, index));
                let users: Option<Vec<_>> = named.iter().map(letting_go).collect();
                users.filter(|_| !has_hidden_users).map_or(Finding::Final, Finding::After)
            }
            "ResourceGroupBeingDeleted" => Finding::Final,
            _ if is_ready => Finding::Final,
            _ => Finding::Passing,
        }
    }

    /// Whether the body that one step writes has the ID of another's resource.
    fn refers_to(&self, user: usize, used: usize) -> bool {
        let id = json!(self.steps[used].id.key()).to_string();
        self.known.lock().get(user).is_some_and(|known| known.wanted.value.to_string().to_lowercase().contains(&id))
    }

    /// The file may have named the resource by its ID, with no reference that would order the deletions.
    fn delete_after(&mut self, used: usize, users: &[usize]) {
        let first_leaving = self.resolved.resources.len();
        for user in users.iter().filter_map(|user| user.checked_sub(first_leaving)) {
            self.leaving[user].depends_on.push(self.steps[used].key.clone());
        }
    }

    /// Whether the step of a lock, policy or quota could let another step through, if it were made first.
    fn may_lift(&self, guard: usize, refused: usize) -> bool {
        if self.steps[guard].action == Action::Delete {
            return true;
        }
        let body = &self.known.lock()[guard].wanted;
        let is_lock = is_authorization(&self.steps[guard].id, "locks");
        let is_deletion = self.steps[refused].action == Action::Delete;
        let still_locks = is_lock && (is_deletion || body.value["properties"]["level"] == "ReadOnly");
        body.unknown.is_empty() && !still_locks
    }
}
