//! Proxied calls that change nothing: reads, `list…` actions and clients' polls.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::built_in::route_changed;
use super::links::{Link, Owner, Rewriter, name_of_operation};
use super::{Call, Proxy, far_groups, settling, staples};
use crate::arm::json::off_reactor;
use crate::arm::message::{Reply, Streamed, streamed};
use crate::arm::reply::{MAX_URL, Progress, progress, sighting};
use crate::arm::{ApiError, ResourceId};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::routing::Route;
use crate::server::store::{self, RunningState};

/// A poll is relayed without its link rather than wait long for a database that is away.
const LINK_PATIENCE: Duration = Duration::from_secs(1);

/// Forwards a request for `target`, which needs the right `verb` on `subject`. It touches no database,
/// unless it shows the end of an operation that is still listed as running.
pub async fn read(
    proxy: &Arc<Proxy>,
    mut call: Call,
    target: ResourceId,
    subject: ResourceId,
    verb: Cow<'_, str>,
) -> Result<Streamed, ApiError> {
    let (target, subject, verb) = (&target, &subject, &*verb);
    let route = proxy.store.look_up(|catalog| {
        call.caller.require(catalog, subject, verb)?;
        catalog.route(subject, &call.version(subject)?)
    });
    let route = route.await?;
    let sent_to = call.target(target);
    let mut request = call.forwarded(&sent_to)?;
    let rewriter = || Rewriter::new(proxy, &route, &call.root, &sent_to);
    let (mut response, rewriter) = if target.is_collection() {
        let mut reply = proxy.upstream.call(&route, &mut request, proxy.deadline()).await?;
        let mut rewriter = rewriter();
        rewriter.next_link(&mut reply);
        (streamed(reply), Some(rewriter))
    } else if let Some(running_state) = proxy.store.running.state(target) {
        let reply = proxy.upstream.call(&route, &mut request, proxy.deadline()).await?;
        if shows_end(running_state, &reply) {
            Box::pin(settling::report_rest(proxy, target, &call.origin, reply.status() == 404)).await;
        }
        let needed = Rewriter::is_needed(reply.headers());
        (streamed(reply), needed.then(rewriter))
    } else {
        let response = proxy.upstream.stream(&route, &mut request, proxy.deadline()).await?;
        let needed = Rewriter::is_needed(response.headers());
        (response, needed.then(rewriter))
    };
    if let Some(mut rewriter) = rewriter {
        rewriter.headers(response.status(), response.headers_mut(), subject);
        let owner = Owner {
            identity: call.caller.identity().into(),
            resource: subject.clone(),
            verb: verb.into(),
            operation: None,
        };
        Box::pin(save(proxy, rewriter.into_links(&owner))).await?;
    }
    Ok(response)
}

/// Whether a client that waits by reading the resource would take this reply for the end.
fn shows_end(running_state: RunningState, reply: &Reply) -> bool {
    match (running_state, off_reactor(reply.body(), || sighting(reply))) {
        (RunningState::Changing, Ok(Some(resource))) => !resource.is_running(),
        // Some providers show `Succeeded` for as long as a DELETE runs.
        (RunningState::Deleting, Ok(Some(resource))) => {
            matches!(resource.state.as_deref(), Some("Failed" | "Canceled"))
        }
        (RunningState::Deleting, Ok(None)) => true,
        _ => false,
    }
}

/// Forwards a poll of a provider's own URL for an operation.
pub async fn poll(proxy: &Arc<Proxy>, call: Call, id: &ResourceId) -> Result<Streamed, ApiError> {
    let found = find(proxy, name_of_operation(id, &call.query));
    let link = tokio::time::timeout(LINK_PATIENCE, found).await.map_err(store::Error::from).flatten();
    let route = proxy.store.look_up(|catalog| {
        // Only a URL below a resource belongs to a group. Any other names an operation of the whole plane, however it is spelled.
        let scope = if catalog.declared(id).is_some() { id } else { &id.plane() };
        let result_right = format!("{}/result/action", id.resource_type());
        match &link {
            Ok(Some(link)) => may_poll(catalog, &call.caller, scope, &link.owner)?,
            // It could be about any resource there.
            Ok(None) if scope.is_scope() && !call.caller.reads_all(catalog, scope) => {
                return Err(call.caller.refusal("*/read", scope));
            }
            Ok(None) if id.is_collection() || catalog.declares_child(id) => {
                call.caller.require_at(catalog, scope, &format!("{}/read", id.resource_type()))?;
            }
            // With no link to say whose it is, only someone who may run any action here is let through.
            Ok(None) => call.caller.require_at(catalog, scope, &result_right)?,
            Err(error) if !call.caller.may_at(catalog, scope, &result_right) => {
                return Err(error.clone().into());
            }
            Err(_) => {}
        }
        call.version(id)?;
        catalog.route_operation(id)
    });
    let route = route.await?;
    let target = call.target(id);
    relay(proxy, call, &route, id, target, link.ok().flatten()).await
}

/// Whether `id` is, or is an action of, an operation of the provider's that belongs to no resource.
pub fn is_loose_operation(proxy: &Proxy, id: &ResourceId) -> bool {
    let is_action_of_operation = id.split_action().is_some_and(|(operation, _)| operation.is_operation());
    let is_about_operation = id.is_operation() || is_action_of_operation;
    is_about_operation && id.route_key().1 == "locations" && proxy.store.catalog().declared(id).is_none()
}

