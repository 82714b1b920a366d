//! Planning the step of a resource that the deployment wants.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::diff::FieldChange;
use super::plan::{Action, Known, Plan, Risk, Step};
use super::resolve::Wanted;
use super::template::{Rendered, text_of};
use crate::arm::pointer::{from_dotted, touches};
use crate::arm::{Verb, is_terminal, is_within};
use crate::schema::Schema;
use crate::sdk::redaction::HIDDEN;
use crate::sdk::registration::ServedBy;
use crate::sdk::resource::{CAN_PLAN, has_ability};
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

impl Plan {
    pub(super) async fn consider_wanted(&self, index: usize, member: Option<&Member>) -> anyhow::Result<Step> {
        let wanted = &self.resolved.resources[index];
        let body = self.render(wanted)?;
        let live = self.read(wanted, &body, None).await?;
        if live.is_object() && !self.owns(member).await? {
            let id = &wanted.id;
            bail!("{id} exists, and is not in this stack; adopt it with `ucp stack import`, or choose another name");
        }
        let mut step = Step::new(&wanted.key, &wanted.id, Action::Create);
        step.changes = self.compare(wanted, &body, &live, member);
        let is_new = live.is_null();
        if is_new {
            let has_all_it_needs = wanted.dependencies.iter().all(|index| self.known.lock()[*index].is_final);
            if has_all_it_needs {
                // So that a body that the provider will refuse stops the plan.
                self.ask_provider(wanted, &body, member).await?;
            }
        } else {
            self.judge_update(wanted, &body, &live, member, &mut step).await?;
        }
        let is_final = step.action == Action::NoChange;
        if !is_final {
            self.check_schema(wanted, &body, is_new)?;
        }
        self.known.lock()[index] = Known { live, wanted: body, is_final };
        Ok(step)
    }

    /// Only the built-in provider is known to hold a body to its type's schema.
    fn check_schema(&self, wanted: &Wanted, body: &Rendered, is_new: bool) -> anyhow::Result<()> {
        if !self.is_built_in(wanted) {
            return Ok(());
        }
        let Some(schema) = self.schema(wanted) else { return Ok(()) };
        let schema = Schema::compile(schema)?;
        let mut properties = body.value["properties"].clone();
        schema.field_rules().apply_defaults(&mut properties)?;
        // A write-only field that is left out keeps its value, so what is missing counts only for a new resource.
        let counts = |pointer: &str| {
            let is_given = properties.pointer(pointer).is_some();
            let is_status = is_within(pointer, "/status");
            let is_unknown = touches(&body.unknown, &format!("/properties{pointer}"));
            (is_new || is_given) && !is_status && !is_unknown
        };
        let errors = schema.errors(&properties, "properties", counts);
        let messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
        ensure!(messages.is_empty(), "{}", messages.join("; "));
        Ok(())
    }

    fn is_built_in(&self, wanted: &Wanted) -> bool {
        let (namespace, _) = wanted.id.route_key();
        let Some(provider) = self.resolved.providers.get(namespace) else { return false };
        provider.locations.get("global").is_some_and(|location| location.served_by == ServedBy::BuiltIn)
    }

    fn can_plan(&self, wanted: &Wanted) -> bool {
        self.schema(wanted).is_some_and(|schema| has_ability(schema, CAN_PLAN))
    }

    /// What the provider itself would change, and what it would destroy, if it can tell.
    async fn ask_provider(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        member: Option<&Member>,
    ) -> anyhow::Result<ProviderPlan> {
        if !self.can_plan(wanted) || !body.unknown.is_empty() {
            return Ok(ProviderPlan::default());
        }
        let answer = self.ask(wanted, "listPlan", &body.value).await?;
        let has_secrets = !body.sensitive.is_empty();
        let had_secrets = member.is_some_and(|member| member.fields.values().any(|is_sensitive| *is_sensitive));
        Ok(ProviderPlan::read(&answer, has_secrets || had_secrets))
    }

    /// Gives the step of a resource that exists its action and its risks.
    async fn judge_update(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        member: Option<&Member>,
        step: &mut Step,
    ) -> anyhow::Result<()> {
        let declared = self.resolved.type_of(&wanted.id).map(|summary| summary.declared.clone()).unwrap_or_default();
        let replaced_if = if wanted.id.is_child() { Vec::new() } else { declared.replaced_if.unwrap_or_default() };
        let state = live["properties"]["provisioningState"].as_str().unwrap_or("Succeeded");
        if !state.eq_ignore_ascii_case("Succeeded") {
            step.changes.push(FieldChange {
                field: "properties.provisioningState".into(),
                before: Some(json!(state)),
                after: Some(json!("Succeeded")),
            });
        }
        let mut destroyed = Vec::new();
        if is_terminal(state) {
            let planned = self.ask_provider(wanted, body, member).await?;
            step.changes.extend(planned.changes);
            destroyed = planned.destroyed;
        }
        if step.changes.is_empty() {
            step.action = Action::NoChange;
            return Ok(());
        }
        let changed: Vec<_> = step.changes.iter().map(|change| from_dotted(&change.field)).collect();
        let changes_replacing_field = replaced_if.iter().any(|path| touches(&changed, &from_dotted(path)));
        let is_replaced = !destroyed.is_empty() || changes_replacing_field;
        step.action = if is_replaced { Action::Replace } else { Action::Update };

        let is_protected = declared.stateful == Some(true) && is_retained(live);
        if !is_protected {
            return Ok(());
        }
        let is_unplanned = self.can_plan(wanted) && !body.unknown.is_empty();
        // The same judgement as the server's guard. A value that is not known yet counts as changed.
        let reason = match removal_reason(Verb::Put, live, &body.value, &replaced_if) {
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
