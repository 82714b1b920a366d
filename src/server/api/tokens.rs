//! Issuing API tokens. They are listed and revoked like any other record.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::records;
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, ResourceId, Tags};
use crate::sdk::crypto;
use crate::server::model::catalog::Catalog;
use crate::server::model::names::check_name;
use crate::server::model::properties::Token;
use crate::server::model::record::{Content, Kind};
use crate::server::proxy::Call;
use crate::server::store::{Batch, Needs, Store};

/// Strict, since a misspelled expiry would otherwise make a token that never ends.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Request {
    expires_at: Option<Timestamp>,
}

/// Issuing under a name that is taken replaces that token, and keeps its roles.
pub async fn issue(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    store.look_up(|catalog| call.caller.require(catalog, id, "issue/action")).await?;
    check_name(Kind::Token, id.name())?;
    let Request { expires_at } = if call.body.is_empty() {
        Request::default()
    } else {
        message::parse::<Option<_>>(&call.body)?.unwrap_or_default()
    };
    if expires_at.is_some_and(|time| time <= Timestamp::now()) {
        return Err(message::invalid("expiresAt must be in the future."));
    }
    let token = crypto::new_token();
    let content = Content::Token(Token { hash: crypto::sha256_hex(&token), expires_at });
    let origin = call.origin.clone();
    let own = id.clone();
    let save = move |batch: &mut Batch, catalog: &Catalog| {
        catalog.require_scope(&own)?;
        Ok::<_, ApiError>(records::save(batch, catalog, &origin, &own, Tags::new(), content.clone()))
    };
    let record = store.change(Needs::records(id).on_behalf_of(call.caller.identity()), save).await??;
    let mut reply = message::ok(
        &json!({"token": token, "principal": format!("token:{}", record.id.name()), "expiresAt": expires_at}),
    );
    message::set(reply.headers_mut(), http::header::CACHE_CONTROL, "no-store");
    Ok(reply)
}
