//! Delivering the change feed to subscriptions: at least once, in order, signed as Standard Webhooks specifies.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use url::{Host, Url};

use crate::arm::reply::{Setback, retry_after};
use crate::arm::time::backoff;
use crate::arm::{ApiError, ErrorDetail, ResourceId, is_within};
use crate::model::catalog::Catalog;
use crate::model::record::{Kind, Record};
use crate::model::spec::Subscription;
use crate::proxy::queue::{Lease, Work};
use crate::store::{Batch, Job, JobData, StoredEvent};
use crate::telemetry::chain;

const TIMEOUT: Duration = Duration::from_secs(15);
/// After a crash, what was delivered since the last save is delivered again.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// The tries that each event gets once the subscription has gone with its group: about ten minutes.
const LAST_ATTEMPTS: u32 = 28;

/// How far one subscription has got. Named by the subscription's key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    /// As last seen, so that a group's subscription can still tell of the group's end.
    subscription: Record,
    pub status: Status,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    cursor: i64,
    failed_attempts: u32,
    last_delivery_time: Option<Timestamp>,
    last_error_time: Option<Timestamp>,
    last_error: Option<ErrorDetail>,
}

impl JobData for Delivery {
    const LANE: &'static str = "delivery";
}

impl Delivery {
    /// A subscription gets the changes that are committed after it.
    pub fn start(subscription: &Record, batch: &mut Batch) {
        let status = Status { cursor: batch.at.number, ..Status::default() };
        batch.put_job(
            subscription.id.key(),
            &Job::new(batch.at.now, Self { subscription: subscription.clone(), status }),
        );
    }

    fn note(&mut self, error: ErrorDetail) {
        (self.status.last_error, self.status.last_error_time) = (Some(error), Some(Timestamp::now()));
    }

    /// Takes up a change of the subscription. Returns whether it has gone with its group.
    fn is_orphaned(&mut self, catalog: &Catalog) -> bool {
        let current = catalog.record(Kind::Subscription, self.subscription.id.key());
        current
            .filter(|current| current.etag != self.subscription.etag)
            .into_iter()
            .for_each(|current| self.subscription = (**current).clone());
        current.is_none()
    }

    async fn save(&self, lease: &Lease) -> Result<Instant, ApiError> {
        let progress = self.clone();
        lease.save(|stored| *stored = progress).await.map(|()| Instant::now())
    }
}

impl Work for Delivery {
    const CAPACITY: usize = 10_000;

    async fn run(mut self, lease: &Lease) -> Result<(), ApiError> {
        let (store, mut saved) = (&lease.core.store, Instant::now());
        let mut newest = store.signals.events.subscribe();
        loop {
            let is_last_round = self.is_orphaned(&store.catalog());
            let Some(stretch) = store.follow(None, self.status.cursor).await? else {
                let head = store.reader().await?.head().await?;
                self.status.cursor = self.status.cursor.clamp(head.horizon, head.number);
                self.note(ErrorDetail::new("EventsLost", "Some events expired before they could be delivered."));
                saved = self.save(lease).await?;
                continue;
            };
            let before = self.status.last_delivery_time;
            for event in &stretch.events {
                let (is_orphaned, record) = (self.is_orphaned(&store.catalog()), &self.subscription);
                let Some(subscription) = record.properties().filter(|it| wants(&store.catalog(), record, it, event))
                else {
                    continue;
                };
                let sent = send(record, subscription, event).await;
                lease.core.metrics.delivery(sent.is_ok());
                if let Err(Setback { error, retry_after, .. }) = sent {
                    let wait = retry_after.unwrap_or(backoff(self.status.failed_attempts, event.number));
                    (self.status.cursor, self.status.failed_attempts) =
                        (event.number - 1, self.status.failed_attempts.saturating_add(1));
                    self.note(error);
                    return lease
                        .finish(move |stored| {
                            Some(wait)
                                .filter(|_| !is_orphaned || self.status.failed_attempts < LAST_ATTEMPTS)
                                .inspect(|_| *stored = self)
                        })
                        .await;
                }
                (self.status.cursor, self.status.failed_attempts, self.status.last_delivery_time) =
                    (event.number, 0, Some(Timestamp::now()));
                if saved.elapsed() >= SAVE_EVERY {
                    saved = self.save(lease).await?;
                }
            }
            self.status.cursor = stretch.end;
            if !stretch.events.is_empty() && (self.status.last_delivery_time != before || saved.elapsed() >= SAVE_EVERY)
            {
                saved = self.save(lease).await?;
            }
            if is_last_round && stretch.is_last {
                return lease.finish::<Self>(|_| None).await;
            }
            drop(tokio::time::timeout(TIMEOUT, newest.wait_for(|newest| *newest > self.status.cursor)).await);
        }
    }
}

