//! The sweep finds what changed behind the proxy's back.
//!
//! It first reads the provider's listings, and adopts what has no row. Then it GETs each row that no
//! listing confirmed, without storing anything, to learn how much would be removed. Every change is
//! made by the ordinary requery, so a sweep cannot undo a write that runs beside it.

mod abandoned;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::queue::{Lease, LeasedJob};
use super::reports::{Report, ReportKind};
use crate::arm::reply::{Envelope, Sighting};
use crate::arm::time::{MINUTE, millis};
use crate::arm::{ApiError, ErrorDetail, Item, OperationStatus, ResourceId, Tags};
use crate::sdk::stateful::{PROTECTED, is_retained_by};
use crate::sdk::summary::Health;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::names::check_name;
use crate::server::model::properties::Group;
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::routing::Route;
use crate::server::model::tracking::{ORPHANED, Origin, Row};
use crate::server::proxy::listing::{self, Listing};
use crate::server::proxy::{Proxy, settling};
use crate::server::store::{Batch, Job, JobState, Needs, Scan, Store, next_chunk};

const CALLS_AT_ONCE: usize = 16;
const PAGE: usize = 256;
/// Rows beyond this many are not remembered as confirmed, and cost a GET each instead of memory.
const MAX_REMEMBERED: usize = 900_000;
const MAX_NAMED: usize = 100;
const BRAKE_ROWS: usize = 10;
const CHECK_PROVIDER_EVERY: Duration = Duration::from_millis(200);

/// Refuses to believe so many 404s that a wrong address is the likelier cause.
pub fn brake(namespace: &str, missing: usize, rows: usize) -> Result<(), ApiError> {
    if missing <= BRAKE_ROWS || missing * 5 <= rows {
        return Ok(());
    }
    let cause = format!("answers 404 for {missing} of {rows} resources");
    Err(disbelief("TooManyRemovals", namespace, &cause))
}

fn disbelief(code: &str, namespace: &str, cause: &str) -> ApiError {
    let message = format!(
        "The provider {namespace} {cause}, so their rows were kept. Check its address; \
         if they are really gone, run `ucp provider sync {namespace} --force`."
    );
    ApiError::conflict(code, message)
}

/// One provider's sweeps, and how it has been doing. Named by the provider's key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub health: Health,
    pub last: Option<OperationStatus>,
    requests: Vec<Request>,
    /// Whether the syncs of an earlier provider of this name have yet to be ended.
    #[serde(default)]
    is_new: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    report: Report,
    origin: Arc<Origin>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Believe any number of 404s.
    pub force: bool,
    /// Create the groups that unknown resources are in.
    pub create_groups: bool,
}

impl JobState for Sweep {
    const LANE: &'static str = "sweep";
}

impl Sweep {
    pub fn schedule(provider: &ResourceId, batch: &mut Batch) {
        batch.put_job(provider.key(), &Job::new(batch.at.now, Self { is_new: true, ..Self::default() }));
    }

    /// Asks for a sweep now, unless one like it is waiting. Returns the operation's name.
    pub async fn enqueue(
        store: &Store,
        provider: &ResourceId,
        caller: Arc<Caller>,
        origin: Arc<Origin>,
        options: Options,
    ) -> Result<String, ApiError> {
        let id = provider.clone();
        let enqueue = move |batch: &mut Batch, catalog: &Catalog| {
            let id = &catalog.record(Kind::Provider, id.key()).ok_or_else(|| ApiError::not_found(&id))?.id;
            let mut job = batch.job::<Self>(id.key()).unwrap_or(Job::new(0, Self::default()));
            let is_alike =
                |waiting: &&Request| waiting.options == options && waiting.report.identity == caller.identity();
            // The first may have begun before whatever this caller wants found.
            if let Some(waiting) = job.data.requests.iter().skip(1).find(is_alike) {
                return Ok(waiting.report.status.name.clone());
            }
            let report = Report::begin(ReportKind::Sweep, id, (&caller.name, caller.identity()), batch);
            let name = report.status.name.clone();
            job.data.requests.push(Request { report, origin, options });
            if job.holder == 0 {
                job.due = batch.at.now;
            }
            batch.put_job(id.key(), &job);
            Ok(name)
        };
        store.update_job::<Self, _>(provider.key(), enqueue).await?
    }

