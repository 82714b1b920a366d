//! Comparing a resource with its body, by the type's schema and by what the provider did with the last write.

use serde_json::{Value, json};

use super::diff::{self, Comparison, Difference, FieldChange};
use super::likeness::restate;
use super::plan::Plan;
use super::resolve::Wanted;
use super::rules::Keeper;
use super::secrets::{Revealed, item_around};
use super::template::Rendered;
use crate::arm::pointer::{self, covers};
use crate::sdk::stack_record::Member;

impl Wanted {
    /// The fields that the provider shows in another form than they were just written in.
    pub fn restated(&self, body: &Rendered, live: &Value) -> Vec<String> {
        let Revealed { mut live, unreadable, .. } = self.reveal(body, live, None);
        let mut found = Vec::new();
        let Some(shown) = live.get_mut("properties") else { return found };
        restate(&body.value["properties"], shown, "/properties", &mut |pointer| {
            found.push(pointer.to_owned());
            true
        });
        // The names inside a sensitive value may be secret too.
        let may_be_named = |pointer: &String| body.sensitive.contains(pointer) || !covers(&body.sensitive, pointer);
        found.retain(|pointer| may_be_named(pointer) && !unreadable.contains(pointer));
        found
    }

    /// A `null` in a field that cannot hold one is the same as leaving the field out.
    fn without_idle_nulls(&self, body: &Rendered) -> Rendered {
        let mut body = body.clone();
        for leaf in diff::leaves(&body.value) {
            let is_null = body.value.pointer(&leaf).is_some_and(Value::is_null) && !body.unknown.contains(&leaf);
            if is_null && !self.rules.shape(&body.value, &leaf).admits(&Value::Null) {
                pointer::remove(&mut body.value, &leaf);
            }
        }
        body
    }

    /// Takes out of `live` the differences that are only of form.
    fn normalize(&self, body: &Value, completed: &Value, live: &mut Value, member: Option<&Member>) {
        let mut may_restate = |pointer: &str| {
            let was_restated = member.is_some_and(|member| member.restated.iter().any(|other| other == pointer));
            let has_items = completed.pointer(pointer).is_some_and(|list| list.get(0).is_some());
            was_restated || (has_items && self.rules.is_unordered(completed, pointer))
        };
        let mut restate_as = |wanted: &Value, live: &mut Value| {
            if let Some(shown) = live.get_mut("properties") {
                restate(&wanted["properties"], shown, "/properties", &mut may_restate);
            }
        };
        restate_as(body, live);
        // Other providers may or may not show the defaults that they apply.
        if self.rules.keeper != Keeper::BuiltIn {
            self.rules.add_defaults(live);
        }
        restate_as(completed, live);
    }
}

impl Plan {
    pub(super) fn compare(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        member: Option<&Member>,
    ) -> Difference {
        let seal = member.and_then(|member| member.seal.as_deref());
        let is_sealed = seal.is_some() && wanted.seal(body, live, seal).as_deref() == seal;
        let body = &wanted.without_idle_nulls(body);
        let Revealed { mut live, unreadable, mut removed } = wanted.reveal(body, live, member);
        let mut completed = body.value.clone();
        wanted.rules.add_defaults(&mut completed);
        wanted.normalize(&body.value, &completed, &mut live, member);
        for field in &unreadable {
            pointer::remove(&mut live, field);
        }

        let mut settled = body.left_out.clone();
        if is_sealed {
            // A sensitive object around such a field is compared whole.
            for field in &unreadable {
                pointer::insert(&mut live, field, body.value.pointer(field).cloned().unwrap_or_default());
            }
            settled.extend(unreadable);
        }
        if self.is_for_drift {
            settled.extend(body.unknown.iter().cloned());
        }
        let mut left_alone = vec!["/properties/provisioningState".to_owned()];
        if wanted.rules.has_reported_status() {
            left_alone.push("/properties/status".into());
        }
        // In a list, the server carries such a field along with its item, whatever is sent.
        let was_written = |field: &String| {
            let mut written = member.into_iter().flat_map(|member| member.fields.keys());
            item_around(field).is_none() && written.any(|own| covers([field], own))
        };
        left_alone.extend(wanted.rules.of_other_versions(&live).into_iter().filter(|field| !was_written(field)));
        let comparison = Comparison {
            wanted: body,
            completed: &completed,
            live: &live,
            member,
            settled: &settled,
            left_alone: (wanted.rules.keeper == Keeper::BuiltIn).then_some(&left_alone[..]),
            follows_secrets: self.follows_secrets(wanted),
            redaction: &self.resolved.redaction,
        };
        let pointers = comparison.differing();
        let mut changes: Vec<_> = pointers.iter().map(|pointer| comparison.describe(pointer)).collect();
        if let Some(member) = member.filter(|member| member.api_version != wanted.version)
            && live.is_object()
        {
            let before = Some(json!(member.api_version));
            changes.push(FieldChange { field: "apiVersion".into(), before, after: Some(json!(wanted.version)) });
        }
        removed.retain(|field| pointer::touches(&pointers, field));
        Difference { pointers, changes, removed_secrets: removed }
    }
}
