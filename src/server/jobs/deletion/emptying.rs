//! Emptying a group, in passes. Each pass tries every resource once, children before their parents;
//! passes go on for as long as one makes progress. All that must survive a crash is in the inventory or the job.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::absences::Absences;
use super::coverage::Coverage;
use super::{Deletion, end};
use crate::arm::query::{API_VERSION, escape};
use crate::arm::reply::retry_after;
use crate::arm::time::{MINUTE, Millis, SECOND, duration};
use crate::arm::{ApiError, ErrorDetail, Item, ResourceId, Verb};
use crate::server::jobs::queue::{Lease, LeasedJob};
use crate::server::model::protection::refuse;
use crate::server::model::routing::provider_key;
use crate::server::model::stranding::Stranded;
use crate::server::model::tracking::Phase;
use crate::server::proxy::gateway::{self, Write};
use crate::server::proxy::{Call, Proxy, guard, listing, settling};
use crate::server::store::{Batch, KeyRange, occupants};

const DELETES_AT_ONCE: usize = 64;
const PAGE: usize = 1000;
const MAX_NAMED: usize = 1000;
/// Passes with no progress before giving up: few after plain refusals, more when a provider is in trouble.
const IDLE_PASSES: u32 = 2;
const IDLE_PASSES_IN_TROUBLE: u32 = 4;
/// How long a state such as `Creating` keeps the passes going, with no URL to poll.
const TRANSITION: Millis = 30 * MINUTE;

/// A resource that is listed, or that a write may yet create.
struct Occupant {
    id: ResourceId,
    is_listed: bool,
    /// A write is in flight, or a DELETE is running: nothing more to send for now.
    is_busy: bool,
    /// A DELETE may have reached the provider, so a 404 is no surprise.
    may_be_deleted: bool,
    /// Some operation on it is going somewhere.
    is_progressing: bool,
    /// Its state says that the provider is at work, and nothing else will tell when that ends.
    is_in_transition: bool,
    error: Option<ErrorDetail>,
}

impl Occupant {
    fn should_exist(&self) -> bool {
        self.is_listed && !self.may_be_deleted && !self.is_progressing
    }
}

enum Attempt<'a> {
    /// With the resource's key and the refusal, if there was one.
    Sent(Option<(String, Refusal)>),
    Missing(&'a ResourceId),
}

struct Refusal {
    status: http::StatusCode,
    error: ErrorDetail,
    /// The wait that a provider in trouble asks for, or 0; nothing if it plainly said no.
    trouble: Option<Millis>,
}

struct Emptying<'a> {
    proxy: &'a Arc<Proxy>,
    lease: &'a Lease,
    deletion: &'a Deletion,
    group: &'a ResourceId,
    refusals: HashMap<String, Refusal>,
    total: usize,
    coverage: Option<Coverage>,
    /// By the provider's key.
    absences: HashMap<String, Absences<'a>>,
}

impl LeasedJob for Deletion {
    const CAPACITY: usize = 64;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let (proxy, group) = (&lease.proxy, &self.report.subject);
        let left = self.deadline - proxy.store.clock.now();
        let mut emptying = Emptying {
            proxy,
            lease,
            deletion: &self,
            group,
            refusals: HashMap::new(),
            total: 0,
            coverage: self.coverage.clone(),
            absences: HashMap::new(),
        };
        let error = match timeout(duration(left), emptying.run()).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Err(error)) if error.status.is_server_error() => return Err(error),
            Ok(Err(error)) => *error.detail,
            Ok(Ok(false)) => emptying.blocked("Some resources could not be deleted").await?,
            Err(_) => emptying.blocked("The deletion ran past its deadline").await?,
        };
        let mut transaction = proxy.store.begin().await?;
        end(self.report.clone(), Some(error), &mut transaction.batch, &proxy.store.catalog());
        Ok(transaction.commit().await?)
    }
}

