//! Planning the step of a resource that the deployment wants.

use anyhow::bail;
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

impl Plan {
    pub(super) async fn consider(&self, index: usize, member: Option<&Member>) -> anyhow::Result<Step> {
        let wanted = &self.resolved.resources[index];
        let body = self.render(wanted)?;
        let live = self.read(wanted, &body, None).await?;
        if live.is_object() && !self.owns(member).await? {
            bail!(
                "{} exists, and is not in this stack; adopt it with `ucp stack import`, or choose another name",
                wanted.id
            );
        }
        let changes = self.compare(wanted, &body, &live, member);
        let mut step =
            Step { key: wanted.key.clone(), id: wanted.id.clone(), action: Action::Update, changes, risks: Vec::new() };
        match &live {
            Value::Null => {
                // So that a body that the provider will refuse stops the plan, if all that it needs is there.
                if wanted.dependencies.iter().all(|index| self.known.lock()[*index].is_final) {
                    self.ask_provider(wanted, &body, member).await?;
                }
                step.action = Action::Create;
            }
            _ => self.judge_update(wanted, &body, &live, member, &mut step).await?,
        }
        if step.action != Action::NoChange {
            self.check_schema(wanted, &body, live.is_null())?;
        }
        self.known.lock()[index] = Known { live, wanted: body, is_final: step.action == Action::NoChange };
        Ok(step)
    }

    /// Only the built-in provider is known to hold a body to its type's schema.
    fn check_schema(&self, wanted: &Wanted, body: &Rendered, is_new: bool) -> anyhow::Result<()> {
        let location = self.resolved.providers.get(wanted.id.route_key().0).and_then(|it| it.locations.get("global"));
        let is_built_in = location.is_some_and(|location| location.served_by == ServedBy::BuiltIn);
        let Some(schema) = self.schema(wanted).filter(|_| is_built_in) else { return Ok(()) };
        let (schema, mut properties) = (Schema::compile(schema)?, body.value["properties"].clone());
        schema.field_rules().apply_defaults(&mut properties)?;
        // A write-only field that is left out keeps its value, so what is missing counts only for a new resource.
        let counts = |at: &str| {
            (is_new || properties.pointer(at).is_some())
                && !is_within(at, "/status")
                && !touches(&body.unknown, &format!("/properties{at}"))
        };
        let errors: Vec<_> =
            schema.errors(&properties, "properties", counts).into_iter().map(|it| it.message).collect();
        if errors.is_empty() { Ok(()) } else { bail!("{}", errors.join("; ")) }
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
    ) -> anyhow::Result<(Vec<FieldChange>, Vec<String>)> {
        if !self.can_plan(wanted) || !body.unknown.is_empty() {
            return Ok(Default::default());
        }
        let asked = async {
            self.stack.client.invoke(&wanted.id, &wanted.version, "listPlan", &body.value).await?.wait().await
        };
        let planned = wanted.timeouts.reading(asked).await?;
        // The key in an address may have been made from a sensitive value, today's or an earlier one.
        let has_secrets =
            !body.sensitive.is_empty() || member.is_some_and(|it| it.fields.values().any(|secret| *secret));
        let address = |value: &Value| match text_of(value) {
            ref address if has_secrets && let Some((name, _)) = address.split_once("[\"") => {
                format!("{name}[{HIDDEN}]")
            }
            address => address,
        };
        let describe = |change: &Value| FieldChange {
            field: address(&change["address"]),
            before: None,
            after: Some(json!(format!("({})", text_of(&change["action"])))),
        };
        let [changes, destroys] = ["changes", "destroys"].map(|name| planned[name].as_array().into_iter().flatten());
        Ok((
            changes.filter(|change| change["action"] != "read").map(describe).collect(),
            destroys.map(address).collect(),
        ))
    }

    async fn judge_update(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        member: Option<&Member>,
        step: &mut Step,
    ) -> anyhow::Result<()> {
        let declared = self.resolved.type_of(&wanted.id).map(|summary| summary.declared.clone()).unwrap_or_default();
        let (state, paths) = (
            live["properties"]["provisioningState"].as_str().unwrap_or("Succeeded"),
            declared.replaced_if.filter(|_| !wanted.id.is_child()).unwrap_or_default(),
        );
        if !state.eq_ignore_ascii_case("Succeeded") {
            step.changes.push(FieldChange {
                field: "properties.provisioningState".into(),
                before: Some(json!(state)),
                after: Some(json!("Succeeded")),
            });
        }
        let (changes, destroyed) =
            if is_terminal(state) { self.ask_provider(wanted, body, member).await? } else { Default::default() };
        step.changes.extend(changes);
        let is_changed = |path: &String| {
            step.changes.iter().any(|change| touches([&from_dotted(path)], &from_dotted(&change.field)))
        };
        step.action = match () {
            () if step.changes.is_empty() => Action::NoChange,
            () if !destroyed.is_empty() || paths.iter().any(is_changed) => Action::Replace,
            () => Action::Update,
        };
        if declared.stateful == Some(true) && step.action != Action::NoChange && is_retained(live) {
            // The same judgement as the server's guard. A value that is not known yet counts as changed.
            let reason = removal_reason(Verb::Put, live, &body.value, &paths);
            let reason = reason.or((!destroyed.is_empty())
                .then(|| format!("the provider would destroy or replace {}", destroyed.join(", "))));
            let reason = reason
                .or((step.action == Action::Replace).then(|| "a field that it is replaced for may change".into()));
            let is_unplanned = self.can_plan(wanted) && !body.unknown.is_empty();
            let reason = reason
                .or(is_unplanned.then(|| "a value that is not known yet may make its provider replace it".into()));
            step.risks.extend(reason.map(|reason| Risk { id: wanted.id.clone(), reason }));
        }
        Ok(())
    }
}
