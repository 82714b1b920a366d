//! Planning the step of a resource that the deployment wants.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::diff::{Difference, FieldChange};
use super::plan::{Action, Known, Plan, Risk, Step, provisioning_state};
use super::resolve::Wanted;
use super::rules::Keeper;
use super::secrets::{Revealed, item_around};
use super::template::Rendered;
use crate::arm::pointer::{self, dotted, from_dotted, touches};
use crate::arm::text::text_of;
use crate::arm::{Verb, is_terminal, is_within};
use crate::schema::budget::Budget;
use crate::schema::faults::{Cause, Fault};
use crate::schema::sent::Sent;
use crate::sdk::redaction::HIDDEN;
use crate::sdk::stack_record::Member;
use crate::sdk::stateful::{is_retained, removal_reason};

/// What a provider says that it would do with a body.
#[derive(Default)]
struct ProviderPlan {
    changes: Vec<FieldChange>,
    /// The addresses of what it would destroy or replace.
    destroyed: Vec<String>,
}

impl ProviderPlan {
    /// The key in an address may have been made from a sensitive value, so it is hidden if there are any.
    fn read(answer: &Value, has_secrets: bool) -> Self {
        let address = |value: &Value| {
            let address = text_of(value);
            match address.split_once("[\"") {
                Some((name, _)) if has_secrets => format!("{name}[{HIDDEN}]"),
                _ => address,
            }
        };
        let mut changes = Vec::new();
        for change in answer["changes"].as_array().into_iter().flatten() {
            let action = text_of(&change["action"]);
            if action != "read" {
                let after = Some(json!(format!("({action})")));
                changes.push(FieldChange { field: address(&change["address"]), before: None, after });
            }
        }
        let destroyed = answer["destroys"].as_array().into_iter().flatten().map(address).collect();
        Self { changes, destroyed }
    }
}

/// One resource, as it is wanted and as it is.
struct Subject<'a> {
    wanted: &'a Wanted,
    member: Option<&'a Member>,
    body: &'a Rendered,
    live: &'a Value,
    difference: &'a Difference,
    /// The body of the PUT.
    sent: &'a Value,
}

fn had_secrets(member: Option<&Member>) -> bool {
    member.is_some_and(|member| member.fields.values().any(|is_sensitive| *is_sensitive))
}

impl Subject<'_> {
    /// The server checks this too, but only for a caller who may write, and only once all values are known.
    fn check_schema(&self) -> anyhow::Result<()> {
        let Wanted { id, rules, .. } = self.wanted;
        if !rules.declared.is_validated() {
            return Ok(());
        }
        let schema = rules.compiled()?;
        let properties = self.body.value.get("properties").filter(|it| !it.is_null()).cloned().unwrap_or(json!({}));
        let sent = Sent { name: id.name(), properties, is_patch: false };
        // A rule may compare a secret with what it was. One that cannot be read is taken to stay, and the server judges.
        let Revealed { mut live, unreadable, .. } = self.wanted.reveal(self.body, self.live, None);
        for field in &unreadable {
            pointer::insert(&mut live, field, self.body.value.pointer(field).cloned().unwrap_or_default());
        }
        let faults = Budget::FULL.run(|| sent.faults(schema, live.get("properties")));
        let faults = faults.context("its properties are too costly to check against their schema")??;
        let counts = |fault: &&Fault| {
            let is_unknown = touches(&self.body.unknown, &format!("/properties{}", fault.pointer));
            fault.cause != Cause::Misspelled && !is_within(&fault.pointer, "/status") && !is_unknown
        };
        let messages: Vec<_> = faults.iter().filter(counts).map(|fault| fault.detail("properties").message).collect();
        ensure!(messages.is_empty(), "{}", messages.join("; "));
        Ok(())
    }

    /// Refuses to lose a field that a revision did not record, and that cannot be read.
    fn check_left_out(&self, is_written: bool) -> anyhow::Result<()> {
        let keeps_omissions = matches!(self.wanted.rules.keeper, Keeper::Terraform | Keeper::Server);
        for field in &self.body.left_out {
            let is_there = self.live.is_object() && self.member.is_some_and(|it| touches(it.fields.keys(), field));
            let survives = !is_written || (keeps_omissions && item_around(field).is_none());
            ensure!(
                is_there && survives,
                "{} is secret, so the revision does not have it, and it cannot be kept as it is; \
                 give its value again, or apply the file",
                dotted(field)
            );
        }
        Ok(())
    }

    /// The same judgement as the server's guard. A value that is not known yet counts as changed.
    fn removal_reason(&self) -> Option<String> {
        let rules = &self.wanted.rules;
        let mut sent = self.sent.clone();
        let mut live = self.live.clone();
        rules.add_defaults(&mut sent);
        if rules.keeper != Keeper::BuiltIn {
            rules.add_defaults(&mut live);
        }
        removal_reason(Verb::Put, &live, &sent, rules.replaced_if())
    }
}

