//! Judging a write by the policies above it.

use bytes::Bytes;
use http::header::IF_MATCH;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::current::Shown;
use super::mixing::overlap;
use super::outgoing::Outgoing;
use super::write::{Admitted, Write};
use super::{Call, Proxy};
use crate::arm::json::content;
use crate::arm::message::{invalid, parse, parse_unambiguous, set};
use crate::arm::{ApiError, ResourceId, Verb, precondition};
use crate::schema::sent::is_alike;
use crate::server::compute;
use crate::server::model::policies::Policies;
use crate::server::model::policy::Effect;

const JUDGED_FIELDS: [&str; 3] = ["location", "tags", "properties"];

/// What a write would leave.
#[derive(Clone)]
pub enum Proposal {
    /// A resource that `ucp` wrote out itself.
    Decided(Bytes),
    Put(Bytes),
    Patch {
        current: Bytes,
        body: Bytes,
    },
}

impl Proposal {
    fn bytes(&self) -> usize {
        match self {
            Self::Decided(body) | Self::Put(body) => body.len(),
            Self::Patch { current, body } => current.len() + body.len(),
        }
    }

    fn result(&self) -> Result<Value, ApiError> {
        match self {
            Self::Decided(body) => parse(body),
            Self::Put(body) => Ok(read(body)?.into()),
            Self::Patch { current, body } => {
                let mut patch = read(body)?;
                // As in ARM, tags are replaced together.
                let tags = patch.remove("tags");
                let mut result: Value = parse(current)?;
                json_patch::merge(&mut result, &patch.into());
                if let Some(tags) = tags {
                    result["tags"] = tags;
                }
                Ok(result)
            }
        }
    }
}

/// Refuses a body that a provider's parser might read as something other than what was judged.
fn read(body: &[u8]) -> Result<Map<String, Value>, ApiError> {
    if content(body).is_empty() {
        return Ok(Map::new());
    }
    let Value::Object(fields) = parse_unambiguous(body)? else { return Err(invalid("It must be a JSON object.")) };
    for name in fields.keys() {
        let meant = JUDGED_FIELDS.iter().find(|field| **field != name && is_alike(field, name));
        if let Some(meant) = meant {
            return Err(invalid(format!("Spell the field '{name}' as '{meant}'.")).about(name));
        }
    }
    // `'owner' in resource.tags` would be true of a list too.
    for name in ["tags", "properties"] {
        if fields.get(name).is_some_and(|value| !value.is_object() && !value.is_null()) {
            return Err(invalid(format!("{name} must be an object.")).about(name));
        }
    }
    Ok(fields)
}

/// Refuses what breaks a `Deny` policy.
pub async fn enforce(call: &Call, policies: &Policies, proposal: &Proposal) -> Result<(), ApiError> {
    if !policies.has(Effect::Deny) {
        return Ok(());
    }
    let policies = policies.clone();
    let proposal = proposal.clone();
    let caller = call.caller.clone();
    let bytes = proposal.bytes();
    let judge = move || policies.enforce(&policies.facts(proposal.result()?, &caller));
    compute::run(call.caller.identity(), bytes, judge).await
}

/// Logs what breaks an `Audit` policy. Nothing that goes wrong here may stop the write.
pub async fn audit(call: &Call, id: &ResourceId, policies: &Policies, proposal: &Proposal) {
    if !policies.has(Effect::Audit) || call.query().is_dry_run().unwrap_or(true) {
        return;
    }
    let policies = policies.clone();
    let proposal = proposal.clone();
    let caller = call.caller.clone();
    let bytes = proposal.bytes();
    let judge = move || Ok(policies.broken_by(&policies.facts(proposal.result()?, &caller), Effect::Audit));
    for broken in compute::run(call.caller.identity(), bytes, judge).await.unwrap_or_default() {
        let (principal, correlation) = (&call.caller.name, &call.origin.correlation);
        tracing::warn!(target: "audit", principal, policy = broken.target, path = &*id.url_path(), correlation, "violation");
    }
}

/// What can be done for an outside provider before the write is recorded: a PUT is judged, and the rules for a PATCH
/// are compiled, since that tells whether it needs a turn of its own. Returns the policies that a PUT has passed.
pub(super) async fn screen(proxy: &Proxy, call: &Call, write: &Write) -> Result<Option<Policies>, ApiError> {
    let store = &proxy.store;
    loop {
        let Some(policies) = write.policies(&store.catalog()) else { return Ok(None) };
        if write.intent.verb == Verb::Patch {
            if !policies.are_compiled() {
                let compile = move || {
                    policies.compile();
                    Ok(())
                };
                compute::run(write.share(), 0, compile).await?;
            }
            return Ok(None);
        }
        let Err(refusal) = enforce(call, &policies, &Proposal::Put(call.body.clone())).await else {
            return Ok(Some(policies));
        };
        // Another replica may just have lifted the policy, and a lock's refusal comes first.
        store.refresh().await?;
        let catalog = store.catalog();
        catalog.check_locks(&write.resource, Verb::Put)?;
        if write.policies(&catalog) == Some(policies) {
            return Err(refusal);
        }
    }
}

/// Holds an admitted write to an outside provider to the `Deny` policies, unless it has `passed` the same ones already.
/// Returns what it would leave, if there are policies and that is known.
pub(super) async fn check(
    proxy: &Proxy,
    call: &Call,
    write: &Write,
    admitted: &Admitted,
    passed: Option<Policies>,
    request: &mut Outgoing,
    deadline: Instant,
) -> Result<Option<Proposal>, ApiError> {
    let Some(policies) = &admitted.policies else { return Ok(None) };
    let id = &write.resource;
    let body = call.body.clone();
    let proposal = if write.intent.verb == Verb::Put {
        Proposal::Put(body)
    } else {
        let found = Box::pin(proxy.read_resource(id, &write.intent.version, &write.intent.origin, deadline)).await;
        let Shown { body: current, etag } = match found {
            Ok(Some(found)) => found,
            _ if !policies.has(Effect::Deny) => return Ok(None),
            Ok(None) => return Err(ApiError::not_found(id).about(id)),
            Err(cause) => {
                let message = format!("{id} could not be read, so its policies cannot judge this PATCH. {cause}");
                return Err(ApiError::unavailable("PolicyNotEvaluated", message).about(id));
            }
        };
        if policies.span_writes() {
            tie(id, etag, admitted.is_changing, request)?;
        }
        Proposal::Patch { current, body }
    };
    if passed.as_ref() != Some(policies) {
        enforce(call, policies, &proposal).await?;
    }
    Ok(Some(proposal))
}

/// Lets a PATCH apply only to the state that was judged.
fn tie(id: &ResourceId, etag: Option<String>, is_changing: bool, request: &mut Outgoing) -> Result<(), ApiError> {
    match etag.filter(precondition::is_strong) {
        Some(etag) => {
            precondition::check(&request.headers, Some(&etag))?;
            set(&mut request.headers, IF_MATCH, etag);
            Ok(())
        }
        None if is_changing => Err(overlap(id)),
        None => Ok(()),
    }
}