impl Emptying<'_> {
    /// Returns whether the group is gone.
    async fn run(&mut self) -> Result<bool, ApiError> {
        let mut occupants = self.survey().await?;
        while occupants.values().any(|occupant| occupant.is_busy && !occupant.is_listed) {
            occupants = self.survey_later().await?;
        }
        // What those writes made, and what was made behind our back, may be stateful too.
        let mut providers = self.deletion.providers.clone();
        providers.extend(occupants.values().map(|occupant| provider_key(&occupant.id)));
        let known = providers.clone();
        self.lease.save(move |deletion: &mut Deletion| deletion.providers = known).await?;
        let listed = self.list(&providers).await?;
        self.adopt(&listed).await?;
        self.check_coverage().await?;
        let Deletion { confirmed, origin, .. } = self.deletion;
        let stateful = guard::stateful_below(self.proxy, self.group, confirmed, true).await?;
        refuse(guard::retained_among(self.proxy, stateful, confirmed, origin).await?)?;
        self.check_absences(&listed).await?;

        let mut idle_passes = 0;
        loop {
            idle_passes = if self.pass().await? { 0 } else { idle_passes + 1 };
            let left = self.survey().await?;
            if left.values().any(|occupant| occupant.is_in_transition) {
                idle_passes = idle_passes.min(IDLE_PASSES);
            }
            if left.is_empty() && !self.adopt(&self.list(&providers).await?).await? && self.remove_group().await? {
                return Ok(true);
            }
            let trouble = self.refusals.values().filter_map(|refusal| refusal.trouble).max();
            if idle_passes > trouble.map_or(IDLE_PASSES, |_| IDLE_PASSES_IN_TROUBLE) {
                return Ok(false);
            }
            let pause = if idle_passes == 0 { 0 } else { SECOND << (idle_passes - 1) };
            sleep(duration(pause.max(trouble.unwrap_or(0)))).await;
        }
    }

    /// Tries each resource once, and waits for what that starts. Returns whether another pass may do better.
    async fn pass(&mut self) -> Result<bool, ApiError> {
        let mut occupants = self.survey().await?;
        let (before, mut tried, mut waited) = (occupants.len(), HashSet::new(), false);
        self.refusals.clear();
        loop {
            let unfinished = occupants
                .iter()
                .filter(|(key, occupant)| occupant.is_busy || (occupant.is_listed && !tried.contains(*key)));
            let parents: HashSet<&str> = unfinished
                .clone()
                .flat_map(|(own, occupant)| occupant.id.lineage().filter(move |key| key != own))
                .collect();
            let ready: Vec<_> = unfinished
                .filter(|(key, occupant)| !occupant.is_busy && !parents.contains(key.as_str()))
                .map(|(_, it)| it.id.clone())
                .collect();
            if ready.is_empty() {
                if !occupants.values().any(|occupant| occupant.is_progressing) {
                    return Ok(waited || occupants.len() < before);
                }
                // Someone else's write has ended by the next pass, and may have been the reason for a refusal.
                waited |= occupants.values().any(|occupant| occupant.is_progressing && !occupant.is_busy);
                occupants = self.survey_later().await?;
                continue;
            }
            tried.extend(ready.iter().map(|id| id.key().to_owned()));
            for (index, chunk) in ready.chunks(4 * PAGE).enumerate() {
                self.report_progress(occupants.len() - index * 4 * PAGE).await?;
                self.check_coverage_of(chunk).await?;
                // Each provider at its own pace, so that a silent one delays no other.
                let mut by_provider = HashMap::<_, Vec<_>>::new();
                for occupant in chunk.iter().filter_map(|id| occupants.get(id.key())) {
                    by_provider.entry(provider_key(&occupant.id)).or_default().push(occupant);
                }
                let mut lanes = Vec::new();
                for (provider, own) in by_provider {
                    lanes.push(self.delete_all(self.absences.get(&provider), own));
                }
                for refusals in join_all(lanes).await {
                    self.refusals.extend(refusals?);
                }
            }
            occupants = self.survey().await?;
        }
    }

    /// Deletes resources of one provider. Those that it says are missing go last, if the brake allows.
    async fn delete_all(
        &self,
        absences: Option<&Absences<'_>>,
        occupants: Vec<&Occupant>,
    ) -> Result<Vec<(String, Refusal)>, ApiError> {
        let mut attempts = Vec::new();
        for occupant in occupants {
            attempts.push(async move {
                if let Some(absences) = absences.filter(|_| occupant.should_exist())
                    && absences.is_missing(&occupant.id).await == Ok(true)
                {
                    return Attempt::Missing(&occupant.id);
                }
                Attempt::Sent(self.delete(&occupant.id).await)
            });
        }
        let mut refusals = Vec::new();
        let mut postponed = Vec::new();
        for attempt in stream::iter(attempts).buffer_unordered(DELETES_AT_ONCE).collect::<Vec<_>>().await {
            match attempt {
                Attempt::Sent(refusal) => refusals.extend(refusal),
                Attempt::Missing(id) => postponed.push(self.delete(id)),
            }
        }
        if let Some(absences) = absences {
            // The address may have gone wrong between the GET and the DELETE.
            for (key, _) in refusals.iter().filter(|(_, refusal)| refusal.status == 404) {
                absences.note(key);
            }
            absences.check_midway().await?;
        }
        let late: Vec<_> = stream::iter(postponed).buffer_unordered(DELETES_AT_ONCE).collect().await;
        refusals.extend(late.into_iter().flatten());
        Ok(refusals)
    }

    /// Sends one DELETE down the same path as a client's.
    async fn delete(&self, id: &ResourceId) -> Option<(String, Refusal)> {
        let Deletion { caller, origin, confirmed, report, .. } = self.deletion;
        let send = async {
            let version = escape(self.proxy.store.catalog().route_operation(id)?.version_for(id, "")).to_string();
            let (query, root) = (format!("{API_VERSION}={version}"), self.proxy.url.clone());
            let (headers, body) = Default::default();
            let call = Call {
                method: http::Method::DELETE,
                query,
                headers,
                body,
                caller: caller.clone(),
                origin: origin.clone(),
                root,
            };
            let mut write = Write::new(&call, id)?;
            (write.confirmed, write.for_deletion) = (confirmed.within(id), Some(report.status.name.clone()));
            let proxy = self.proxy.clone();
            self.proxy
                .tasks
                .spawn(async move { gateway::write(&proxy, call, write).await })
                .await
                .map_err(ApiError::internal)?
        };
        let reply = send.await.unwrap_or_else(Into::into);
        let (status, principal) = (reply.status(), &origin.principal);
        tracing::info!(target: "audit", principal, method = "DELETE", path = &*id.url_path(), status = status.as_u16(), correlation = origin.correlation);
        let trouble = (status.is_server_error() || matches!(status.as_u16(), 408 | 429))
            .then(|| retry_after(reply.headers()).unwrap_or(0));
        (!status.is_success()).then(|| {
            (
                id.key().to_owned(),
                Refusal { status, error: ErrorDetail::from_reply(status, reply.body()).brief(), trouble },
            )
        })
    }

    async fn survey(&self) -> Result<BTreeMap<String, Occupant>, ApiError> {
        let (mut reader, mut occupants) = (self.proxy.store.reader().await?, BTreeMap::new());
        let (now, mut range) = (self.proxy.store.clock.now(), KeyRange::below(self.group.key()));
        let mut unlisted = Vec::new();
        // Operations first: one that closes between the two reads has left a row.
        while let page @ [_, ..] = &reader.pending(&mut range, PAGE).await?[..] {
            for pending in page {
                // A DELETE of ours with an unknown outcome is simply sent again.
                let counts = |op: &&crate::server::model::tracking::Operation| {
                    !matches!((&op.phase, op.intent.verb), (Phase::Unknown { .. }, Verb::Delete))
                };
                let progressing = || pending.operations.iter().filter(|op| op.is_progressing(now));
                let is_busy = progressing()
                    .filter(counts)
                    .any(|op| op.phase == Phase::Forwarding || op.intent.verb == Verb::Delete);
                let is_progressing = progressing().any(|op| counts(&op));
                let is_in_transition =
                    pending.operations.iter().any(|op| op.phase == Phase::Watching && now - op.started < TRANSITION)
                        && pending.operations.iter().all(|op| op.phase != Phase::Failed);
                let may_be_deleted =
                    pending.operations.iter().any(|op| op.intent.verb == Verb::Delete && op.phase != Phase::Failed);
                let (id, error) = (pending.id.clone(), pending.last_error().cloned());
                unlisted.push((id.key().to_owned(), pending.holds(), progressing().next().is_some()));
                occupants.insert(
                    id.key().to_owned(),
                    Occupant { id, is_listed: false, is_busy, may_be_deleted, is_progressing, is_in_transition, error },
                );
            }
        }
        let mut range = KeyRange::below(self.group.key());
        while let page @ [_, ..] = &reader.items(&mut range, PAGE).await?[..] {
            for Item { id, provisioning_state: state, .. } in page {
                let quiet = || Occupant {
                    id: id.clone(),
                    is_listed: true,
                    is_busy: false,
                    may_be_deleted: false,
                    is_progressing: false,
                    is_in_transition: false,
                    error: None,
                };
                let occupant = occupants.entry(id.key().to_owned()).or_insert_with(quiet);
                occupant.is_listed = true;
                // Some providers rest in a state of their own, such as `Ready`.
                occupant.is_in_transition &= state.ends_with("ing") || state == "Accepted";
            }
        }
        for (key, holds, is_progressing) in unlisted {
            match occupants.get_mut(&key).filter(|occupant| !occupant.is_listed) {
                Some(occupant) if holds => occupant.is_progressing = is_progressing,
                Some(_) => drop(occupants.remove(&key)),
                None => {}
            }
        }
        Ok(occupants)
    }

    /// Waits for longer the more there is to read.
    async fn survey_later(&mut self) -> Result<BTreeMap<String, Occupant>, ApiError> {
        let began = Instant::now();
        let left = self.survey().await?.len();
        self.report_progress(left).await?;
        sleep(Duration::from_millis(200).max(began.elapsed() * 10)).await;
        self.survey().await
    }

    async fn report_progress(&mut self, left: usize) -> Result<(), ApiError> {
        self.total = self.total.max(left);
        let (mut report, done) = (self.deletion.report.clone(), self.total - left);
        report.status.percent_complete = Some((100 * done / self.total.max(1)) as f64);
        report.status.properties = Some(serde_json::json!({"deleted": done, "remaining": left}));
        self.lease.write::<Deletion>(move |batch: &mut Batch| report.save(batch)).await
    }

    /// What these providers list in the group. One that cannot list still confirms each deletion by a GET.
    async fn list(&self, providers: &BTreeSet<String>) -> Result<Vec<ResourceId>, ApiError> {
        let mut listings = Vec::new();
        for provider in providers {
            listings.push(listing::in_group(self.proxy, provider, self.group, &self.deletion.origin));
        }
        Ok(try_join_all(listings).await?.into_iter().flatten().flatten().collect())
    }

    /// Requeries those that have no row. Returns whether any of them exists.
    async fn adopt(&self, listed: &[ResourceId]) -> Result<bool, ApiError> {
        let mut found = false;
        for ids in listed.chunks(PAGE) {
            let rows = self.proxy.store.reader().await?.rows(ids).await?;
            for id in ids.iter().filter(|id| !rows.contains_key(id.key())) {
                found |= settling::requery(self.proxy, id, &self.deletion.origin).await? != Ok(None);
            }
        }
        Ok(found)
    }

    /// Fails if the group holds anything that the preview did not cover.
    async fn check_coverage(&mut self) -> Result<(), ApiError> {
        let Some(coverage) = &mut self.coverage else { return Ok(()) };
        coverage.check_records(&self.proxy.store.catalog(), self.group)?;
        let mut rows = self.proxy.store.rows(KeyRange::below(self.group.key()));
        while let Some(row) = rows.try_next().await? {
            coverage.admit(&row)?;
        }
        // It now knows the rows of what was adopted, which must outlast a crash.
        let coverage = self.coverage.clone();
        self.lease.save(move |deletion: &mut Deletion| deletion.coverage = coverage).await
    }

    async fn check_coverage_of(&mut self, ids: &[ResourceId]) -> Result<(), ApiError> {
        let Some(coverage) = &mut self.coverage else { return Ok(()) };
        let rows = self.proxy.store.reader().await?.rows(ids).await?;
        rows.values().try_for_each(|row| coverage.admit(row))
    }

    /// Applies the brake to each provider. What it has just `listed` need not be asked for.
    async fn check_absences(&mut self, listed: &[ResourceId]) -> Result<(), ApiError> {
        let listed: HashSet<_> = listed.iter().map(ResourceId::key).collect();
        let occupants = self.survey().await?;
        let mut by_provider = HashMap::<_, Vec<_>>::new();
        for occupant in occupants.values().filter(|occupant| occupant.should_exist()) {
            by_provider.entry(provider_key(&occupant.id)).or_default().push(&occupant.id);
        }
        for (provider, ids) in &by_provider {
            let absences = Absences::new(self.proxy, &self.deletion.origin, self.group, provider.clone(), ids.len());
            self.absences.insert(provider.clone(), absences);
        }
        let mut checks = Vec::new();
        for (provider, absences) in &self.absences {
            let mut ids = by_provider.remove(provider).unwrap_or_default();
            ids.retain(|id| !listed.contains(id.key()));
            checks.push(absences.check_at_start(ids));
        }
        try_join_all(checks).await.map(drop)
    }

    async fn remove_group(&self) -> Result<bool, ApiError> {
        let mut transaction = self.proxy.store.begin().await?;
        let needs = crate::server::jobs::webhooks::Delivery::needs(&self.proxy.store.catalog(), self.group);
        transaction.load(needs).await?;
        if !occupants::find(&mut transaction.connection, self.group, &Stranded::Scope).await?.is_empty() {
            return Ok(false);
        }
        self.proxy.store.catalog().check_locks(self.group, Verb::Delete)?;
        if let Some(coverage) = &self.coverage {
            coverage.check_records(&self.proxy.store.catalog(), self.group)?;
        }
        end(self.deletion.report.clone(), None, &mut transaction.batch, &self.proxy.store.catalog());
        transaction.commit().await?;
        Ok(true)
    }

    async fn blocked(&mut self, reason: &str) -> Result<ErrorDetail, ApiError> {
        let occupants = self.survey().await?;
        let message = format!("{reason}; {} remain, and the group is usable again.", occupants.len());
        let explain = |(key, occupant): (String, Occupant)| {
            let state = if occupant.is_progressing {
                "An operation on it is still running."
            } else {
                "The provider still has it."
            };
            let error = self.refusals.remove(&key).map(|refusal| refusal.error).or(occupant.error);
            error.unwrap_or_else(|| ErrorDetail::new("ResourceExists", state)).about(occupant.id)
        };
        let details = occupants.into_iter().take(MAX_NAMED).map(explain).collect();
        Ok(ErrorDetail { details, ..ErrorDetail::new("ResourceGroupDeletionBlocked", message).about(self.group) })
    }
}
