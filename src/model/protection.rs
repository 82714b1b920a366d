//! What may not be destroyed: whatever is locked, and stateful resources that were not named.

mod paths;

pub use paths::uncomparable_path;
use serde_json::Value;

use super::catalog::Catalog;
use super::record::{Kind, Record};
use super::spec::{Lock, LockLevel, ResourceType};
use super::tracking::Verb;
use crate::arm::query::{ALLOW_REMOVAL, Query};
use crate::arm::{ApiError, ErrorDetail, ResourceId, Tags, is_within};

pub const PROTECTED: &str = "StatefulResourceProtected";

impl Catalog {
    /// The locks that forbid a write: those above it and, for a DELETE, those below it too.
    pub fn locks_against(&self, id: &ResourceId, verb: Verb) -> Vec<(&Record, &Lock)> {
        if !self.has_any(Kind::Lock) {
            return Vec::new();
        }
        let at = |scope: &str| self.each::<Lock>(&format!("{scope}/providers/system.authorization/locks"));
        let above = id.lineage().flat_map(at).filter(|(record, _)| is_within(id.key(), record.id.scope_key()));
        if verb != Verb::Delete {
            return above.filter(|(_, lock)| lock.level == LockLevel::ReadOnly).collect();
        }
        above.filter(|(record, _)| record.id.scope_key() != id.key()).chain(self.each(id.key())).collect()
    }

    pub fn check_locks(&self, id: &ResourceId, verb: Verb) -> Result<(), ApiError> {
        let Some(&(record, lock)) = self.locks_against(id, verb).first() else { return Ok(()) };
        Err(ApiError::conflict("ScopeLocked", locked(record, lock).message).about(id))
    }

    /// The `replacedIf` paths of a resource's type, if that is stateful. A child is retained but has no paths.
    pub fn stateful(&self, id: &ResourceId) -> Option<&[String]> {
        let declared = self.declared(id).filter(|declared| declared.stateful == Some(true))?;
        Some(declared.replaced_if.as_deref().filter(|_| !id.is_child()).unwrap_or_default())
    }

    pub fn has_stateful_types(&self, plane_key: &str) -> bool {
        self.each::<ResourceType>(plane_key).any(|(_, declared)| declared.stateful == Some(true))
    }
}

pub fn locked(record: &Record, lock: &Lock) -> ErrorDetail {
    let message = format!("The {:?} lock {} forbids this. Delete the lock first.", lock.level, record.id);
    ErrorDetail::new("ScopeLocked", message).about(&record.id)
}

/// The IDs whose removal the caller has confirmed, in lower case.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Confirmed(std::collections::BTreeSet<String>);

impl Confirmed {
    pub fn from_query(query: Query) -> Self {
        Self(query.all(ALLOW_REMOVAL).filter_map(|id| Some(id.parse::<ResourceId>().ok()?.key().to_owned())).collect())
    }

    pub fn with(mut self, more: &[ResourceId]) -> Self {
        self.0.extend(more.iter().map(|id| id.key().to_owned()));
        self
    }

    pub fn names(&self, id: &ResourceId) -> bool {
        self.0.contains(id.key())
    }

    /// The part that concerns `id` and what is below it.
    pub fn within(&self, id: &ResourceId) -> Self {
        let following = self.0.range(id.key().to_owned()..).take_while(|key| key.starts_with(id.key()));
        Self(following.filter(|key| is_within(key, id.key())).cloned().collect())
    }
}

/// One thing that would be lost, and why.
pub fn loss(id: &ResourceId, reason: impl Into<String>) -> ErrorDetail {
    ErrorDetail::new(PROTECTED, reason).about(id)
}

/// The refusal for a list of losses, if there are any.
pub fn refuse(losses: Vec<ErrorDetail>) -> Result<(), ApiError> {
    let Some(first) = losses.first() else { return Ok(()) };
    let target = first.target.clone().unwrap_or_default();
    let others = if losses.len() > 1 { format!(", and {} more", losses.len() - 1) } else { String::new() };
    let message =
        format!("{target} is protected: {}{others}. To confirm, add {ALLOW_REMOVAL}={{id}} for each.", first.message);
    Err(ApiError::conflict(PROTECTED, message).about(target).with_details(losses))
}

/// The values of the fields called `name`. Go and .NET providers read field names without case, so this does too.
fn fields<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    let fold = |text: &str| text.to_uppercase().to_lowercase();
    let by_name = object.as_object().into_iter().flatten().filter(move |(key, _)| fold(key) == fold(name));
    by_name.map(|(_, value)| value).chain(name.parse().ok().and_then(|index: usize| object.get(index)))
}

