//! Handing a request to the code that answers it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::{HeaderValue, Method, StatusCode};
use serde_json::json;

use super::peer::{Door, Peer};
use super::routes::{Destination, Endpoint};
use super::{App, openapi};
use crate::arm::message::{self, Reply, Streamed, streamed};
use crate::arm::{ApiError, Path, ResourceId};
use crate::sdk::registration::REGISTRY;
use crate::server::api::{
    feed, groups, inventory, metrics, operations, providers, records, repair, sessions, sync, tokens,
};
use crate::server::console;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy, gateway, read};

/// Answers the routes that need no token, and everything on the metrics listener.
pub async fn unguarded(
    app: &App,
    peer: &Peer,
    destination: &Result<Destination, ApiError>,
) -> Option<Result<Reply, ApiError>> {
    let healthy = || Ok(message::typed(HeaderValue::from_static("text/plain"), "ok\n"));
    Some(match destination {
        Ok(Destination::Own(Endpoint::Ready, _)) if app.is_draining.load(Ordering::Relaxed) => {
            Err(ApiError::unavailable("ShuttingDown", "The server is shutting down."))
        }
        Ok(Destination::Own(Endpoint::Alive | Endpoint::Ready, _)) => healthy(),
        Ok(Destination::Own(Endpoint::Metrics, _)) if peer.door == Door::Metrics => {
            Ok(Box::pin(metrics(&app.proxy)).await)
        }
        _ if peer.door == Door::Metrics => Err(ApiError::not_found("On the metrics listener, this route")),
        Ok(Destination::Own(Endpoint::Home, _)) => Ok(console::redirect()),
        Ok(Destination::Own(Endpoint::Console, path)) => console::file(path),
        _ => return None,
    })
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

async fn metrics(proxy: &Proxy) -> Reply {
    // While the database is away, the other figures matter all the more.
    let _ =
        tokio::time::timeout(std::time::Duration::from_secs(3), metrics::measure(&proxy.store, &proxy.metrics)).await;
    message::typed(HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"), proxy.metrics.render())
}

/// All but the plain read are boxed, to keep the future of the most common request small.
pub async fn dispatch(app: &Arc<App>, call: Call, destination: Destination) -> Result<Streamed, ApiError> {
    let proxy = &app.proxy;
    match destination {
        Destination::Provider(id) if call.is_read() && id.is_operation() => {
            Box::pin(read::poll(proxy, call, &id)).await
        }
        Destination::Provider(id) if call.is_read() => read::read(proxy, call, &id, &id, "read").await,
        Destination::Provider(id) if read::is_loose_operation(proxy, &id) => {
            Box::pin(read::steer(proxy, call, &id)).await
        }
        Destination::Provider(id) => match id.split_action().filter(|_| call.method == Method::POST) {
            Some((resource, action)) if action.to_lowercase().starts_with("list") => {
                Box::pin(read::read(proxy, call, &id, &resource, &format!("{action}/action"))).await
            }
            _ => Box::pin(gateway::write_as_caller(proxy, call, &id)).await.map(streamed),
        },
        Destination::Own(endpoint, path) => Box::pin(own(app, call, endpoint, path)).await,
    }
}

async fn own(app: &Arc<App>, call: Call, endpoint: Endpoint, path: Path) -> Result<Streamed, ApiError> {
    let (proxy, segments) = (&app.proxy, path.key().matches('/').count());
    let (id, plane, owner) = (|| path.id_of_first(segments), || path.id_of_first(3), || path.id_of_first(segments - 1));
    // A record's ID must read as that kind, which a resource named like a keyword could upset.
    let record = |kind: Kind| {
        id().and_then(|id| if Kind::of(&id) == Some(kind) { Ok(id) } else { Err(ApiError::not_found(id)) })
    };
    let reply = match endpoint {
        Endpoint::Changes => return feed::changes(proxy, &call, &owner()?).await,
        Endpoint::Relay => return read::relayed(proxy, call, &id()?).await,
        Endpoint::Resources => inventory::list(&proxy.store, &call, &owner()?).await?,
        Endpoint::History => feed::history(&proxy.store, &call, &plane()?).await?,
        Endpoint::Refresh => repair::refresh(proxy, &call, &plane()?).await?,
        Endpoint::Forget => repair::forget(&proxy.store, &call, &plane()?).await?,
        Endpoint::Operations => operations::list(&proxy.store, &call, &plane()?).await?,
        Endpoint::Cancel => {
            groups::cancel(&proxy.store, &call, &plane()?, path.key().rsplit('/').nth(1).unwrap_or_default()).await?
        }
        Endpoint::Status => operations::status(&proxy.store, &call, &id()?).await?,
        Endpoint::Result => operations::result(&proxy.store, &call, &id()?).await?,
        Endpoint::List(Kind::Plane) => {
            records::list(&proxy.store, &call, Kind::Plane, None, &format!("{}/planes", call.root)).await?
        }
        Endpoint::List(Kind::Group) => {
            records::list(&proxy.store, &call, Kind::Group, Some(&plane()?), &(call.url(&plane()?) + "/resourcegroups"))
                .await?
        }
        Endpoint::List(kind) => {
            records::list(&proxy.store, &call, kind, record(kind)?.parent().as_ref(), &call.url(&id()?)).await?
        }
        Endpoint::Get(kind) => records::get(&proxy.store, &call, kind, &record(kind)?).await?,
        Endpoint::Put(kind) => records::put(proxy, &call, kind, &record(kind)?).await?,
        Endpoint::Delete(kind) => records::delete(&proxy.store, &call, kind, &record(kind)?).await?,
        Endpoint::DeleteGroup => {
            groups::delete(proxy, &call, &id()?, crate::arm::time::millis(app.settings.group_deletion_timeout)).await?
        }
        Endpoint::IssueToken => tokens::issue(&proxy.store, &call, &owner()?).await?,
        Endpoint::Summaries => providers::list(proxy, &call, &plane()?).await?,
        Endpoint::Summary => providers::get(proxy, &call, &registration(&plane()?, &path)?).await?,
        Endpoint::Icon => providers::icon(&proxy.store, &call, &id()?).await?,
        Endpoint::Sync => sync::request(&proxy.store, &call, &owner()?).await?,
        Endpoint::ForgetProvider => repair::forget_provider(&proxy.store, &call, &owner()?).await?,
        Endpoint::IssueTicket => app.auth.sessions(&proxy.store).issue_ticket(&call.caller).await?,
        Endpoint::SignOut => sessions::sign_out(&proxy.store, &call.caller).await?,
        Endpoint::Metrics => {
            proxy.store.look_up(|catalog| require_plane_reader(catalog, &call.caller)).await?;
            metrics(proxy).await
        }
        Endpoint::OpenApi => message::ok(&openapi::document()?),
        Endpoint::Discovery => message::ok(&json!({
            "kind": "APIResourceList", "apiVersion": "v1alpha3", "groupVersion": "api.ucp.dev/v1alpha3", "resources": [],
        })),
        Endpoint::KubernetesOpenApi => {
            let (standard, version) = match path.key() {
                "/openapi/v2" => ("swagger", "2.0"),
                "/openapi/v3" => ("openapi", "3.0.0"),
                other => return Err(ApiError::not_found(other)),
            };
            message::ok(&json!({standard: version, "info": {"title": "ucp", "version": "v1alpha3"}, "paths": {}}))
        }
        Endpoint::Alive | Endpoint::Ready | Endpoint::Home | Endpoint::Console | Endpoint::SignIn => {
            return Err(ApiError::internal("This route is answered before authentication."));
        }
    };
    Ok(streamed(reply))
}

fn registration(plane: &ResourceId, summary: &Path) -> Result<ResourceId, ApiError> {
    plane.join(&format!("{REGISTRY}/{}", summary.as_str().rsplit('/').next().unwrap_or_default()))
}