impl Plan {
    pub(super) async fn consider_wanted(&self, index: usize, member: Option<&Member>) -> anyhow::Result<Step> {
        let wanted = &self.resolved.resources[index];
        let mut body = self.render(wanted)?;
        let live = self.read(wanted, &body, member, None).await?;
        if wanted.is_existing {
            return self.note_existing(index, live);
        }
        let mut step = Step::new(&wanted.key, &wanted.id, Action::Create);
        if live.is_object() && !self.owns(member, &live).await? {
            if self.is_for_drift {
                return Ok(Step { action: Action::Replace, ..step });
            }
            let id = &wanted.id;
            bail!("{id} exists, and is not in this stack; adopt it with `ucp stack import`, or choose another name");
        }
        wanted.keep_withheld(&mut body, &live);
        let difference = self.compare(wanted, &body, &live, member);
        let request = wanted.request(&body, &live, member, &difference);
        let subject =
            Subject { wanted, member, body: &body, live: &live, difference: &difference, sent: &request.body };
        step.changes.clone_from(&difference.changes);
        if live.is_object() {
            self.judge_update(&subject, &mut step).await?;
        }
        let is_final = step.action == Action::NoChange;
        if !self.is_for_drift {
            subject.check_left_out(!is_final)?;
            if !is_final {
                self.check_write(&subject).await?;
            }
        }
        let has_secrets = !body.sensitive.is_empty() || had_secrets(member) || self.follows_secrets(wanted);
        let request = if is_final { None } else { Some(request) };
        self.known.lock()[index] = Known { live, wanted: body, is_final, has_secrets, request };
        Ok(step)
    }

    fn note_existing(&self, index: usize, live: Value) -> anyhow::Result<Step> {
        let wanted = &self.resolved.resources[index];
        ensure!(live.is_object(), "{} is marked as existing, and does not exist", wanted.id);
        // Its provider may show a write-only field even so.
        let shown = Rendered { sensitive: wanted.rules.write_only(&live), ..Rendered::default() };
        self.known.lock()[index] = Known { live, wanted: shown, is_final: true, ..Known::default() };
        Ok(Step::new(&wanted.key, &wanted.id, Action::Read))
    }

    pub(super) fn has_all_it_needs(&self, wanted: &Wanted) -> bool {
        let known = self.known.lock();
        wanted.dependencies.iter().all(|index| known[*index].is_final)
    }

    async fn check_write(&self, subject: &Subject<'_>) -> anyhow::Result<()> {
        subject.check_schema()?;
        self.check_exposure(subject.wanted, subject.body, subject.member, &subject.difference.pointers);
        if subject.live.is_null() && self.has_all_it_needs(subject.wanted) {
            // So that a body that the provider will refuse stops the plan.
            self.ask_provider(subject).await?;
        }
        Ok(())
    }

    /// What the provider itself would change, and what it would destroy, if it can tell.
    async fn ask_provider(&self, subject: &Subject<'_>) -> anyhow::Result<ProviderPlan> {
        let Subject { wanted, body, member, sent, .. } = *subject;
        if wanted.rules.keeper != Keeper::Terraform || !body.unknown.is_empty() {
            return Ok(ProviderPlan::default());
        }
        let answer = self.ask(wanted, "listPlan", sent).await?;
        Ok(ProviderPlan::read(&answer, !body.sensitive.is_empty() || had_secrets(member)))
    }

    /// Gives the step of a resource that exists its action and its risks.
    async fn judge_update(&self, subject: &Subject<'_>, step: &mut Step) -> anyhow::Result<()> {
        let Subject { wanted, body, live, difference, .. } = *subject;
        let rules = &wanted.rules;
        let state = provisioning_state(live).unwrap_or("Succeeded");
        if !state.eq_ignore_ascii_case("Succeeded") {
            step.changes.push(FieldChange {
                field: "properties.provisioningState".into(),
                before: Some(json!(state)),
                after: Some(json!("Succeeded")),
            });
        }
        let mut destroyed = Vec::new();
        if is_terminal(state) {
            let planned = self.ask_provider(subject).await?;
            step.changes.extend(planned.changes);
            destroyed = planned.destroyed;
        }
        if step.changes.is_empty() {
            step.action = Action::NoChange;
            return Ok(());
        }
        let is_changed = |path: &String| touches(&difference.pointers, &from_dotted(path));
        let is_replaced = !destroyed.is_empty() || rules.replaced_if().iter().any(is_changed);
        step.action = if is_replaced && !self.is_for_drift { Action::Replace } else { Action::Update };

        let is_protected = rules.declared.stateful == Some(true) && is_retained(live);
        if !is_protected || self.is_for_drift {
            return Ok(());
        }
        let is_unplanned = rules.keeper == Keeper::Terraform && !body.unknown.is_empty();
        let reason = match subject.removal_reason() {
            Some(reason) => reason,
            None if !destroyed.is_empty() => format!("the provider would destroy or replace {}", destroyed.join(", ")),
            None if is_replaced => "a field that it is replaced for may change".into(),
            None if is_unplanned => "a value that is not known yet may make its provider replace it".into(),
            None => return Ok(()),
        };
        step.risks.push(Risk { id: wanted.id.clone(), reason });
        Ok(())
    }
}
