//! Secrets that would go into fields that Readers see.

use super::diff;
use super::plan::Plan;
use super::resolve::Wanted;
use super::rules::Keeper;
use super::template::Rendered;
use crate::arm::pointer::{covers, dotted, touches};
use crate::sdk::stack_record::Member;

impl Plan {
    /// Stops the apply unless it was allowed. Where nothing is known of a field, the plan only says so.
    pub(super) fn check_exposure(&self, wanted: &Wanted, body: &Rendered, member: Option<&Member>, changed: &[String]) {
        if body.secrets.is_empty() || self.allow_exposure.contains(&wanted.key) {
            return;
        }
        let write_only = wanted.rules.write_only(&body.value);
        let is_hidden = |field: &str| {
            let inside = body.value.pointer(field).map(diff::leaves).unwrap_or_default();
            inside.iter().all(|leaf| covers(&write_only, &format!("{field}{leaf}")))
        };
        for field in &body.sensitive {
            let secrets: Vec<_> = body.secrets.iter().filter(|secret| covers([field], secret)).collect();
            let had_a_secret = member.is_some_and(|member| member.fields.get(field) == Some(&true));
            if had_a_secret || !touches(changed, field) || secrets.iter().all(|secret| is_hidden(secret)) {
                continue;
            }
            let key = &wanted.key;
            let fact = format!("{} gets a sensitive value, and is not write-only", dotted(field));
            let is_declared = wanted.rules.shape(&body.value, field).is_declared();
            let mut remarks = self.remarks.lock();
            if wanted.rules.keeper == Keeper::Provider && !is_declared {
                remarks.notes.insert(format!("{key}: {fact}, so its provider may show it to Readers"));
            } else {
                remarks.obstacles.insert(format!("{key}: {fact}, so Readers would see it; add --allow-exposure {key}"));
            }
        }
    }
}
