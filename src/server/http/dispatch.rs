//! Handing a request to the code that answers it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Method, StatusCode};
use serde_json::json;

use super::auth::Authenticator;
use super::layers::{Answering, at_once};
use super::openapi;
use super::request::{Accepted, Complete, short_id};
use super::routes::{Destination, Endpoint};
use crate::arm::message::{self, Reply, Streamed, streamed};
use crate::arm::time::millis;
use crate::arm::{ApiError, Path, ResourceId, header};
use crate::sdk::registration::REGISTRY;
use crate::server::api::{
    activity, azure, feed, groups, identity, inventory, leases, metrics, operations, planes, providers, records,
    references, repair, sessions, staples, sync, tokens, versions, violations,
};
use crate::server::in_place::pin_in_place;
use crate::server::model::access::Caller;
use crate::server::model::act::Act;
use crate::server::model::catalog::Catalog;
use crate::server::model::ceiling::Ceiling;
use crate::server::model::record::Kind;
use crate::server::model::tracking::Origin;
use crate::server::proxy::deprecation::Notice;
use crate::server::proxy::{Call, Proxy, forwarded, gateway, read};
use crate::server::shares::Party;

pub struct Handlers {
    pub proxy: Arc<Proxy>,
    pub auth: Arc<Authenticator>,
    pub group_deletion_timeout: Duration,
}

/// The figures tell of every group and provider.
fn require_plane_reader(catalog: &Catalog, caller: &Caller) -> Result<(), ApiError> {
    if caller.reads_a_plane(catalog) {
        return Ok(());
    }
    let message =
        format!("{} needs Reader on a whole plane to read /metrics here; or use --metrics-listen.", caller.name);
    Err(ApiError::new(StatusCode::FORBIDDEN, "AuthorizationFailed", message))
}

