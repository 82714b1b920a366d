//! One POST of one event, signed as Standard Webhooks specifies.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::targets;
use crate::arm::reply::{Setback, retry_after};
use crate::arm::{ErrorDetail, chain};
use crate::sdk::crypto::fingerprint;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::properties::Webhook;
use crate::server::model::record::Record;
use crate::server::store::StoredEvent;

/// The code of the answer by which a receiver asks for no more.
pub const GONE: &str = "ReceiverGone";

pub fn signing_key(secret: &str) -> Option<hmac::Key> {
    let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

pub fn may_reach_private_networks(caller: &Caller, catalog: &Catalog, webhook: &crate::arm::ResourceId) -> bool {
    caller.may_at(catalog, &webhook.plane(), "System.Events/subscriptions/write")
}

/// A webhook that release 0.1.0 stored is judged by who saved it.
pub fn allows_private(catalog: &Catalog, record: &Record, subscription: &Webhook) -> bool {
    subscription.private_networks.unwrap_or_else(|| {
        let author = &record.system.last_modified_by;
        record.id.group_key().is_none()
            || matches!(author.as_str(), "admin" | "anonymous")
            || may_reach_private_networks(&Caller::new(author.clone(), [], None), catalog, &record.id)
    })
}

fn failed(cause: impl Into<String>) -> Setback {
    ErrorDetail::new("DeliveryFailed", cause).into()
}

pub async fn send(
    record: &Record,
    subscription: &Webhook,
    allows_private: bool,
    event: &StoredEvent,
) -> Result<(), Setback> {
    if !allows_private && targets::is_private(&subscription.url) {
        return Err(failed(format!("The receiver {}.", targets::PRIVATE)));
    }
    let client = targets::client(allows_private).as_ref().map_err(|error| failed(chain(error)))?;
    let key = subscription.secret.as_deref().and_then(signing_key).ok_or_else(|| failed("It has no secret."))?;
    // The same on each try, and different for each subscription, so that a receiver can drop repeats.
    let id = format!("msg_{:x}_{}", fingerprint(&[record.id.key()]), event.number);
    let body = event.json.get();
    let time = Timestamp::now().as_second();
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes()));
    let request = client
        .post(&subscription.url)
        .header("content-type", "application/cloudevents+json")
        .header("webhook-id", id)
        .header("webhook-timestamp", time)
        .header("webhook-signature", format!("v1,{signature}"))
        .body(body.to_owned());
    let response = request.send().await.map_err(|error| failed(chain(&error.without_url())))?;
    match response.status() {
        status if status.is_success() => Ok(()),
        http::StatusCode::GONE => {
            let message = "The receiver answered 410 Gone, so deliveries have stopped. Save the webhook to resume.";
            Err(ErrorDetail::new(GONE, message).into())
        }
        status => {
            let retry_after = retry_after(response.headers());
            Err(Setback { retry_after, ..failed(format!("The receiver answered {status}.")) })
        }
    }
}
