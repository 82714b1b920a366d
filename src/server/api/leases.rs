//! Leases, by which several processes of an operator agree on the one that works.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::arm::message::{self, Reply, invalid};
use crate::arm::time::SECOND;
use crate::arm::{ApiError, ResourceId};
use crate::sdk::crypto::sha256_hex;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::proxy::Call;
use crate::server::store::{Batch, Expiring, Needs, Store};

pub const RIGHT: &str = "hold/action";
const MAX_SECONDS: u32 = 600;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    holder: String,
    seconds: u32,
}

/// Named by the lease's key.
#[derive(Serialize, Deserialize)]
struct Held {
    /// A hash of the holder and its caller, so that no other principal can pass for it.
    holder: String,
    principal: String,
    /// Tells its group or subscription from a later one of that name.
    #[serde(default)]
    scope_born: i64,
}

impl Expiring for Held {
    const KIND: &'static str = "lease";
}

/// Takes or renews a lease, or gives it up if it is asked for no time.
pub async fn hold(store: &Store, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    let admit = |catalog: &Catalog| {
        call.caller.require(catalog, id, RIGHT)?;
        catalog.require_scope(id)?;
        let group = id.group_key().and_then(|key| catalog.record(Kind::Group, key));
        let scope = group.or_else(|| catalog.record(Kind::Subscription, id.subscription_key()?));
        Ok(scope.map_or(0, |scope| scope.born))
    };
    let scope_born = store.look_up(admit).await?;
    let Request { holder, seconds } = message::parse(&call.body)?;
    if holder.is_empty() || seconds > MAX_SECONDS {
        return Err(invalid(format!("'holder' must not be empty, and 'seconds' may be {MAX_SECONDS}.")));
    }
    let principal = call.caller.name.clone();
    let wanted = Held { holder: sha256_hex(message::to_json(&(&principal, holder))), principal, scope_born };
    let lease = id.clone();
    let hold = move |batch: &mut Batch, _: &Catalog| {
        let is_anothers = |held: &Held| held.holder != wanted.holder && held.scope_born >= scope_born;
        if let Some(other) = batch.value::<Held>(lease.key()).filter(is_anothers) {
            let message = format!("Another process of {} holds {lease}.", other.principal);
            return Err(ApiError::conflict("LeaseHeld", message));
        }
        batch.put_value(lease.key(), &wanted, batch.at.now + i64::from(seconds) * SECOND);
        Ok(())
    };
    // Fresh, or a refusal could rest on what another replica has since changed.
    let needs = Needs::default().value::<Held>(id.key()).fresh().on_behalf_of(call.caller.identity());
    store.change(needs, hold).await??;
    Ok(message::ok(&json!({})))
}
