//! One write to a resource, and the checks that every write passes, whoever serves it.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::links::{Link, Owner, Rewriter};
use super::{Call, Proxy, guard, mixing};
use crate::arm::envelope::request::Asked;
use crate::arm::json::off_reactor;
use crate::arm::message::{Reply, set};
use crate::arm::reply::{MAX_URL, PollStyle, Verdict};
use crate::arm::{ApiError, ResourceId, Verb};
use crate::server::model::access::Caller;
use crate::server::model::act::Act;
use crate::server::model::catalog::Catalog;
use crate::server::model::policies::Policies;
use crate::server::model::protection::Confirmed;
use crate::server::model::routing::Route;
use crate::server::model::tracking::{Entry, Intent, Operation};
use crate::server::store::{Batch, Needs};

/// Each is stored with all the others of its resource.
const MAX_OPERATIONS: usize = 512;

/// A PUT, PATCH, DELETE or action on one resource.
pub struct Write {
    /// The URL that was called: the resource, and the action's name if it is one.
    pub(super) target: ResourceId,
    /// What it is tracked under: the resource, or else its staple.
    pub(super) resource: ResourceId,
    /// The resource, if it is stapled.
    pub(super) stapled: Option<ResourceId>,
    /// The right that it needs.
    pub(super) right: Cow<'static, str>,
    pub(super) intent: Intent,
    caller: Arc<Caller>,
    pub(super) is_dry_run: bool,
    /// What its body sets. A refusal is kept for later, so that rights are checked first.
    asked: Result<Asked, ApiError>,
    /// The stateful resources that it may destroy.
    pub confirmed: Confirmed,
    /// The group deletion that this is part of, and must not outlive.
    pub for_deletion: Option<String>,
}

pub(super) struct Admitted {
    pub route: Route,
    pub policies: Option<Policies>,
    /// Whether an earlier PUT or PATCH may still be running.
    pub is_changing: bool,
    /// Whether it would pass the quotas above it, if its provider created the resource.
    must_not_create: bool,
}

/// The poll URLs in a write's reply, by name.
#[derive(Default)]
pub(super) struct Links(Vec<(String, Link)>);

impl Links {
    pub fn save(&self, operation: i64, batch: &mut Batch) {
        for (name, link) in &self.0 {
            let owner = Owner { operation: Some(operation), ..link.owner.clone() };
            Link { owner, ..link.clone() }.save(name, batch);
        }
    }
}

pub fn being_deleted(id: &ResourceId) -> ApiError {
    let message = format!("The resource group '{}' is being deleted.", id.group_name().unwrap_or_default());
    ApiError::conflict("ResourceGroupBeingDeleted", message).about(id)
}

impl Write {
    pub fn new(call: &Call, target: &ResourceId) -> Result<Self, ApiError> {
        let Act { subject: resource, right, effect } = Act::of(&call.method, target)?;
        let verb = effect.filter(|_| !resource.is_collection());
        let verb = verb.ok_or_else(|| ApiError::method_not_allowed(&call.method, target))?;
        let asked = match verb {
            Verb::Put | Verb::Patch => off_reactor(&call.body, || Asked::read(&call.body)),
            _ => Ok(Asked::default()),
        };
        Ok(Self {
            asked,
            target: target.clone(),
            resource,
            stapled: None,
            right,
            intent: Intent { verb, version: call.version(target)?.into_owned(), origin: call.origin.clone() },
            caller: call.caller.clone(),
            is_dry_run: call.query().is_dry_run()?,
            confirmed: Confirmed::from_query(call.query()),
            for_deletion: None,
        })
    }

    /// The same write, tracked under its resource's staple.
    pub fn under_staple(self, staple: ResourceId) -> Self {
        Self { stapled: Some(self.resource), resource: staple, ..self }
    }

    /// The resource, as its provider and the client know it.
    pub(super) fn subject(&self) -> &ResourceId {
        self.stapled.as_ref().unwrap_or(&self.resource)
    }

    /// Refuses a body that is past the envelope's limits.
    pub(super) fn asked(&self) -> Result<&Asked, ApiError> {
        self.asked.as_ref().map_err(ApiError::clone)
    }

    /// Whose turns in the writer it uses.
    pub(super) fn share(&self) -> &str {
        self.caller.identity()
    }

    /// What settling it needs.
    pub(super) fn entry(&self) -> Needs {
        Needs::entry(&self.resource).on_behalf_of(self.share())
    }

    /// What admitting it needs.
    pub(super) fn needs(&self) -> Needs {
        let needs = if self.intent.verb == Verb::Put { Needs::new_entry } else { Needs::entry };
        needs(&self.resource).on_behalf_of(self.share())
    }

    pub(super) fn policies(&self, catalog: &Catalog) -> Option<Policies> {
        // A stapled resource follows the rules of its own plane.
        let is_judged = matches!(self.intent.verb, Verb::Put | Verb::Patch) && self.stapled.is_none();
        if is_judged { catalog.policies_over(&self.resource) } else { None }
    }

    /// Decides, against records that cannot change before the commit, whether the write may go ahead.
    pub(super) fn admit(&self, entry: &Entry, batch: &mut Batch, catalog: &Catalog) -> Result<Admitted, ApiError> {
        let admitted = self.admit_but_for_quotas(entry, catalog)?;
        self.claim_place(entry, batch, catalog)?;
        Ok(admitted)
    }

