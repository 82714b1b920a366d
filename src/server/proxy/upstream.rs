//! All HTTP to providers, and how each has been answering.

mod balancer;
mod hop;
mod instance;
mod pool;
mod remote;
mod standing;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use http::{Response, StatusCode};
use http_body_util::BodyExt;
use instance::{Instance, Terms};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use remote::{Arriving, Remote};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::outgoing::Outgoing;
use crate::arm::message::{self, BoxError, Reply, Streamed};
use crate::arm::{ApiError, ErrorDetail};
use crate::sdk::crypto;
use crate::sdk::registration::ServedBy;
use crate::sdk::summary::{Health, InstanceHealth};
use crate::server::in_place::pin_in_place;
use crate::server::kinds::Kinds;
use crate::server::model::properties::Location;
use crate::server::model::routing::Route;
use crate::server::shares::{self, Ledger, Party, Shares};
use crate::server::telemetry::{Metrics, Tracer};

/// A call that got no reply for the caller.
#[derive(Debug)]
pub struct Failure {
    /// Whether the provider may have acted on it.
    pub sent: bool,
    pub error: ApiError,
}

impl Failure {
    fn timed_out(sent: bool) -> Self {
        let message = if sent {
            "The provider did not answer in time; it may still act."
        } else {
            "The provider could not be reached in time."
        };
        Self { sent, error: ApiError::new(StatusCode::GATEWAY_TIMEOUT, "GatewayTimeout", message) }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self { sent: false, error }
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

type LazyTls = LazyLock<TlsConnector, Box<dyn FnOnce() -> TlsConnector + Send>>;

pub struct Options<'a> {
    pub default_provider: Option<String>,
    pub max_calls: usize,
    pub shares: Arc<Shares>,
    pub ca: Option<&'a Path>,
    pub client_certificate: Option<(&'a Path, &'a Path)>,
}

struct Provider {
    /// The ETag of the location that this was made from.
    registration: i64,
    /// Empty for the built-in provider.
    instances: Vec<Arc<Instance>>,
    party: Party,
    calls: Arc<Ledger>,
    counters: [Counter; 2],
    health: Mutex<Health>,
}

pub struct Upstream {
    providers: RwLock<foldhash::HashMap<String, Arc<Provider>>>,
    pub default_provider: Option<String>,
    built_in: Kinds,
    max_calls: usize,
    pub shares: Arc<Shares>,
    tls: LazyTls,
    metrics: Arc<Metrics>,
    tracer: Arc<Tracer>,
}

enum Answer {
    Whole(Reply),
    Arriving(Response<Arriving>),
}

impl Answer {
    fn status(&self) -> StatusCode {
        match self {
            Self::Whole(reply) => reply.status(),
            Self::Arriving(response) => response.status(),
        }
    }

