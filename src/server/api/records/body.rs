//! Reading the body of a record's PUT or PATCH.

use http::Method;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::writing::Wish;
use crate::arm::envelope::request::Asked;
use crate::arm::message::{self, invalid};
use crate::arm::{ApiError, ResourceId, Tags};
use crate::sdk::registration::ServedBy;
use crate::server::api::validation;
use crate::server::compute;
use crate::server::model::properties::Group;
use crate::server::model::record::{Content, Kind, SUBSCRIPTION_FIELDS};
use crate::server::proxy::Call;

/// Clients send these back with what they have read.
const SET_BY_THE_SERVER: [&str; 6] = ["id", "name", "type", "location", "etag", "systemData"];
/// The limits of a record that is held in memory. A summary wraps a schema, and JSON readers stop at 128 levels.
const MAX_BYTES: usize = 2 << 20;
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 100;
const MAX_LOCATION: usize = 256;

#[derive(Deserialize)]
struct Body {
    tags: Option<Tags>,
    properties: Option<Map<String, Value>>,
}

fn check_size(body: &Map<String, Value>) -> Result<(), ApiError> {
    let mut open: Vec<_> = body.values().map(|value| (value, 1)).collect();
    let mut count = 0;
    while let Some((value, depth)) = open.pop() {
        count += 1;
        if count > MAX_VALUES || depth > MAX_DEPTH {
            return Err(invalid(format!("A record may have {MAX_VALUES} values, nested {MAX_DEPTH} deep.")));
        }
        match value {
            Value::Object(fields) => open.extend(fields.values().map(|inner| (inner, depth + 1))),
            Value::Array(items) => open.extend(items.iter().map(|inner| (inner, depth + 1))),
            _ => {}
        }
    }
    Ok(())
}

/// PUT replaces a record; PATCH replaces its tags.
pub async fn read(call: &Call, kind: Kind, id: &ResourceId, unaddressed: ServedBy) -> Result<Wish, ApiError> {
    let own = call.clone();
    let id = id.clone();
    compute::run(call.caller.identity(), call.body.len(), move || parse(&own, kind, &id, unaddressed)).await
}

fn place(group: &mut Group, location: Option<Value>) -> Result<(), ApiError> {
    if group.location.is_some() {
        return Err(invalid("location stands beside properties, not in them.").about("properties.location"));
    }
    group.location = message::convert(location.unwrap_or_default(), "location")?;
    if group.location.as_ref().is_some_and(|location| location.chars().count() > MAX_LOCATION) {
        return Err(invalid(format!("location may have {MAX_LOCATION} characters.")).about("location"));
    }
    Ok(())
}

fn parse(call: &Call, kind: Kind, id: &ResourceId, unaddressed: ServedBy) -> Result<Wish, ApiError> {
    let is_held_in_memory = kind != Kind::Stack;
    if is_held_in_memory && call.body.len() > MAX_BYTES {
        return Err(invalid(format!("A record may have {} MiB.", MAX_BYTES >> 20)));
    }
    let mut body: Map<_, _> = message::parse(&call.body)?;
    if is_held_in_memory {
        check_size(&body)?;
    }
    let location = body.remove("location").filter(|_| kind == Kind::Group && id.subscription_key().is_some());
    body.retain(|name, _| !SET_BY_THE_SERVER.contains(&name.as_str()));
    if kind == Kind::Subscription {
        if body.get("displayName").is_some_and(|name| name != id.name()) {
            return Err(invalid("A subscription's displayName is its name.").about("displayName"));
        }
        body.retain(|name, _| !SUBSCRIPTION_FIELDS.contains(&name.as_str()));
    }
    let Body { tags, properties } = message::convert_exactly(body.into(), "")?;
    validation::check_tags(tags.as_ref())?;
    Asked::read(&call.body)?;
    let mut properties = properties.unwrap_or_default();
    properties.remove("provisioningState");
    if kind == Kind::Webhook {
        properties.remove("status");
    }
    if call.method != Method::PATCH {
        let mut content = validation::check(id, kind.parse(properties.into())?)?;
        if let Content::Group(group) = &mut content {
            place(group, location)?;
        }
        return Ok(Wish::Put { tags: tags.unwrap_or_default(), content: content.into(), unaddressed });
    }
    if !properties.is_empty() {
        return Err(invalid("PATCH changes only tags here; send properties with PUT."));
    }
    Ok(Wish::Patch { tags })
}