    /// Ends a run: the next is due at once if a request is waiting.
    fn save(self, lease: &Lease, batch: &mut Batch) {
        let wait = if self.requests.is_empty() { lease.schedule.sweep_interval } else { 0 };
        batch.put_job(&lease.name, &Job::new(batch.at.now + wait, self));
    }
}

fn registration(lease: &Lease) -> Option<ResourceId> {
    lease.proxy.store.catalog().record(Kind::Provider, &lease.name).map(|record| record.id.clone())
}

async fn until_deleted(lease: &Lease) {
    while registration(lease).is_some() {
        tokio::time::sleep(CHECK_PROVIDER_EVERY).await;
    }
}

impl LeasedJob for Sweep {
    const CAPACITY: usize = 8;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        if self.is_new {
            return abandoned::cancel_earlier(lease).await;
        }
        let (proxy, request) = (&lease.proxy, self.requests.first());
        // Providers may be starting too, and a half-started one answers 404.
        let warm_up = lease.schedule.sweep_interval.min(5 * MINUTE) - millis(lease.schedule.started.elapsed());
        if request.is_none() && warm_up > 0 {
            return lease
                .finish(move |sweep: &mut Self| Some(if sweep.requests.is_empty() { warm_up } else { 0 }))
                .await;
        }
        let scheduled = || Origin {
            principal: "ucp:sweep".into(),
            correlation: uuid::Uuid::new_v4().to_string(),
            ..Origin::default()
        };
        let origin = request.map_or_else(|| Arc::new(scheduled()), |request| request.origin.clone());
        let route = proxy.store.catalog().route_to(&lease.name);
        let mut findings = Findings::default();
        let outcome = match (registration(lease), &route) {
            (Some(provider), Some(route)) => {
                let force = request.is_some_and(|request| request.options.force);
                let create_groups = request.is_some_and(|request| request.options.create_groups);
                let pass = Pass { proxy, provider: &provider, route, origin: &origin, force, create_groups };
                tokio::select! {
                    outcome = pass.run(&mut findings) => outcome,
                    () = until_deleted(lease) => Ok(None),
                }
            }
            _ => Ok(None),
        };

        let mut transaction = proxy.store.begin().await?;
        transaction.load(Needs { jobs: vec![Self::key(&lease.name)], ..Needs::default() }).await?;
        let batch = &mut transaction.batch;
        let Some(mut job) = lease.held::<Self>(batch) else { return Ok(()) };
        let Some(provider) = registration(lease) else {
            for request in job.data.requests {
                abandoned::cancel(request.report, batch);
            }
            batch.remove_job::<Self>(&lease.name);
            return Ok(transaction.commit().await?);
        };
        let error = outcome?;
        let mut report = match request {
            Some(_) if !job.data.requests.is_empty() => job.data.requests.remove(0).report,
            _ => Report::begin(ReportKind::Sweep, &provider, (&origin.principal, ""), batch),
        };
        report.status.properties = Some(serde_json::json!(findings));
        report.end(error, batch);
        job.data.last = Some(report.status);
        job.data.save(lease, batch);
        Ok(transaction.commit().await?)
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    checked: usize,
    adopted: usize,
    repaired: usize,
    removed: usize,
    /// Rows on which the provider gave no answer.
    unanswered: usize,
    /// Resources that cannot be adopted, and the first of them.
    without_group: usize,
    resources_without_group: Vec<ResourceId>,
    listing_errors: Vec<ErrorDetail>,
    /// Whether a listing or a resource has shown that the provider is there, and not just some gateway.
    #[serde(skip)]
    is_present: bool,
}

struct Pass<'a> {
    proxy: &'a Arc<Proxy>,
    provider: &'a ResourceId,
    route: &'a Route,
    origin: &'a Arc<Origin>,
    force: bool,
    create_groups: bool,
}

fn fingerprint(key: &str) -> i64 {
    crate::sdk::crypto::fingerprint(&[key])
}