    /// Only the code of a 5xx: the message may tell of a resource that whoever reads this has no right to.
    fn server_error(&self) -> Option<ErrorDetail> {
        let status = self.status();
        if !status.is_server_error() {
            return None;
        }
        let body = match self {
            Self::Whole(reply) => &reply.body()[..],
            Self::Arriving(_) => &[],
        };
        let code = ErrorDetail::from_reply(status, body).brief().code;
        Some(ErrorDetail::new(code, format!("It answered {status}.")))
    }
}

impl Upstream {
    pub fn new(options: Options, built_in: Kinds, metrics: Arc<Metrics>, tracer: Arc<Tracer>) -> anyhow::Result<Self> {
        let extra_roots = options.ca.map(crypto::certificates).transpose()?.unwrap_or_default();
        let identity = |(certificate, key)| -> anyhow::Result<_> {
            let chain = crypto::certificates(certificate)?;
            let key = crypto::private_key(key)?;
            Ok(rustls::sign::CertifiedKey::from_der(chain, key, &crypto::provider())?)
        };
        let identity = options.client_certificate.map(identity).transpose()?;
        let builder =
            rustls::ClientConfig::builder_with_provider(crypto::provider()).with_safe_default_protocol_versions()?;
        // The system's roots take a while to read, and most providers are plain HTTP.
        let tls: LazyTls = LazyLock::new(Box::new(|| {
            let roots = crypto::roots(rustls_native_certs::load_native_certs().certs.into_iter().chain(extra_roots));
            let builder = builder.with_root_certificates(roots);
            let mut config = match identity {
                Some(identity) => {
                    builder.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(identity)))
                }
                None => builder.with_no_client_auth(),
            };
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Arc::new(config).into()
        }));
        let Options { default_provider, max_calls, shares, .. } = options;
        Ok(Self { providers: RwLock::default(), default_provider, built_in, max_calls, shares, tls, metrics, tracer })
    }

    /// Calls a provider and reads its whole reply.
    pub async fn call(&self, route: &Route, request: &mut Outgoing, deadline: Instant) -> Result<Reply, Failure> {
        match self.exchange(route, request, deadline, false).await? {
            Answer::Whole(reply) => Ok(reply),
            Answer::Arriving(_) => Err(Failure { sent: true, error: ApiError::internal("the reply was not read") }),
        }
    }

    /// Calls a provider, and passes a large reply on as it arrives.
    pub async fn stream(&self, route: &Route, request: &mut Outgoing, deadline: Instant) -> Result<Streamed, Failure> {
        Ok(match self.exchange(route, request, deadline, true).await? {
            Answer::Whole(reply) => message::streamed(reply),
            Answer::Arriving(response) => response.map(BodyExt::boxed_unsync),
        })
    }

    /// The path that the provider's addresses share.
    pub fn prefix(&self, route: &Route) -> String {
        self.provider(route)
            .ok()
            .and_then(|provider| Some(provider.instances.first()?.remote.prefix.clone()))
            .unwrap_or_default()
    }

    /// How each of a provider's addresses is doing now, if this replica watches them.
    pub fn instances(&self, route: &Route) -> Vec<InstanceHealth> {
        let Some(provider) = self.watched(route) else { return Vec::new() };
        provider.instances.iter().map(|instance| instance.health()).collect()
    }

    /// Keeps what is known of a provider's addresses fresh while no calls do.
    pub fn probe(&self, route: &Route) {
        if let Some(provider) = self.watched(route) {
            provider.instances.iter().for_each(Instance::probe_if_due);
        }
    }

    /// A provider with one address leaves no choice to make, so it is left alone until it is called.
    fn watched(&self, route: &Route) -> Option<Arc<Provider>> {
        let has_several = route.location()?.all_addresses().len() > 1;
        let was_called = self.providers.read().contains_key(route.provider_key());
        if has_several || was_called { self.provider(route).ok() } else { None }
    }

    /// What this replica has seen of each provider, by its key.
    pub fn health(&self) -> HashMap<String, Health> {
        self.providers.read().iter().map(|(key, provider)| (key.clone(), provider.health.lock().clone())).collect()
    }

    /// Drops the connections to providers that are no longer registered.
    pub fn retain(&self, is_registered: impl Fn(&str) -> bool) {
        self.providers.write().retain(|key, _| is_registered(key));
    }

    async fn exchange(
        &self,
        route: &Route,
        request: &mut Outgoing,
        deadline: Instant,
        stream: bool,
    ) -> Result<Answer, Failure> {
        if route.is_forwarded() {
            hop::prepare(route, request)?;
        }
        let provider = self.provider(route)?;
        let _of_principal = provider.calls.take_one(Party::served())?;
        let _of_provider = self.shares.provider_calls.take_one(provider.party)?;
        let span = self.tracer.send(&request.method, request.uri.path(), &mut request.headers);
        let answer = if provider.instances.is_empty() {
            let answer = pin_in_place(|| self.built_in.clone().answer(request.to_request()));
            let reply = timeout_at(deadline, answer).await;
            reply.map(Answer::Whole).map_err(|_| Failure::timed_out(true))
        } else {
            let terms = Terms { deadline, stream, shares: &self.shares, provider: provider.party };
            balancer::call(&provider.instances, request, terms).await
        };
        let (status, error) = match &answer {
            Ok(answer) => (answer.status(), answer.server_error()),
            Err(failure) => (failure.error.status, Some(failure.error.detail.brief())),
        };
        span.end(status);
        provider.note(error);
        answer
    }

    fn provider(&self, route: &Route) -> Result<Arc<Provider>, ApiError> {
        let known = self.providers.read().get(route.provider_key()).cloned();
        if let Some(provider) = &known
            && provider.registration == route.0.etag
        {
            return Ok(provider.clone());
        }
        let unusable = |why: &dyn std::fmt::Display| {
            ApiError::new(
                StatusCode::BAD_GATEWAY,
                "BadGateway",
                format!("{} cannot be called: {why}.", route.namespace()),
            )
        };
        let location = route.location().ok_or_else(|| unusable(&"it has no location"))?;
        let addresses = match location.served_by {
            ServedBy::Address => location.all_addresses(),
            ServedBy::DefaultProvider => std::slice::from_ref(self.default_provider.as_ref().ok_or_else(|| {
                unusable(&"it was registered for the default provider, and this server has no --default-provider")
            })?),
            ServedBy::BuiltIn => &[],
        };
        let instances = addresses.iter().map(|address| self.instance(address, location, known.as_deref()));
        let provider = Arc::new(Provider {
            registration: route.0.etag,
            instances: instances.collect::<Result<_, _>>().map_err(|error| unusable(&error))?,
            party: Party::named(route.provider_key()),
            calls: shares::calls_to_provider(self.max_calls, &self.metrics),
            counters: self.metrics.provider_calls(route.namespace()),
            health: Mutex::new(known.map(|old| old.health.lock().clone()).unwrap_or_default()),
        });
        self.providers.write().insert(route.provider_key().to_owned(), provider.clone());
        Ok(provider)
    }

    /// An address that stays registered keeps its standing.
    fn instance(&self, address: &str, location: &Location, old: Option<&Provider>) -> Result<Arc<Instance>, BoxError> {
        let remote = Remote::new(address, location.token.as_deref(), || self.tls.clone())?;
        let same = old.and_then(|old| old.instances.iter().find(|instance| instance.address == address));
        let standing = same.map(|instance| instance.standing.lock().clone()).unwrap_or_default();
        Ok(Arc::new(Instance::new(address, remote, standing)))
    }
}

impl Provider {
    fn note(&self, error: Option<ErrorDetail>) {
        self.counters[usize::from(error.is_some())].inc();
        let now = Some(Timestamp::now());
        let mut health = self.health.lock();
        if error.is_some() {
            health.last_error_time = now;
            health.last_error = error;
        } else {
            health.last_success_time = now;
        }
    }
}
