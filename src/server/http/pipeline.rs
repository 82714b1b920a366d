//! The stack of layers that each request passes through.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Request;
use hyper::body::Incoming;
use tokio_util::task::TaskTracker;
use tower::ServiceBuilder;

use super::auth::Authenticator;
use super::dispatch::Handlers;
use super::layers::accept::Accept;
use super::layers::authenticate::Authenticate;
use super::layers::body::BodyReader;
use super::layers::observe::Observe;
use super::layers::public::Public;
use super::layers::rate::RateLimit;
use super::layers::shed::Shed;
use super::layers::sign_in::{SignIn, TOKENS_PER_SECOND};
use super::layers::{Answering, Next, audit, respond, route};
use super::peer::Peer;
use super::request::{Arrived, Trail};
use crate::arm::ApiError;
use crate::arm::message::{Streamed, streamed};
use crate::server::in_place::pin_in_place;
use crate::server::proxy::Proxy;
use crate::server::settings::Settings;

/// The state of each layer.
pub struct Pipeline {
    observe: Observe,
    public: Public,
    shed: Shed,
    sign_in: SignIn,
    authenticate: Authenticate,
    rate: RateLimit,
    accept: Accept,
    bodies: BodyReader,
    handlers: Handlers,
    tasks: TaskTracker,
}

impl Pipeline {
    /// A request passes from top to bottom. The stack holds only references, so each request gets its own.
    fn run<'a>(&'a self, request: Arrived<'a>) -> Answering<'a, Infallible> {
        let stack = ServiceBuilder::new()
            // These two are above `respond`, so that they see refusals as the client does.
            .layer_fn(audit::layer)
            .layer_fn(move |next| self.observe.layer(next))
            .layer_fn(respond::layer)
            .layer_fn(route::layer)
            // Probes come before the limits: a busy server is not a dead one.
            .layer_fn(move |next| self.public.layer(next))
            .layer_fn(move |next| self.sign_in.layer(next))
            .layer_fn(move |next| self.authenticate.layer(next))
            // Shares are for each principal, so that callers with no token hold none.
            .layer_fn(move |next| self.shed.layer(next))
            // A request for an unknown route counts against the rate too.
            .layer_fn(move |next| self.rate.layer(next))
            .layer_fn(move |next| self.accept.layer(next))
            // The body comes last, so that a request that is refused above takes no memory.
            .layer_fn(move |next| self.bodies.layer(next))
            .service_fn(move |request| self.handlers.call(request));
        stack.pass(request)
    }

    pub fn new(settings: &Settings, proxy: &Arc<Proxy>, auth: Authenticator) -> Self {
        let Proxy { store, metrics, tracer, tasks, .. } = &**proxy;
        let auth = Arc::new(auth);
        let bodies = BodyReader { proxy: proxy.clone(), patience: settings.client_timeout };
        let shares = &proxy.upstream.shares;
        Self {
            observe: Observe { metrics: metrics.clone(), tracer: tracer.clone() },
            public: Public { proxy: proxy.clone(), is_draining: AtomicBool::new(false), login: auth.login.clone() },
            shed: Shed { shares: shares.clone() },
            sign_in: SignIn {
                auth: auth.clone(),
                store: store.clone(),
                bodies: bodies.clone(),
                public_url: settings.public_url.clone(),
                token_rate: RateLimit::new(Some(TOKENS_PER_SECOND), metrics.clone()),
                shares: shares.clone(),
            },
            authenticate: Authenticate { auth: auth.clone(), store: store.clone(), shares: shares.clone() },
            rate: RateLimit::new(settings.rate_limit, metrics.clone()),
            accept: Accept { public_url: settings.public_url.clone(), store: store.clone() },
            bodies,
            handlers: Handlers { proxy: proxy.clone(), auth, group_deletion_timeout: settings.group_deletion_timeout },
            tasks: tasks.clone(),
        }
    }

    /// Makes the readiness probe fail from now on.
    pub fn drain(&self) {
        self.public.is_draining.store(true, Ordering::Relaxed);
    }

    /// A write runs on a task of its own, so that it is settled and audited even if the client hangs up.
    pub async fn answer(self: Arc<Self>, peer: &Arc<Peer>, request: Request<Incoming>) -> Streamed {
        if request.method().is_safe() {
            return self.answer_here(peer, request).await;
        }
        let tasks = self.tasks.clone();
        let peer = peer.clone();
        let task = tasks.spawn(pin_in_place(|| async move { self.answer_here(&peer, request).await }));
        task.await.unwrap_or_else(|error| streamed(ApiError::internal(error).into()))
    }

    async fn answer_here(&self, peer: &Peer, request: Request<Incoming>) -> Streamed {
        let (mut head, mut body) = request.into_parts();
        let trail = Trail::new(head.method, head.uri, &head.headers);
        let request = Arrived { peer, trail: &trail, headers: &mut head.headers, body: &mut body };
        let Ok(response) = self.run(request).await;
        response
    }
}