/// Forwards a write to such an operation, such as its cancellation. The monitor sees whatever comes of it.
pub async fn steer(proxy: &Arc<Proxy>, call: Call, id: &ResourceId) -> Result<Streamed, ApiError> {
    if call.query().is_dry_run()? {
        return Err(ApiError::bad_request("A provider's operations have no dry run."));
    }
    // Never by an old snapshot, in which a registered type could pass for an operation.
    proxy.store.refresh().await?;
    let route = proxy.store.look_up(|catalog| {
        call.caller.require_at(catalog, &id.plane(), &format!("{}/write", id.resource_type()))?;
        call.version(id)?;
        catalog.check_locks(id, crate::arm::Verb::Action)?;
        if catalog.declared(id).is_some() { Err(route_changed()) } else { catalog.route_operation(id) }
    });
    let route = route.await?;
    let target = call.target(id);
    relay(proxy, call, &route, id, target, None).await
}

/// Forwards a request for a URL that stands in for one of a provider's.
pub async fn relayed(proxy: &Arc<Proxy>, call: Call, id: &ResourceId) -> Result<Streamed, ApiError> {
    let link =
        find(proxy, id.name().to_lowercase()).await?.filter(|link| link.owner.resource.plane_key() == id.plane_key());
    let route = proxy.store.look_up(|catalog| {
        let Some(Link { owner, style, .. }) = &link else {
            call.caller.require(catalog, id, "read")?;
            return Err(ApiError::not_found(id));
        };
        match style {
            Some(_) => may_poll(catalog, &call.caller, &id.plane(), owner)?,
            None => call.caller.require(catalog, &owner.resource, &owner.verb)?,
        }
        catalog.route_operation(&owner.resource)
    });
    let route = route.await?;
    let target = link.as_ref().map(|link| link.target.clone()).unwrap_or_default();
    relay(proxy, call, &route, id, target, link).await
}

/// Whoever started an operation may poll it. Others need the right to read in all of `scope` and, since the
/// result of an action may be secret, the right to that action.
fn may_poll(catalog: &Catalog, caller: &Caller, scope: &ResourceId, owner: &Owner) -> Result<(), ApiError> {
    let is_own = caller.identity() == owner.identity;
    // Roles on a resource go when it does, and its deleter still wants to see that happen.
    if is_own && (owner.verb == "delete" || caller.may(catalog, &owner.resource, &owner.verb)) {
        return Ok(());
    }
    let verb = if owner.verb.ends_with("action") { &owner.verb } else { "read" };
    if caller.may_at(catalog, scope, &format!("{}/{verb}", owner.resource.resource_type())) {
        return Ok(());
    }
    Err(caller.refusal("polling another's operation", scope))
}

/// Relays a poll. If it shows the end, the row is settled first, so that the client's next list agrees.
async fn relay(
    proxy: &Arc<Proxy>,
    mut call: Call,
    route: &Route,
    id: &ResourceId,
    target: String,
    link: Option<Link>,
) -> Result<Streamed, ApiError> {
    let mut reply = proxy.upstream.call(route, &mut call.forwarded(&target)?, proxy.deadline()).await?;
    if call.method == http::Method::GET
        && let Some(Link { style: Some(style), owner, .. }) = &link
    {
        let progress = off_reactor(reply.body(), || progress(*style, &reply));
        let has_ended = matches!(progress, Progress::Succeeded | Progress::Failed(_));
        let is_deletion = owner.verb == "delete";
        if has_ended && let Some(operation) = owner.operation {
            settling::report_end(proxy, &owner.resource, operation, progress, is_deletion).await;
        }
        if has_ended && is_deletion {
            // If the database is away, the staples' own checks make up for it.
            let _ = staples::confirm_deletion(proxy, &owner.resource, &call.origin).await;
            far_groups::confirm_deletion(proxy, &call, &owner.resource, route).await;
        }
    }
    let mut rewriter = Rewriter::new(proxy, route, &call.root, &target);
    rewriter.headers(reply.status(), reply.headers_mut(), link.as_ref().map_or(id, |link| &link.owner.resource));
    rewriter.next_link(&mut reply);
    let unowned = || Owner { identity: String::new(), resource: id.clone(), verb: "read".into(), operation: None };
    let mut links = rewriter.into_links(&link.map_or_else(unowned, |link| link.owner));
    links.retain(|(_, link)| link.target != target);
    save(proxy, links).await?;
    Ok(streamed(reply))
}

async fn find(proxy: &Proxy, name: String) -> Result<Option<Link>, store::Error> {
    proxy.store.value(&name).await
}

/// Saves the links that are new. One that is known stays its first owner's.
pub(super) async fn save(proxy: &Proxy, links: Vec<(String, Link)>) -> Result<(), ApiError> {
    for (name, link) in links {
        if link.target.len() > MAX_URL {
            let message = format!("The provider's reply has a link of more than {MAX_URL} bytes.");
            return Err(ApiError::new(http::StatusCode::BAD_GATEWAY, "BadGateway", message));
        }
        let needs = store::Needs::default().value::<Link>(&name).on_behalf_of(&link.owner.identity);
        let save = move |batch: &mut store::Batch, _: &_| {
            if batch.value::<Link>(&name).is_none() {
                link.save(&name, batch);
            }
        };
        proxy.store.change(needs, save).await?;
    }
    Ok(())
}
