//! A stack's outputs, as they are printed and recorded.

use serde_json::{Value, json};

use super::plan::Plan;
use super::template::{Found, Reference, Rendered, pointer_of};
use crate::arm::pointer::relative;
use crate::arm::text::text_of;
use crate::sdk::redaction::HIDDEN;

impl Plan {
    /// The outputs as far as they are known, with the secret ones hidden.
    pub(super) fn outputs(&self) -> anyhow::Result<Value> {
        let redaction = self.redaction();
        let mut find = |reference: Reference| {
            // A resource may give back, in any field, a sensitive value that it was sent.
            let mut found = self.find(reference)?;
            if let Reference::Value(path) = reference {
                found.secrets = relative(&self.resolved.secret_pointers, &pointer_of(path));
            }
            Ok(Found { value: found.value.map(|value| redaction.value(&value)), ..found })
        };
        let mut outputs = Rendered::of(&self.resolved.outputs, &mut find)?;
        for spelling in outputs.spellings.iter().filter(|spelling| !spelling.has_type) {
            if let Some(value) = outputs.value.pointer_mut(&spelling.pointer)
                && !value.is_string()
                && text_of(value) != spelling.typed
            {
                *value = json!(spelling.typed);
            }
        }
        for pointer in &outputs.sensitive {
            if let Some(value) = outputs.value.pointer_mut(pointer) {
                *value = json!(HIDDEN);
            }
        }
        Ok(outputs.value)
    }
}
