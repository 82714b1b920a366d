//! Prometheus metrics. Labels come from fixed sets or from registrations, never from a request.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::sdk::summary::{InstanceHealth, InstanceStatus};

type Labels<const N: usize> = [(&'static str, &'static str); N];

const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// The `route` label of a request.
#[derive(Clone, Copy)]
pub enum RouteLabel {
    ProxyRead,
    ProxyWrite,
    Forwarded,
    Inventory,
    Feed,
    Probe,
    Admin,
    None,
}

impl RouteLabel {
    const NAMES: [&str; 8] = ["proxy_read", "proxy_write", "forwarded", "inventory", "feed", "probe", "admin", "none"];
}

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    /// The members of those two by route and class of status, so that a request need not hash its labels.
    of_requests: [[OnceLock<(Counter, Histogram)>; STATUS_CLASSES.len()]; RouteLabel::NAMES.len()],
    provider_calls: Family<[(&'static str, String); 2], Counter>,
    deprecated_requests: Family<[(&'static str, String); 2], Counter>,
    shed: Family<Labels<1>, Counter>,
    deliveries: Family<Labels<1>, Counter>,
    pub drift_repaired: Counter,
    pub open_operations: Gauge,
    pub failed_operations: Gauge,
    pub oldest_operation_age: Gauge,
    pub database_up: Gauge,
    /// When the count began that last set the gauges of operations.
    pub last_count: tokio::sync::Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("ucp");
        macro_rules! register {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, metric.clone());
                metric
            }};
        }
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 10));
        Self {
            requests: register!("requests", "Requests answered", Family::default()),
            durations: register!(
                "request_duration_seconds",
                "Time to the response's headers",
                Family::new_with_constructor(buckets)
            ),
            of_requests: Default::default(),
            provider_calls: register!("provider_calls", "Calls to providers", Family::default()),
            deprecated_requests: register!(
                "deprecated_requests",
                "Requests in a deprecated API version",
                Family::default()
            ),
            shed: register!("shed", "Requests refused by a limit", Family::default()),
            deliveries: register!("webhook_deliveries", "Attempts to deliver an event", Family::default()),
            drift_repaired: register!(
                "drift_repaired",
                "Rows changed by a check that no write had caused",
                Counter::default()
            ),
            open_operations: register!("open_operations", "Open operations of all replicas", Gauge::default()),
            failed_operations: register!("failed_operations", "Operations listed as failed", Gauge::default()),
            oldest_operation_age: register!(
                "oldest_operation_age_seconds",
                "Age of the oldest open operation",
                Gauge::default()
            ),
            database_up: register!("database_up", "Whether the last look at the database worked", Gauge::default()),
            last_count: Default::default(),
            registry,
        }
    }
}

impl Metrics {
    pub fn request(&self, route: RouteLabel, status: http::StatusCode, took: Duration) {
        let class = usize::from(status.as_u16() / 100).min(STATUS_CLASSES.len()) - 1;
        let (count, durations) = self.of_requests[route as usize][class].get_or_init(|| {
            let route = ("route", RouteLabel::NAMES[route as usize]);
            let count = self.requests.get_or_create(&[route, ("status", STATUS_CLASSES[class])]).clone();
            (count, self.durations.get_or_create(&[route]).clone())
        });
        count.inc();
        durations.observe(took.as_secs_f64());
    }

    /// The counters of a provider's answered and failed calls.
    pub fn provider_calls(&self, namespace: &str) -> [Counter; 2] {
        let labels = |outcome: &str| [("provider", namespace.to_lowercase()), ("outcome", outcome.to_owned())];
        ["ok", "error"].map(|outcome| self.provider_calls.get_or_create(&labels(outcome)).clone())
    }

    pub fn deprecated_request(&self, resource_type: &str, version: &str) {
        let labels = [("type", resource_type.to_lowercase()), ("version", version.to_owned())];
        self.deprecated_requests.get_or_create(&labels).inc();
    }

    pub fn shed(&self, limit: &'static str) {
        self.shed.get_or_create(&[("limit", limit)]).inc();
    }

    pub fn delivery(&self, delivered: bool) {
        self.deliveries.get_or_create(&[("outcome", if delivered { "ok" } else { "error" })]).inc();
    }

    /// The classic text format, which every scraper reads. It differs from the library's OpenMetrics
    /// only in that a counter is declared under its full name.
    pub fn render(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode_registry(&mut text, &self.registry);
        let counters = text.lines().filter_map(|line| line.strip_prefix("# TYPE")?.strip_suffix(" counter"));
        counters.fold(text.clone(), |text, name| text.replace(&format!("{name} "), &format!("{name}_total ")))
    }
}

/// The gauges of providers' addresses, by namespace. They are made for each scrape, so none outlives its registration.
pub fn render_addresses(instances: impl IntoIterator<Item = (String, InstanceHealth)>) -> String {
    let up = Family::<[(&str, String); 2], Gauge>::default();
    let in_flight = Family::<[(&str, String); 2], Gauge>::default();
    for (namespace, instance) in instances {
        let address = instance.address.unwrap_or_default();
        let labels = [("provider", namespace.to_lowercase()), ("address", address)];
        up.get_or_create(&labels).set((instance.status != InstanceStatus::Failing).into());
        in_flight.get_or_create(&labels).inc_by(instance.calls_in_flight as i64);
    }
    let mut registry = Registry::with_prefix("ucp_provider_address");
    registry.register("up", "Whether an address is in use, and not set aside", up);
    registry.register("calls_in_flight", "Calls that an address is working on", in_flight);
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode_registry(&mut text, &registry);
    text
}
