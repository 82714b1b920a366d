//! The names that generated clients give to operations. They follow from a route, so a new route changes no other's.

use serde_json::Value;

use super::RESOURCE;
use crate::server::http::routes::{Endpoint, GROUP, SUBSCRIPTION, SUBSCRIPTION_GROUP};
use crate::server::model::record::Kind;

fn singular(kind: Kind) -> String {
    format!("{kind:?}")
}

fn plural(kind: Kind) -> String {
    let singular = singular(kind);
    singular.strip_suffix('y').map_or(format!("{singular}s"), |stem| format!("{stem}ies"))
}

/// The name of the schema of a whole record.
pub fn record(kind: Kind) -> String {
    singular(kind) + "Record"
}

/// What an endpoint does, in any scope: `ListLocks`.
pub fn action(endpoint: Endpoint, method: &str, description: &Value) -> String {
    if let Some(name) = description["name"].as_str() {
        return name.to_owned();
    }
    let is_page = description["response"]["$ref"] == "#/components/schemas/Page";
    match (endpoint, method) {
        (Endpoint::List(kind), _) => format!("List{}", plural(kind)),
        (Endpoint::Get(kind), _) => format!("Get{}", singular(kind)),
        (Endpoint::Put(kind), "patch") => format!("Patch{}", singular(kind)),
        (Endpoint::Put(kind), _) => format!("Put{}", singular(kind)),
        (Endpoint::Delete(kind), _) => format!("Delete{}", singular(kind)),
        (other, "get") if is_page => format!("List{other:?}"),
        (other, "get") => format!("Get{other:?}"),
        (other, "patch") => format!("Patch{other:?}"),
        (other, _) => format!("{other:?}"),
    }
}

/// Generators make a module or a class of each tag.
pub fn tag(endpoint: Endpoint) -> String {
    match endpoint {
        Endpoint::List(kind) | Endpoint::Get(kind) | Endpoint::Put(kind) | Endpoint::Delete(kind) => plural(kind),
        Endpoint::DeleteGroup => plural(Kind::Group),
        Endpoint::IssueToken => plural(Kind::Token),
        _ => "General".into(),
    }
}

/// An action, and the scope that it is in unless that is a plane: `listLocksInGroup`.
pub fn operation_id(action: &str, template: &str) -> String {
    let scopes = [
        ([SUBSCRIPTION_GROUP, RESOURCE, "/providers"].concat(), "OnSubscriptionResource"),
        ([GROUP, RESOURCE, "/providers"].concat(), "OnResource"),
        (SUBSCRIPTION_GROUP.into(), "InSubscriptionGroup"),
        (GROUP.into(), "InGroup"),
        (SUBSCRIPTION.into(), "InSubscription"),
    ];
    let is_inside = |scope: &str| template.strip_prefix(scope).is_some_and(|rest| rest.starts_with('/'));
    let place = scopes.iter().find(|(scope, _)| is_inside(scope)).map_or("", |(_, place)| place);
    let (initial, rest) = action.split_at_checked(1).unwrap_or_default();
    format!("{}{rest}{place}", initial.to_lowercase())
}
