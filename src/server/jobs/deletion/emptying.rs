//! Emptying a group, in passes. Each pass tries every resource once, children before their parents and users before
//! what they use; passes go on for as long as one makes progress. All that must survive a crash is in the inventory or the job.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};

use super::absences::Absences;
use super::coverage::Coverage;
use super::order::Order;
use super::sending::{Refusal, Sender};
use super::survey::{self, Occupant, Occupants};
use super::{Deletion, end};
use crate::arm::time::{MINUTE, SECOND, duration};
use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::server::jobs::queue::{Lease, LeasedJob};
use crate::server::jobs::webhooks::Delivery;
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::provider_key;
use crate::server::model::protection::refuse;
use crate::server::model::stranding::Stranded;
use crate::server::proxy::{Proxy, guard, listing, settling};
use crate::server::shares::{MAX_DELETIONS, Party};
use crate::server::store::occupants::Occupancy;
use crate::server::store::{Batch, Job, KeyRange, Needs};

const IDS_AT_ONCE: usize = 1000;
/// A whole row may have 200 KB.
const ROWS_AT_ONCE: usize = 100;
const REPORT_EVERY: Duration = Duration::from_millis(200);
/// Progress can be reported after this many DELETEs.
const DELETES_PER_STEP: usize = 4000;
const MAX_NAMED: usize = 1000;
/// Passes with no progress before giving up: few after plain refusals, more when a provider is in trouble.
const IDLE_PASSES: u32 = 2;
const IDLE_PASSES_IN_TROUBLE: u32 = 4;

struct Emptying<'a> {
    proxy: &'a Arc<Proxy>,
    lease: &'a Lease,
    deletion: &'a Deletion,
    group: &'a ResourceId,
    refusals: HashMap<String, Refusal>,
    /// Why the last look at each resource that has no row told nothing.
    unconfirmed: Vec<(ResourceId, ErrorDetail)>,
    /// Why providers did not finish their last listings.
    listing_errors: Vec<ErrorDetail>,
    /// Whether those may hide retained children.
    may_lack_children: bool,
    total: usize,
    reported: Option<Instant>,
    coverage: Option<Coverage>,
    /// By the provider's key.
    absences: HashMap<String, Absences<'a>>,
}

impl LeasedJob for Deletion {
    /// More than may run, since those that wait for their share need a moment to find that out.
    const CAPACITY: usize = 2 * MAX_DELETIONS;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let proxy = &lease.proxy;
        let left = self.deadline - proxy.store.clock.now();
        let share = proxy.upstream.shares.deletions.take_one_if_free(Party::named(self.caller.identity()));
        if share.is_none() && left > 0 {
            return self.postpone(lease).await;
        }
        let mut emptying = Emptying {
            proxy,
            lease,
            deletion: &self,
            group: &self.report.subject,
            refusals: HashMap::new(),
            unconfirmed: Vec::new(),
            listing_errors: Vec::new(),
            may_lack_children: false,
            total: 0,
            reported: None,
            coverage: self.coverage.clone(),
            absences: HashMap::new(),
        };
        let error = match timeout(duration(left), emptying.run()).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Err(error)) if error.status.is_server_error() => return Err(error),
            Ok(Err(error)) => *error.detail,
            Ok(Ok(false)) if emptying.refusals.is_empty() && !emptying.listing_errors.is_empty() => {
                emptying.blocked("A provider could not list the group").await?
            }
            Ok(Ok(false)) => emptying.blocked("Some resources could not be deleted").await?,
            Err(_) => emptying.blocked("The deletion ran past its deadline").await?,
        };
        let report = self.report.clone();
        let origin = self.origin.clone();
        let fail = move |_: Job<Self>, batch: &mut Batch, catalog: &Catalog| {
            end(report.clone(), Some(error.clone()), &origin, batch, catalog)
        };
        // Only under the lease, since the error may be that another replica has taken over.
        lease.commit(Needs::records(&self.report.subject), fail).await.map(drop)
    }
}

