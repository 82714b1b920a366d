//! Whether a write would destroy a stateful resource. The server's guard and a stack's plan judge alike.

use serde_json::Value;

use crate::arm::{ErrorDetail, ResourceId, Tags, Verb};

pub const PROTECTED: &str = "StatefulResourceProtected";

/// One thing that would be lost, and why.
pub fn loss(id: &ResourceId, reason: impl Into<String>) -> ErrorDetail {
    ErrorDetail::new(PROTECTED, reason).about(id)
}

/// The values of the fields called `name`. Go and .NET providers read field names without case, so this does too.
pub fn fields<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    let fold = |text: &str| text.to_uppercase().to_lowercase();
    let by_name = object.as_object().into_iter().flatten().filter(move |(key, _)| fold(key) == fold(name));
    by_name.map(|(_, value)| value).chain(name.parse().ok().and_then(|index: usize| object.get(index)))
}

fn values_at<'a>(resource: &'a Value, path: &'a str) -> Vec<&'a Value> {
    let mut found = vec![resource];
    for name in path.split('.') {
        found = found.iter().flat_map(|value| fields(value, name)).collect();
    }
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
            if patched.is_object()
                && let Some(tags) = body.get("tags")
            {
                patched["tags"] = tags.clone();
            }
            &patched
        }
    };
    let changed = differing(current, wanted, replaced_if);
    if !changed.is_empty() {
        return Some(format!("changing {} requires a replacement", changed.join(" and ")));
    }
    let opts_out = removal_policies(wanted).any(|destroy| destroy);
    if opts_out {
        return Some("changing removalPolicy to destroy ends its protection".into());
    }
    None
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