pub async fn metrics(proxy: &Proxy) -> Reply {
    // While the database is away, the other figures matter all the more.
    let _ = tokio::time::timeout(Duration::from_secs(3), metrics::measure(&proxy.store, &proxy.metrics)).await;
    message::typed(HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"), metrics::render(proxy))
}

impl Handlers {
    /// Each kind of request has a future of its own, so that the most common one is small.
    pub fn call<'a>(&'a self, request: Complete) -> Answering<'a> {
        let (call, destination) = match into_call(request) {
            Ok(parts) => parts,
            Err(refusal) => return at_once(Err(refusal)),
        };
        match destination {
            Destination::Provider(id) => match Notice::of(&self.proxy, &call, &id) {
                Some(notice) => Box::pin(self.provider(call, id).map(|answer| notice.serve(&self.proxy, answer))),
                None => self.provider(call, id),
            },
            Destination::Forwarded(far) => {
                pin_in_place(|| async move { forwarded::forward(&self.proxy, call, &far).await })
            }
            Destination::Own(endpoint, path) => pin_in_place(|| async move { self.own(call, endpoint, &path).await }),
        }
    }

    fn provider(&self, call: Call, id: ResourceId) -> Answering<'_> {
        let proxy = &self.proxy;
        if call.is_read() && id.is_operation() {
            return Box::pin(async move { read::poll(proxy, call, &id).await });
        }
        if azure::is_existence_check(&call.method, &id) {
            let call = Call { method: Method::GET, ..call };
            return Box::pin(read::read(proxy, call, id.clone(), id, "read".into()).map_ok(azure::existence));
        }
        if !call.is_read() && read::is_loose_operation(proxy, &id) {
            return Box::pin(async move { read::steer(proxy, call, &id).await });
        }
        if let Ok(Act { subject, right, effect: None }) = Act::of(&call.method, &id) {
            return pin_in_place(|| read::read(proxy, call, id, subject, right));
        }
        pin_in_place(|| async move { gateway::write_as_caller(proxy, call, &id).await.map(streamed) })
    }

    async fn own(&self, call: Call, endpoint: Endpoint, path: &Path) -> Result<Streamed, ApiError> {
        let proxy = &self.proxy;
        let store = &proxy.store;
        let segments = path.key().matches('/').count();
        let id = || path.id_of_first(segments);
        let plane = || path.id_of_first(3);
        let owner = || path.id_of_first(segments - 1);
        let reads = &proxy.upstream.shares.reads;
        let _turn = if endpoint.reads_database() { Some(reads.turn(Party::served()).await?) } else { None };
        let reply = match endpoint {
            Endpoint::Changes => return feed::changes(proxy, &call, &owner()?).await,
            Endpoint::Relay => return read::relayed(proxy, call, &id()?).await,
            Endpoint::Resources => inventory::list(store, &call, &owner()?).await?,
            Endpoint::Counts => inventory::counts::get(store, &call, &path.id_of_first(segments - 2)?).await?,
            Endpoint::Activity => activity::list(store, &call, &owner()?).await?,
            Endpoint::History => feed::history(store, &call, &plane()?).await?,
            Endpoint::Violations => violations::list(proxy, &call, &record(Kind::Policy, owner()?)?).await?,
            Endpoint::References => references::get(store, &call, &owner()?).await?,
            Endpoint::Refresh => repair::refresh(proxy, &call, &plane()?).await?,
            Endpoint::Forget => repair::forget(store, &call, &plane()?).await?,
            Endpoint::Operations => operations::list(store, &call, &owner()?).await?,
            Endpoint::ResourceState => operations::of_resource(store, &call, &plane()?).await?,
            Endpoint::Cancel => {
                let operation = path.key().rsplit('/').nth(1).unwrap_or_default();
                groups::cancel(store, &call, &plane()?, operation).await?
            }
            Endpoint::Status => operations::status(store, &call, &id()?).await?,
            Endpoint::Result => operations::result(store, &call, &id()?).await?,
            Endpoint::List(Kind::Plane) => planes::list(store, &call, path).await?,
            Endpoint::List(Kind::Subscription) => {
                let url = format!("{}/subscriptions", call.root);
                records::list(store, &call, Kind::Subscription, None, &url).await?
            }
            Endpoint::List(Kind::Group) => {
                let owner = owner()?;
                let url = call.url(&owner) + "/resourcegroups";
                records::list(store, &call, Kind::Group, Some(&owner), &url).await?
            }
            Endpoint::List(kind) => {
                let collection = record(kind, id()?)?;
                records::list(store, &call, kind, collection.parent().as_ref(), &call.url(&collection)).await?
            }
            Endpoint::Get(Kind::Group) if azure::is_existence_check(&call.method, &id()?) => {
                return Ok(azure::existence(streamed(records::get(store, &call, Kind::Group, &id()?).await?)));
            }
            Endpoint::Get(kind) => records::get(store, &call, kind, &record(kind, id()?)?).await?,
            Endpoint::Put(Kind::Staple) | Endpoint::Delete(Kind::Staple) => {
                staples::change(proxy, &call, &record(Kind::Staple, id()?)?).await?
            }
            Endpoint::Put(kind) => records::put(proxy, &call, kind, &record(kind, id()?)?).await?,
            Endpoint::Delete(kind) => records::delete(store, &call, kind, &record(kind, id()?)?).await?,
            Endpoint::DeleteGroup => groups::delete(proxy, &call, &id()?, millis(self.group_deletion_timeout)).await?,
            Endpoint::Revisions => records::revisions::list(store, &call, &record(Kind::Stack, owner()?)?).await?,
            Endpoint::AddRevision => records::revisions::add(store, &call, &record(Kind::Stack, owner()?)?).await?,
            Endpoint::Revision => {
                let stack = record(Kind::Stack, path.id_of_first(segments - 2)?)?;
                records::revisions::get(store, &call, &stack, &id()?).await?
            }
            Endpoint::IssueToken => tokens::issue(store, &call, &owner()?).await?,
            Endpoint::HoldLease => leases::hold(store, &call, &owner()?).await?,
            Endpoint::Summaries => providers::list(proxy, &call, &plane()?).await?,
            Endpoint::Summary => providers::get(proxy, &call, &registration(&plane()?, path)?).await?,
            Endpoint::ProviderOpenApi => providers::openapi(store, &call, &owner()?).await?,
            Endpoint::Icon => providers::icon(store, &call, &id()?).await?,
            Endpoint::Usage => versions::usage(proxy, &call, &owner()?).await?,
            Endpoint::Misfits => versions::misfits(proxy, &call, &owner()?).await?,
            Endpoint::Sync => sync::request(store, &call, &owner()?).await?,
            Endpoint::ForgetProvider => repair::forget_provider(store, &call, &owner()?).await?,
            Endpoint::AzureProviders => azure::providers::list(store, &call, &owner()?).await?,
            Endpoint::AzureProvider | Endpoint::AzureRegister => azure::providers::get(store, &call, path).await?,
            Endpoint::AzureLocks => azure::locks::list(store, &call, &azure::locks::own_id(path)?).await?,
            Endpoint::AzureLock | Endpoint::AzurePutLock | Endpoint::AzureDeleteLock => {
                azure::locks::answer(proxy, &call, &azure::locks::own_id(path)?).await?
            }
            Endpoint::AzureTags => azure::tags::get(proxy, &call, &azure::tags::owner(path)?).await?,
            Endpoint::AzureChangeTags | Endpoint::AzureDeleteTags => {
                azure::tags::change(proxy, &call, &azure::tags::owner(path)?).await?
            }
            Endpoint::IssueTicket => self.auth.sessions(store).issue_ticket(&call.caller).await?,
            Endpoint::SignOut => sessions::sign_out(store, &call.caller).await?,
            Endpoint::WhoAmI => identity::who(store, &call).await?,
            Endpoint::Permissions => identity::permissions(store, &call).await?,
            Endpoint::Metrics => {
                store.look_up(|catalog| require_plane_reader(catalog, &call.caller)).await?;
                metrics(proxy).await
            }
            Endpoint::OpenApi => message::ok(&openapi::document()?),
            Endpoint::Discovery => kubernetes_discovery(),
            Endpoint::KubernetesOpenApi => kubernetes_openapi(path)?,
            Endpoint::Alive
            | Endpoint::Ready
            | Endpoint::Home
            | Endpoint::Console
            | Endpoint::Login
            | Endpoint::SignIn
            | Endpoint::AzureCloud
            | Endpoint::AzureDiscovery
            | Endpoint::AzureToken => {
                return Err(ApiError::internal("This route is answered before authentication."));
            }
        };
        Ok(streamed(reply))
    }
}