fn wants(catalog: &Catalog, record: &Record, subscription: &Subscription, event: &StoredEvent) -> bool {
    let Subscription { scope, resource_types, event_types, .. } = subscription;
    is_within(event.subject.key(), scope.as_ref().map_or(record.id.scope_key(), ResourceId::key))
        && (event_types.is_empty() || event_types.contains(&event.change))
        && (resource_types.is_empty()
            || resource_types.iter().any(|name| name.eq_ignore_ascii_case(&event.subject.resource_type())))
        && !catalog.hides(event.subject.key())
// Nothing of a later group of the same name.
&& catalog.record(Kind::Group, record.id.scope_key()).is_none_or(|group| group.system.created_at <= record.system.created_at || event.time < group.system.created_at)
}

pub fn signing_key(secret: &str) -> Option<hmac::Key> {
    let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

async fn send(record: &Record, subscription: &Subscription, event: &StoredEvent) -> Result<(), Setback> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        builder.no_proxy().dns_resolver(Arc::new(GuardedResolver)).build()
    });
    let failed = |cause: String| Setback::from(ErrorDetail::new("DeliveryFailed", cause));
    let client = CLIENT.as_ref().map_err(|error| failed(chain(error)))?;
    let key = subscription.secret.as_deref().and_then(signing_key).ok_or_else(|| failed("It has no secret.".into()))?;
    // The same on each try, and different for each subscription, so that a receiver can drop repeats.
    let id = format!("msg_{:x}_{}", crate::model::term::hash(&[record.id.key()]), event.number);
    let (body, time) = (event.json.get(), Timestamp::now().as_second());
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
        status => Err(Setback {
            retry_after: retry_after(response.headers()),
            ..failed(format!("The receiver answered {status}."))
        }),
    }
}

/// Link-local addresses, where clouds keep their credential services, and the like.
fn is_forbidden(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_unspecified()
        || address.is_multicast()
        || match address {
            IpAddr::V4(address) => address.is_link_local() || address.octets() == [100, 100, 100, 200],
            IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2],
        }
}

/// The rule that a URL breaks, if any. A name is judged by what it resolves to, at each connection.
pub fn check_target(url: &str) -> Result<(), &'static str> {
    let url = Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("must be an http or https URL")?;
    match url.host() {
        _ if url.password().is_some() => Err("must hold no password, as it is shown to admins"),
        Some(Host::Ipv4(address)) if is_forbidden(address.into()) => Err(FORBIDDEN),
        Some(Host::Ipv6(address)) if is_forbidden(address.into()) => Err(FORBIDDEN),
        _ => Ok(()),
    }
}

const FORBIDDEN: &str = "must not be a link-local, multicast or unspecified address";

struct GuardedResolver;

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if addresses.iter().any(|address| is_forbidden(address.ip())) {
                return Err(format!("the receiver {FORBIDDEN}").into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::check_target;

    #[test]
    fn no_spelling_of_a_link_local_address_passes() {
        for host in ["169.254.1.1", "0xa9fe0101", "2851995905", "[::ffff:169.254.1.1]", "[fe80::1]", "0.0.0.0"] {
            assert!(check_target(&format!("http://{host}/")).is_err(), "{host}");
        }
        assert_eq!(check_target("https://hooks.example/in?key=1"), Ok(()));
    }
}