impl Pass<'_> {
    /// Returns why the pass stopped early, if it did.
    async fn run(&self, findings: &mut Findings) -> Result<Option<ErrorDetail>, ApiError> {
        let mut confirmed = HashSet::new();
        let mut unreachable = None;
        for type_name in &listing::offered_types(self.proxy, self.route) {
            let Some(error) = self.read_type(type_name, &mut confirmed, findings).await? else { continue };
            if matches!(error.detail.code.as_str(), "BadGateway" | "GatewayTimeout") {
                unreachable = Some(*error.detail.clone());
            }
            findings.listing_errors.push(error.detail.about(type_name));
        }

        let (mut missing, mut rows, mut answered) = (HashSet::new(), self.rows(), 0);
        // Retained rows that are missing, and those above them, whose removal would take them along.
        let mut protected = HashSet::new();
        while let Some(mut ids) = self.next_ids(&mut rows).await? {
            findings.checked += ids.len();
            ids.retain(|id| !confirmed.contains(&fingerprint(id.key())));
            let probes: Vec<_> =
                self.proxy.store.reader().await?.rows(&ids).await?.into_values().map(|row| self.probe(row)).collect();
            let (mut probes, mut differing) = (stream::iter(probes).buffer_unordered(CALLS_AT_ONCE), Vec::new());
            while let Some((row, sighting)) = probes.next().await {
                answered += usize::from(sighting.is_ok());
                match sighting {
                    Ok(None) => {
                        missing.insert(fingerprint(row.item.id.key()));
                        if self.is_retained(&row) {
                            protected.extend(row.item.id.lineage().map(fingerprint));
                        }
                    }
                    Ok(Some(resource)) => {
                        findings.is_present = true;
                        differing.extend(row.differs_from(&resource).then_some(row.item.id));
                    }
                    Err(setback) => {
                        (findings.unanswered, unreachable) = (findings.unanswered + 1, Some(setback.error.brief()))
                    }
                }
                if answered == 0 && findings.unanswered >= 2 * CALLS_AT_ONCE {
                    return Ok(unreachable);
                }
            }
            findings.repaired += self.requery(differing, true, &mut findings.unanswered).await?;
        }

        if !self.force
            && let Err(refusal) = brake(self.provider.name(), missing.len(), findings.checked)
        {
            return Ok(Some(*refusal.detail));
        }
        let mut withheld = None;
        if !self.force && !findings.is_present && !protected.is_empty() {
            missing.retain(|row| !protected.contains(row));
            let cause = "answers 404 for stateful resources, and nothing shows that it is there";
            withheld = Some(*disbelief(PROTECTED, self.provider.name(), cause).detail);
        }
        let mut rows = self.rows();
        while !missing.is_empty()
            && let Some(mut ids) = self.next_ids(&mut rows).await?
        {
            ids.retain(|id| missing.remove(&fingerprint(id.key())));
            findings.removed += self.requery(ids, false, &mut findings.unanswered).await?;
        }
        let unanswered = || {
            ErrorDetail::new(
                "Unanswered",
                format!("The provider gave no answer on {} resources; see `ucp operation list`.", findings.unanswered),
            )
        };
        Ok(withheld.or(unreachable).or_else(|| (findings.unanswered > 0).then(unanswered)))
    }

    fn is_retained(&self, row: &Row) -> bool {
        self.proxy.store.catalog().stateful(&row.item.id).is_some() && is_retained_by(&row.item.tags)
    }

    fn rows(&self) -> Scan<Item> {
        self.proxy.store.routed_items(self.provider)
    }

    async fn next_ids(&self, rows: &mut Scan<Item>) -> Result<Option<Vec<ResourceId>>, ApiError> {
        let items = next_chunk(rows, PAGE).await?;
        Ok((!items.is_empty()).then(|| items.into_iter().map(|item| item.id).collect()))
    }

    /// Reads a type's listing for the plane or, if the provider has none, for each group. Returns why it could not.
    async fn read_type(
        &self,
        type_name: &str,
        confirmed: &mut HashSet<i64>,
        findings: &mut Findings,
    ) -> Result<Option<ApiError>, ApiError> {
        let plane = self.provider.plane();
        let error = self.read(&plane, type_name, confirmed, findings).await?;
        if !error.as_ref().is_some_and(|error| error.status.is_client_error() || error.status == 501) {
            return Ok(error);
        }
        let groups: Vec<_> =
            self.proxy.store.catalog().each::<Group>(plane.key()).map(|(group, _)| group.id.clone()).collect();
        let mut unlisted = error;
        for group in groups {
            match self.read(&group, type_name, confirmed, findings).await? {
                None => unlisted = None,
                Some(error) if error.status == 404 => {}
                Some(error) if error.status == 403 => findings
                    .listing_errors
                    .extend((findings.listing_errors.len() < MAX_NAMED).then(|| error.detail.about(&group))),
                error => return Ok(error),
            }
        }
        Ok(unlisted)
    }

    async fn read(
        &self,
        scope: &ResourceId,
        type_name: &str,
        confirmed: &mut HashSet<i64>,
        findings: &mut Findings,
    ) -> Result<Option<ApiError>, ApiError> {
        let mut listing = Listing::new(self.proxy, self.route, self.origin, scope, type_name)?;
        loop {
            match listing.next().await {
                Ok(Some(page)) => {
                    findings.is_present = true;
                    self.compare(page, confirmed, findings).await?;
                }
                end => return Ok(end.err()),
            }
        }
    }

    async fn compare(
        &self,
        page: Vec<(ResourceId, Envelope)>,
        confirmed: &mut HashSet<i64>,
        findings: &mut Findings,
    ) -> Result<(), ApiError> {
        let ids: Vec<_> = page.iter().map(|(id, _)| id.clone()).collect();
        let (rows, mut unknown) = (self.proxy.store.reader().await?.rows(&ids).await?, Vec::new());
        for (id, resource) in page {
            let row = rows.get(id.key());
            if row.is_none_or(|row| !row.differs_from(&resource))
                && confirmed.len() < MAX_REMEMBERED
                && !confirmed.insert(fingerprint(id.key()))
            {
                continue;
            }
            if row.is_none() && !self.has_group(&id).await? {
                findings.without_group += 1;
                if findings.without_group > MAX_NAMED {
                    continue;
                }
                // Its requery lists it among the failed operations.
                findings.resources_without_group.push(id.clone());
            }
            unknown.extend(row.is_none().then_some(id));
        }
        findings.adopted += self.requery(unknown, true, &mut findings.unanswered).await?;
        Ok(())
    }

    async fn has_group(&self, id: &ResourceId) -> Result<bool, ApiError> {
        let exists = || self.proxy.store.catalog().require_scope(id).is_ok();
        let name = id.group_name().unwrap_or_default();
        if exists() || !self.create_groups || check_name(Kind::Group, name).is_err() {
            return Ok(exists());
        }
        let (group, mut transaction) =
            (id.plane().join(&format!("resourcegroups/{name}"))?, self.proxy.store.begin().await?);
        if !exists() {
            let batch = &mut transaction.batch;
            let content = Content::Group(Group::default());
            let record = Record::after(None, &self.origin.principal, &group, Tags::new(), content, &mut batch.at);
            batch.put_record(record);
        }
        transaction.commit().await?;
        Ok(true)
    }

    async fn probe(&self, row: Row) -> (Row, Sighting) {
        let sighting = listing::probe(self.proxy, "sweep", self.route, &row.item.id, &row.version, self.origin).await;
        (row, sighting)
    }

    /// Returns how many turned out to exist, or not to.
    async fn requery(&self, ids: Vec<ResourceId>, exists: bool, unanswered: &mut usize) -> Result<usize, ApiError> {
        let requeries: Vec<_> = ids.iter().map(|id| settling::requery(self.proxy, id, self.origin)).collect();
        let outcomes: Vec<_> = stream::iter(requeries).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        *unanswered +=
            outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(|error| error.code != ORPHANED)).count();
        Ok(outcomes.iter().filter(|outcome| outcome.as_ref().is_ok_and(|item| item.is_some() == exists)).count())
    }
}
