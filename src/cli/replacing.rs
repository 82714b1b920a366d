//! Writing over what exists: nothing is erased unasked, and nothing that changed since it was read.

use serde_json::{Value, json};
use ucp::{Client, RECORD_VERSION, ResourceId, Versioned, WriteOptions};

use super::arguments::short;
use super::assignment::{FieldPath, Step};
use super::confirm::ask;
use super::context::Context;
use super::output::note;
use super::shape::Shape;

/// The fields of an object, or the items of a list.
pub fn parts(value: &Value) -> impl Iterator<Item = (Step, &Value)> {
    let fields = value.as_object().into_iter().flatten().map(|(name, inner)| (Step::Field(name.clone()), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (Step::Index(index), inner));
    fields.chain(items)
}

/// The same paths, from one step further up.
pub fn below(step: &Step, mut paths: Vec<FieldPath>) -> Vec<FieldPath> {
    for path in &mut paths {
        path.0.insert(0, step.clone());
    }
    paths
}

/// The paths of what `old` has and `new` leaves out, but for defaults, which come back by themselves.
pub fn left_out(old: &Value, new: &Value, shape: &Shape) -> Vec<FieldPath> {
    let mut paths = Vec::new();
    for (step, value) in parts(old) {
        let shape = shape.step(&step);
        let inner = match step.of(new).filter(|kept| !kept.is_null()) {
            Some(kept) => left_out(value, kept, &shape),
            None if value.is_null() || shape.defaults_to(value) || shape.is("readOnly") => continue,
            None if value.is_object() => left_out(value, &Value::Null, &shape),
            None => vec![FieldPath(Vec::new())],
        };
        paths.extend(below(&step, inner));
    }
    paths
}

/// Names what would be erased, and asks. Values are not shown, since this often goes to a log.
pub fn confirm_erasing(context: &Context, id: &ResourceId, erased: &[FieldPath], yes: bool) -> anyhow::Result<()> {
    if erased.is_empty() {
        return Ok(());
    }
    note(format_args!("{} exists, and replacing it erases or changes:", short(id)));
    for path in erased {
        note(format_args!("  {path}"));
    }
    ask(yes || context.output.is_dry_run, "Replace it?")
}

/// Options under which a write fails if `current` is no longer what exists.
pub fn unless_changed(current: Option<&Versioned>) -> WriteOptions {
    let if_match = current.and_then(|current| current.etag.clone());
    WriteOptions { if_match, only_if_absent: current.is_none(), ..WriteOptions::default() }
}

/// A caller who may write but not read is told of nothing, and so may only create.
pub async fn read_record(client: &Client, id: &ResourceId) -> anyhow::Result<Option<Versioned>> {
    match client.get_versioned(id, RECORD_VERSION).await {
        Err(error) if error.status() == Some(403) => Ok(None),
        other => Ok(other?),
    }
}

pub async fn write_record(
    client: &Client,
    id: &ResourceId,
    body: &Value,
    current: Option<&Versioned>,
    yes: bool,
) -> anyhow::Result<Value> {
    let options = if yes { WriteOptions::default() } else { unless_changed(current) };
    Ok(client.put(id, RECORD_VERSION, body, &options).await?.body())
}

/// Whether a record's property loses its value or one of its items, or names another receiver or scope.
fn is_lost(name: &str, old: &Value, new: &Value) -> bool {
    let is_empty = |value: &Value| value.is_null() || value == "" || *value == json!([]);
    let is_same = |one: &Value, other: &Value| one.to_string().to_lowercase() == other.to_string().to_lowercase();
    match name {
        // With none, they stand for all.
        "resourceTypes" | "eventTypes" if is_empty(old) => !is_empty(new),
        _ if is_empty(old) => false,
        "url" => old != new,
        "scope" => !is_same(old, new),
        _ => is_empty(new) || parts(old).any(|(_, item)| !parts(new).any(|(_, kept)| is_same(item, kept))),
    }
}

/// Creates a record, or replaces its properties, and asks if that loses any.
pub async fn put_record(context: &Context, id: &ResourceId, properties: Value, yes: bool) -> anyhow::Result<Value> {
    let current = read_record(&context.client, id).await?;
    let old = current.as_ref().map_or(&Value::Null, |current| &current.body);
    let given = properties.as_object().into_iter().flatten();
    let lost = given.filter(|(name, new)| current.is_some() && is_lost(name, &old["properties"][name], new));
    let erased: Vec<_> = lost.map(|(name, _)| FieldPath(vec![Step::Field(name.clone())])).collect();
    confirm_erasing(context, id, &erased, yes)?;
    let body = json!({"location": "global", "tags": old["tags"], "properties": properties});
    write_record(&context.client, id, &body, current.as_ref(), yes).await
}