impl Deletion {
    /// Gives up the lease, for longer the longer it has waited, so that a long queue costs little.
    async fn postpone(&self, lease: &Lease) -> Result<(), ApiError> {
        let began = self.report.status.start_time.unwrap_or_default().as_millisecond();
        let wait = ((lease.proxy.store.clock.now() - began) / 4).clamp(SECOND / 2, MINUTE);
        lease.finish(move |_: &mut Self| Some(wait)).await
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
        self.lease.save(move |deletion: &mut Deletion| deletion.providers.clone_from(&known)).await?;
        let Some(listed) = self.list_with_children(&providers).await? else { return Ok(false) };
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
            if left.is_empty() {
                let listed = self.list(&providers).await?;
                let has_found_more = self.adopt(&listed).await?;
                if !has_found_more && self.listing_errors.is_empty() && self.remove_group().await? {
                    return Ok(true);
                }
            }
            let trouble = self.refusals.values().filter_map(|refusal| refusal.trouble).max();
            let is_in_trouble = trouble.is_some() || !self.listing_errors.is_empty();
            let patience = if is_in_trouble { IDLE_PASSES_IN_TROUBLE } else { IDLE_PASSES };
            if idle_passes > patience {
                return Ok(false);
            }
            let pause = if idle_passes == 0 { 0 } else { SECOND << (idle_passes - 1) };
            sleep(duration(pause.max(trouble.unwrap_or(0)))).await;
        }
    }

    /// Tries each resource once, and waits for what that starts. Returns whether another pass may do better.
    async fn pass(&mut self) -> Result<bool, ApiError> {
        let mut occupants = self.survey().await?;
        let before = occupants.len();
        let mut tried = HashSet::new();
        let mut has_waited = false;
        self.refusals.clear();
        loop {
            let mut order = Order::of(&occupants);
            let mut ready = order.ready(&occupants, &tried);
            if ready.is_empty() {
                let is_at_rest = occupants.values().all(|occupant| !occupant.is_progressing);
                if is_at_rest {
                    return Ok(has_waited || occupants.len() < before);
                }
                // Someone else's write has ended by the next pass, and may have been the reason for a refusal.
                has_waited |= occupants.values().any(|occupant| occupant.is_progressing && !occupant.is_busy);
                occupants = self.survey_later().await?;
                continue;
            }
            // A chain of references is followed without a survey for each link.
            while !ready.is_empty() {
                self.delete_in_steps(&occupants, &ready).await?;
                let freed = self.note_gone(&mut occupants, &mut order, &ready).await?;
                tried.extend(ready);
                let is_ready = |key: &String| {
                    !tried.contains(key) && !order.is_used(key) && survey::is_plainly_ready(&occupants, key)
                };
                ready = freed.into_iter().filter(is_ready).collect();
            }
            occupants = self.survey().await?;
        }
    }

    async fn delete_in_steps(&mut self, occupants: &Occupants, keys: &[String]) -> Result<(), ApiError> {
        let ready: Vec<_> = keys.iter().filter_map(|key| occupants.get(key)).collect();
        let mut left = occupants.len();
        for step in ready.chunks(DELETES_PER_STEP) {
            self.report_progress(left).await?;
            self.check_coverage_of(step).await?;
            self.delete(step).await?;
            left -= step.len();
        }
        Ok(())
    }

    /// Drops those of `tried` that have no row now. Returns the keys of what may have waited only for them.
    async fn note_gone(
        &self,
        occupants: &mut Occupants,
        order: &mut Order,
        tried: &[String],
    ) -> Result<BTreeSet<String>, ApiError> {
        let mut freed = BTreeSet::new();
        if order.is_empty() {
            return Ok(freed);
        }
        for keys in tried.chunks(IDS_AT_ONCE) {
            let ids: Vec<_> = keys.iter().filter_map(|key| Some(occupants.get(key)?.id.clone())).collect();
            let listed = self.proxy.store.reader().await?.listed(&ids).await?;
            for id in ids.iter().filter(|id| !listed.contains_key(id.key())) {
                occupants.remove(id.key());
                freed.extend(order.remove(id.key()));
                freed.extend(id.parent().map(|parent| parent.key().to_owned()));
            }
        }
        Ok(freed)
    }

    /// Each provider goes at its own pace, so that a silent one delays no other.
    async fn delete(&mut self, occupants: &[&Occupant]) -> Result<(), ApiError> {
        let sender = Sender { proxy: self.proxy, deletion: self.deletion };
        let mut lanes = Vec::new();
        for (provider, own) in survey::by_provider(occupants.iter().copied()) {
            lanes.push(sender.delete_all(self.absences.get(&provider), own));
        }
        for refusals in join_all(lanes).await {
            for refusal in refusals? {
                self.refusals.insert(refusal.key.clone(), refusal);
            }
        }
        Ok(())
    }

    async fn survey(&self) -> Result<Occupants, ApiError> {
        Ok(survey::survey(&self.proxy.store, self.group).await?)
    }

    /// Waits for longer the more there is to read.
    async fn survey_later(&mut self) -> Result<Occupants, ApiError> {
        let began = Instant::now();
        let left = self.survey().await?.len();
        self.report_progress(left).await?;
        sleep(Duration::from_millis(200).max(began.elapsed() * 10)).await;
        self.survey().await
    }

    async fn report_progress(&mut self, left: usize) -> Result<(), ApiError> {
        self.total = self.total.max(left);
        // Each link of a chain of references is a step, and a report is a commit.
        if self.reported.is_some_and(|time| time.elapsed() < REPORT_EVERY) {
            return Ok(());
        }
        self.reported = Some(Instant::now());
        let done = self.total - left;
        let mut report = self.deletion.report.clone();
        report.status.percent_complete = Some((100 * done / self.total.max(1)) as f64);
        report.status.properties = Some(serde_json::json!({"deleted": done, "remaining": left}));
        self.lease.commit(Needs::default(), move |_: Job<Deletion>, batch, _| report.save(batch)).await
    }

    /// What these providers list in the group. One that cannot list still confirms each deletion by a GET.
    async fn list(&mut self, providers: &BTreeSet<String>) -> Result<Vec<ResourceId>, ApiError> {
        let mut listings = Vec::new();
        for provider in providers {
            listings.push(listing::in_group(self.proxy, provider, self.group, &self.deletion.origin));
        }
        let mut listed = Vec::new();
        self.listing_errors.clear();
        self.may_lack_children = false;
        for listing in try_join_all(listings).await? {
            listed.extend(listing.ids);
            self.listing_errors.extend(listing.trouble);
            self.may_lack_children |= listing.may_lack_children;
        }
        listed.extend(self.proxy.store.catalog().staples_to_delete(self.group));
        Ok(listed)
    }

    /// Gives nothing if retained children stay unknown, since they would go with their parents.
    async fn list_with_children(&mut self, providers: &BTreeSet<String>) -> Result<Option<Vec<ResourceId>>, ApiError> {
        for attempt in 0..IDLE_PASSES_IN_TROUBLE {
            let listed = self.list(providers).await?;
            if !self.may_lack_children {
                return Ok(Some(listed));
            }
            sleep(duration(SECOND << attempt)).await;
        }
        Ok(None)
    }

    /// Requeries those that have no row. Returns whether any of them may exist.
    async fn adopt(&mut self, listed: &[ResourceId]) -> Result<bool, ApiError> {
        self.unconfirmed.clear();
        let mut found = false;
        for ids in listed.chunks(IDS_AT_ONCE) {
            let rows = self.proxy.store.reader().await?.listed(ids).await?;
            for id in ids.iter().filter(|id| !rows.contains_key(id.key())) {
                let seen = settling::requery(self.proxy, id, &self.deletion.origin).await?;
                found |= seen != Ok(None);
                self.unconfirmed.extend(seen.err().map(|error| (id.clone(), error)));
            }
        }
        Ok(found)
    }

    /// Fails if the group holds anything that the preview did not cover.
    async fn check_coverage(&mut self) -> Result<(), ApiError> {
        let Some(coverage) = &mut self.coverage else { return Ok(()) };
        coverage.check_records(&self.proxy.store.catalog(), self.group)?;
        coverage.check_stacks(&self.proxy.store, self.group).await?;
        let mut rows = self.proxy.store.rows(KeyRange::below(self.group.key()));
        while let Some(row) = rows.try_next().await? {
            coverage.admit(&row)?;
        }
        // It now knows the rows of what was adopted, which must outlast a crash.
        let coverage = self.coverage.clone();
        self.lease.save(move |deletion: &mut Deletion| deletion.coverage.clone_from(&coverage)).await
    }

    async fn check_coverage_of(&mut self, occupants: &[&Occupant]) -> Result<(), ApiError> {
        let Some(coverage) = &mut self.coverage else { return Ok(()) };
        for some in occupants.chunks(ROWS_AT_ONCE) {
            let ids: Vec<_> = some.iter().map(|occupant| occupant.id.clone()).collect();
            let rows = self.proxy.store.reader().await?.rows(&ids).await?;
            for row in rows.values() {
                coverage.admit(row)?;
            }
        }
        Ok(())
    }

    /// Applies the brake to each provider. What it has just `listed` need not be asked for.
    async fn check_absences(&mut self, listed: &[ResourceId]) -> Result<(), ApiError> {
        let listed: HashSet<_> = listed.iter().map(ResourceId::key).collect();
        let occupants = self.survey().await?;
        let mut by_provider = survey::by_provider(occupants.values().filter(|occupant| occupant.should_exist()));
        for (provider, own) in &by_provider {
            let absences = Absences::new(self.proxy, &self.deletion.origin, self.group, provider.clone(), own.len());
            self.absences.insert(provider.clone(), absences);
        }
        let mut checks = Vec::new();
        for (provider, absences) in &self.absences {
            let own = by_provider.remove(provider).unwrap_or_default();
            let mut ids: Vec<_> = own.into_iter().map(|occupant| &occupant.id).collect();
            ids.retain(|id| !listed.contains(id.key()));
            checks.push(absences.check_at_start(ids));
        }
        try_join_all(checks).await?;
        Ok(())
    }

    async fn remove_group(&self) -> Result<bool, ApiError> {
        let store = &self.proxy.store;
        let Occupancy::Vacant(vacancy) = store.occupancy(self.group, &Stranded::Scope).await? else { return Ok(false) };
        if let Some(coverage) = &self.coverage {
            coverage.check_stacks(store, self.group).await?;
        }
        store.refresh().await?;
        let mut needs = Needs::records(self.group).job::<Deletion>(self.group.key()).while_vacant(vacancy);
        for name in Delivery::names_at(&store.catalog(), self.group) {
            needs = needs.job::<Delivery>(&name);
        }
        let coverage = self.coverage.clone();
        let report = self.deletion.report.clone();
        let origin = self.deletion.origin.clone();
        let remove = move |batch: &mut Batch, catalog: &Catalog| {
            catalog.check_locks(&report.subject, Verb::Delete)?;
            if let Some(coverage) = &coverage {
                coverage.check_records(catalog, &report.subject)?;
            }
            end(report.clone(), None, &origin, batch, catalog);
            Ok(true)
        };
        match store.change(needs, remove).await {
            Err(error) if error.is_occupied() => Ok(false),
            outcome => outcome?,
        }
    }

    async fn blocked(&mut self, reason: &str) -> Result<ErrorDetail, ApiError> {
        let occupants = self.survey().await?;
        self.unconfirmed.retain(|(id, _)| !occupants.contains_key(id.key()));
        let remaining = occupants.len() + self.unconfirmed.len();
        let message = format!("{reason}; {remaining} remain, and the group is usable again.");
        let order = Order::of(&occupants);
        let mut details: Vec<_> =
            self.unconfirmed.drain(..).take(MAX_NAMED).map(|(id, error)| error.about(id)).collect();
        for (key, occupant) in occupants.into_iter().take(MAX_NAMED - details.len()) {
            let error = match (self.refusals.remove(&key), occupant.error) {
                (Some(refusal), _) => refusal.error,
                (None, _) if order.is_used(&key) => {
                    ErrorDetail::new("ResourceInUse", "A resource that remains uses it.")
                }
                (None, Some(error)) => error,
                (None, None) if occupant.is_progressing => {
                    ErrorDetail::new("ResourceExists", "An operation on it is still running.")
                }
                (None, None) => ErrorDetail::new("ResourceExists", "The provider still has it."),
            };
            details.push(error.about(occupant.id));
        }
        details.append(&mut self.listing_errors);
        Ok(ErrorDetail { details, ..ErrorDetail::new("ResourceGroupDeletionBlocked", message).about(self.group) })
    }
}
