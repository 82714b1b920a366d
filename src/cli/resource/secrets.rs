//! The write-only fields that a write could erase. No GET shows them, so only the schema tells where they may be.

use serde_json::{Map, Value};

use crate::cli::assignment::{FieldPath, Step};
use crate::cli::replacing::{below, parts};
use crate::cli::shape::Shape;

/// Stands for the fields of a map, which the schema does not name.
const ANY_NAME: &str = "*";

/// A list of secrets is one secret.
pub fn is_secret(shape: &Shape) -> bool {
    let is_marked = |shape: &Shape| ucp::shape::SECRET_KEYWORDS.iter().any(|keyword| shape.is(keyword));
    is_marked(shape) || is_marked(&shape.step(&Step::Index(0)))
}

/// The places in `body` that could hold a secret, and show none.
fn hidden_in(body: &Value, shape: &Shape) -> Vec<FieldPath> {
    let mut paths = Vec::new();
    for name in shape.field_names().into_iter().chain([ANY_NAME]) {
        let is_unshown = body.is_object() && body[name].is_null();
        let field = shape.field(name);
        if is_unshown && is_secret(&field) && !field.is("readOnly") {
            paths.push(FieldPath(vec![Step::Field(name.into())]));
        }
    }
    for (step, inner) in parts(body) {
        paths.extend(below(&step, hidden_in(inner, &shape.step(&step))));
    }
    paths
}

/// Those that `before` may have had, and that `after` does not give.
fn not_given(before: &Value, after: &Value, shape: &Shape) -> Vec<FieldPath> {
    let mut secrets = hidden_in(before, shape);
    secrets.retain(|secret| !is_given(secret, after));
    secrets
}

fn holder<'a>(secret: &FieldPath, body: &'a Value) -> Option<&'a Map<String, Value>> {
    let (_, above) = secret.0.split_last()?;
    FieldPath(above.to_vec()).get(body)?.as_object()
}

fn is_given(secret: &FieldPath, body: &Value) -> bool {
    let is_of_map = secret.0.last() == Some(&Step::Field(ANY_NAME.into()));
    if is_of_map { holder(secret, body).is_some_and(|map| !map.is_empty()) } else { secret.get(body).is_some() }
}

/// A provider that `keeps_them` does so only where the object that holds one stays.
pub fn erased_by_put(before: &Value, after: &Value, shape: &Shape, keeps_them: bool) -> Vec<FieldPath> {
    let mut secrets = not_given(before, after, shape);
    secrets.retain(|secret| !(keeps_them && holder(secret, after).is_some()));
    secrets
}

/// A PATCH replaces each list that it has, with the secrets in it.
#[derive(Default)]
pub struct InLists {
    /// The lists that have some and do not change, and so are best left out.
    pub unchanged: Vec<FieldPath>,
    /// The secrets in the other lists.
    pub erased: Vec<FieldPath>,
}

pub fn in_lists(before: &Value, after: &Value, shape: &Shape) -> InLists {
    let mut found = InLists::default();
    for secret in not_given(before, after, shape) {
        let Some(depth) = secret.0.iter().position(|step| matches!(step, Step::Index(_))) else { continue };
        let list = FieldPath(secret.0[..depth].to_vec());
        if found.unchanged.contains(&list) {
            continue;
        }
        if list.get(before) == list.get(after) {
            found.unchanged.push(list);
        } else if holder(&secret, after).is_some() {
            found.erased.push(secret);
        }
    }
    found
}