fn values_at<'a>(resource: &'a Value, path: &'a str) -> Vec<&'a Value> {
    let found =
        path.split('.').fold(vec![resource], |found, name| found.iter().flat_map(|v| fields(v, name)).collect());
    found.into_iter().filter(|value| !value.is_null()).collect()
}

fn removal_policies(resource: &Value) -> impl Iterator<Item = bool> {
    values_at(resource, "tags.removalPolicy").into_iter().map(|policy| policy == "destroy")
}

/// Whether a stateful resource is retained: it is, unless its tags opt out.
pub fn is_retained(resource: &Value) -> bool {
    removal_policies(resource).reduce(|all, destroy| all && destroy) != Some(true)
}

/// Whether a stateful resource is retained, going by the tags in its row.
pub fn is_retained_by(tags: &Tags) -> bool {
    is_retained(&serde_json::json!({"tags": tags}))
}

pub const UNSEEN_REASON: &str = "it is stateful and listed, and its provider's 404 does not prove that it is gone";
pub const DELETION_REASON: &str = "it is stateful, and is to be deleted";

/// Why a write to a stateful resource needs confirmation, if it does. `current` is from the provider.
pub fn removal_reason(verb: Verb, current: &Value, body: &Value, replaced_if: &[String]) -> Option<String> {
    if !is_retained(current) {
        return None;
    }
    let mut patched = Value::Null;
    let wanted = match verb {
        Verb::Delete => return Some(DELETION_REASON.into()),
        Verb::Action | Verb::Refresh => return None,
        Verb::Put => body,
        Verb::Patch => {
            patched.clone_from(current);
            json_patch::merge(&mut patched, body);
            // ARM replaces tags as a whole.
            if let Some(tags) = body.get("tags").filter(|_| patched.is_object()) {
                patched["tags"] = tags.clone();
            }
            &patched
        }
    };
    let changed = differing(current, wanted, replaced_if);
    if !changed.is_empty() {
        return Some(format!("changing {} requires a replacement", changed.join(" and ")));
    }
    removal_policies(wanted)
        .any(|destroy| destroy)
        .then(|| "changing removalPolicy to destroy ends its protection".into())
}

/// Why a PATCH needs confirmation if its provider may take it for a replacement, as Radius's do.
pub fn omission_reason(current: &Value, body: &Value, replaced_if: &[String]) -> Option<String> {
    let omitted = differing(current, body, replaced_if).join(" and ");
    if omitted.is_empty() || !is_retained(current) {
        return None;
    }
    Some(format!("its provider may treat a PATCH as a replacement, so the body must repeat {omitted}"))
}

fn differing<'a>(current: &Value, wanted: &Value, paths: &'a [String]) -> Vec<&'a str> {
    let differs = |path: &&str| {
        let old = values_at(current, path);
        let new = values_at(wanted, path);
        old.len() != new.len() || old.iter().zip(new).any(|(old, new)| !same(old, new))
    };
    paths.iter().map(String::as_str).filter(differs).collect()
}

/// Equality that takes 1 and 1.0 for the same number, as providers do.
pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(k, a)| b.get(k).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// Why a change of a type's declaration needs confirmation, if it does.
pub fn weakening(old: &ResourceType, new: &ResourceType) -> Option<String> {
    if old.stateful != Some(true) {
        return None;
    }
    if new.stateful != Some(true) {
        return Some("it would no longer be stateful".into());
    }
    let dropped =
        old.replaced_if.iter().flatten().find(|path| !new.replaced_if.iter().flatten().any(|kept| kept == *path));
    dropped.map(|path| format!("{path} would be taken from replacedIf"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_form_of_a_body_gets_round_the_guard() {
        let current = json!({"tags": {"a": "b"}, "properties": {"engine": "one", "disk": {"size": 1}}});
        let paths = ["properties.engine".to_owned(), "properties.disk.size".to_owned()];
        let refused = |verb, body| removal_reason(verb, &current, &body, &paths).is_some();
        for body in [
            json!({"properties": {"engine": "two"}}),
            json!({"properties": {"engine": null}}),
            json!({"properties": {"ENGINE": "two"}}),
            json!({"Properties": {"engine": "two"}}),
            json!({"properties": {"disk": 5}}),
            json!({"properties": null}),
            json!({"tags": {"REMOVALPOLICY": "destroy"}}),
            json!({"tags": {"removalPolicy": "retain", "RemovalPolicy": "destroy"}}),
        ] {
            assert!(refused(Verb::Patch, body.clone()), "{body}");
        }
        assert!(refused(Verb::Put, json!({"properties": {"engine": "one"}})));
        assert!(!refused(Verb::Put, json!({"properties": {"engine": "one", "disk": {"size": 1.0}, "more": 1}})));
        assert!(!refused(Verb::Patch, json!({"tags": {"c": "d"}})));
    }
}