fn into_call(request: Complete) -> Result<(Call, Destination), ApiError> {
    let Accepted { arrived, caller, destination, root } = request.accepted;
    let headers = std::mem::take(arrived.headers);
    let ceilings = Ceiling::read_all(&headers)?;
    let caller = if ceilings.is_empty() { caller.clone() } else { Arc::new(caller.under(ceilings)) };
    let origin = Origin {
        principal: caller.name.clone(),
        correlation: arrived.trail.correlation.clone(),
        client_request: short_id(&headers, &header::CLIENT_REQUEST_ID),
        traceparent: short_id(&headers, &header::TRACEPARENT),
    };
    let call = Call {
        method: arrived.trail.method.clone(),
        written_target: arrived.trail.uri.path_and_query().cloned(),
        query: arrived.trail.query().0.to_owned(),
        headers,
        body: request.body,
        caller,
        origin: Arc::new(origin),
        root,
    };
    Ok((call, destination))
}

/// A record's ID must read as that kind, which a resource named like a keyword could upset.
fn record(kind: Kind, id: ResourceId) -> Result<ResourceId, ApiError> {
    if Kind::of(&id) == Some(kind) { Ok(id) } else { Err(ApiError::not_found(id)) }
}

fn registration(plane: &ResourceId, summary: &Path) -> Result<ResourceId, ApiError> {
    let namespace = summary.as_str().rsplit('/').next().unwrap_or_default();
    plane.join(&format!("{REGISTRY}/{namespace}"))
}

fn kubernetes_discovery() -> Reply {
    message::ok(&json!({
        "kind": "APIResourceList",
        "apiVersion": "v1alpha3",
        "groupVersion": "api.ucp.dev/v1alpha3",
        "resources": [],
    }))
}

fn kubernetes_openapi(path: &Path) -> Result<Reply, ApiError> {
    let (standard, version) = match path.key() {
        "/openapi/v2" => ("swagger", "2.0"),
        "/openapi/v3" => ("openapi", "3.0.0"),
        other => return Err(ApiError::not_found(other)),
    };
    Ok(message::ok(&json!({standard: version, "info": {"title": "ucp", "version": "v1alpha3"}, "paths": {}})))
}