    pub(super) fn claim_place(&self, entry: &Entry, batch: &mut Batch, catalog: &Catalog) -> Result<(), ApiError> {
        let may_create = self.intent.verb == Verb::Put && !entry.is_counted();
        if may_create && catalog.is_bound_by_group(&self.resource) {
            batch.claim_place(&self.resource, catalog)
        } else {
            Ok(())
        }
    }

    pub(super) fn admit_but_for_quotas(&self, entry: &Entry, catalog: &Catalog) -> Result<Admitted, ApiError> {
        let id = &self.resource;
        let verb = self.intent.verb;
        let operations = &entry.pending.operations;
        let route = catalog.route(id, &self.intent.version)?;
        let asked = self.asked()?;
        // The built-in provider replaces tags as a whole, and a PATCH there creates nothing. Another may differ.
        let is_outside_patch = verb == Verb::Patch && !route.is_built_in();
        if is_outside_patch && let Some(row) = &entry.row {
            asked.check_merge(&row.item)?;
        }
        let deletion = catalog.require_scope(id)?.and_then(|group| group.deletion.as_ref());
        if self.for_deletion.is_some() && self.for_deletion.as_ref() != deletion {
            return Err(ApiError::conflict("OperationCanceled", "The group's deletion has ended."));
        }
        let may_create = verb == Verb::Put && (entry.row.is_none() || operations.iter().any(Operation::is_deleting));
        if deletion.is_some() && may_create {
            return Err(being_deleted(id));
        }
        if entry.stapled != self.stapled {
            return Err(ApiError::unavailable("RouteChanged", "The resource's staple has just changed."));
        }
        catalog.check_locks(self.subject(), verb)?;
        if verb != Verb::Action && entry.is_stateful && entry.pending.is_forwarding() {
            return Err(guard::write_in_flight(id));
        }
        if operations.len() >= MAX_OPERATIONS {
            let message = format!("{id} has {MAX_OPERATIONS} writes in flight. Retry when some have ended.");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message));
        }
        let policies = self.policies(catalog);
        if let Some(policies) = &policies {
            mixing::require_own_turn(policies, entry, verb)?;
        }
        let is_changing = operations.iter().any(Operation::is_changing);
        let is_unlisted = entry.row.is_none() && self.stapled.is_none();
        let must_not_create = is_outside_patch && is_unlisted && !catalog.quotas_over(id).is_empty();
        Ok(Admitted { route, policies, is_changing, must_not_create })
    }

    /// Refuses a write that would destroy what is in use or was not confirmed, or create what no quota has admitted.
    /// Returns the headers to add.
    pub(super) async fn guard(
        &self,
        proxy: &Proxy,
        admitted: &Admitted,
        headers: &HeaderMap,
        body: &[u8],
        deadline: Instant,
    ) -> Result<HeaderMap, ApiError> {
        if self.intent.verb == Verb::Delete {
            Box::pin(proxy.require_unused(&self.caller, &self.resource, self.for_deletion.is_some())).await?;
        }
        if admitted.must_not_create {
            Box::pin(self.require_existing(proxy, deadline)).await?;
        }
        if !guard::applies(&proxy.store.catalog(), &self.resource, self.intent.verb) {
            return Ok(HeaderMap::new());
        }
        Box::pin(guard::check(proxy, self, admitted.is_changing, headers, body, deadline)).await
    }

    async fn require_existing(&self, proxy: &Proxy, deadline: Instant) -> Result<(), ApiError> {
        let id = &self.resource;
        let unsure = |cause| {
            let message = format!("{id} could not be read, so this PATCH might create it past a quota. {cause}");
            ApiError::unavailable("QuotaNotEvaluated", message).about(id)
        };
        let shown =
            proxy.read_resource(id, &self.intent.version, &self.intent.origin, deadline).await.map_err(unsure)?;
        shown.map(drop).ok_or_else(|| ApiError::not_found(id).about(id))
    }

    /// Points the reply's poll URLs at `ucp`, and the verdict's at the provider's registered address.
    pub(super) fn rewrite(
        &self,
        proxy: &Proxy,
        route: &Route,
        call: &Call,
        reply: &mut Reply,
        verdict: &mut Verdict,
    ) -> Links {
        if !Rewriter::is_needed(reply.headers()) {
            return Links::default();
        }
        let base = self.target.url_path();
        let mut rewriter = Rewriter::new(proxy, route, &call.root, &base);
        if let Verdict::Running { poll: Some(poll), .. } = verdict {
            poll.url = rewriter.target(&poll.url);
            // Many frameworks answer a create with the resource's bare URL, which no ARM-RPC server would serve.
            if poll.style == PollStyle::Location && poll.url.eq_ignore_ascii_case(&base) {
                poll.url = self.subject().target(&self.intent.version);
                set(reply.headers_mut(), http::header::LOCATION, &poll.url);
            }
        }
        rewriter.headers(reply.status(), reply.headers_mut(), self.subject());
        let identity = call.caller.identity().to_owned();
        let owner = Owner { identity, resource: self.subject().clone(), verb: self.right.to_string(), operation: None };
        let mut links = rewriter.into_links(&owner);
        links.retain(|(_, link)| link.target.len() <= MAX_URL);
        Links(links)
    }
}
