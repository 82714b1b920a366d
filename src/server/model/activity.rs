//! What is remembered of a change of a record.

use std::sync::Arc;

use serde_json::{Value, json};

use super::record::{Kind, Record};
use super::tracking::Origin;
use crate::arm::message::to_json;
use crate::arm::{Change, ResourceId};

/// The rest of a stack changes with each resource that it writes, and those have events of their own.
const OF_A_STACK: [&str; 4] = ["source", "digest", "generation", "status"];
/// Of a larger API version, which is mostly its schema, only the size is kept.
const MAX_VERSION_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct RecordEvent {
    pub id: ResourceId,
    pub change: Change,
    pub origin: Arc<Origin>,
    /// The JSON of `[id, before, after]`.
    pub text: String,
}

impl RecordEvent {
    /// Nothing if the change is only the server's or a stack's bookkeeping.
    pub fn of(old: Option<&Record>, new: Option<&Record>, origin: &Arc<Origin>) -> Option<Self> {
        let record = new.or(old)?;
        let kind = record.content.kind();
        let before = old.map(summary);
        let after = new.map(summary);
        let change = match (&before, &after) {
            _ if kind == Kind::FeedStart => return None,
            (Some(before), Some(after)) if kind == Kind::Stack && say_the_same(before, after) => return None,
            (Some(_), Some(_)) => Change::Updated,
            (None, _) => Change::Created,
            (_, None) => Change::Deleted,
        };
        let text = to_json(&(&record.id, before, after));
        Some(Self { id: record.id.clone(), change, origin: origin.clone(), text })
    }
}

fn say_the_same(before: &Value, after: &Value) -> bool {
    before["tags"] == after["tags"] && before["properties"] == after["properties"]
}

/// The record as clients see it, less what is too large or too secret to keep for months.
fn summary(record: &Record) -> Value {
    let kind = record.content.kind();
    if kind == Kind::ApiVersion && record.bytes > MAX_VERSION_BYTES {
        return json!({"id": record.id, "tags": record.tags, "systemData": record.system, "omittedBytes": record.bytes});
    }
    let mut view = record.view();
    let Some(properties) = view["properties"].as_object_mut() else { return view };
    match kind {
        Kind::Stack => properties.retain(|name, _| OF_A_STACK.contains(&name.as_str())),
        Kind::ResourceType => properties.retain(|name, _| name != "icon"),
        Kind::Webhook => {
            // The rest of such a URL is often a secret.
            let url = properties.get("url").and_then(Value::as_str).and_then(|url| url::Url::parse(url).ok());
            properties.insert("url".into(), json!(url.map(|url| url.origin().ascii_serialization())));
        }
        _ => {}
    }
    view
}
