//! The sweep finds what changed behind the proxy's back.
//!
//! It first reads the provider's listings, and adopts what has no row. Then it GETs each row that no
//! listing confirmed, without storing anything, to learn how much would be removed. Every change is
//! made by the ordinary requery, so a sweep cannot undo a write that runs beside it.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::occupants::RoutedRows;
use super::reports::{self, Activity, Report};
use super::{records, repair, validation};
use crate::arm::message::Reply;
use crate::arm::reply::{Envelope, Sighting, sighting};
use crate::arm::time::{MINUTE, millis};
use crate::arm::{ApiError, ErrorDetail, OperationStatus, ResourceId, Tags};
use crate::model::catalog::Catalog;
use crate::model::record::{Kind, Spec};
use crate::model::routing::Route;
use crate::model::spec::{Group, ResourceType};
use crate::model::summary::Health;
use crate::model::term;
use crate::model::tracking::{ORPHANED, Origin, Row};
use crate::proxy::queue::{Lease, Work};
use crate::proxy::{Call, Core, monitor};
use crate::store::{Batch, Job, JobData, Needs};

const CALLS_AT_ONCE: usize = 16;
const PAGE: usize = 256;
/// Rows beyond this many are not remembered as confirmed, and cost a GET each instead of memory.
const MAX_REMEMBERED: usize = 900_000;
const MAX_NAMED: usize = 100;
const BRAKE_ROWS: usize = 10;

/// One provider's sweeps, and how it has been doing. Named by the provider's key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub health: Health,
    pub last: Option<OperationStatus>,
    requests: Vec<Request>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    report: Report,
    origin: Arc<Origin>,
    force: bool,
    create_groups: bool,
}

impl JobData for Sweep {
    const LANE: &'static str = "sweep";
}

impl Sweep {
    pub fn schedule(core: &Core, provider: &ResourceId, batch: &mut Batch) {
        batch.put_job(provider.key(), &Job::new(batch.at.now + core.sweep_interval, Self::default()));
    }
}

pub async fn request(core: &Core, call: &Call, provider: &ResourceId) -> Result<Reply, ApiError> {
    let flag = |name| Ok::<_, ApiError>(call.query().flag(name)? == Some(true));
    let (force, create_groups) = (flag("force")?, flag("createGroups")?);
    core.store
        .look_up(|catalog| {
            call.caller.require(catalog, provider, "sync/action")?;
            // These reach beyond the provider's registration, into the plane.
            if force || create_groups {
                call.caller.require_at(catalog, &provider.plane(), "System.Resources/resourceGroups/write")
            } else {
                Ok(())
            }
        })
        .await?;
    let (id, origin, caller) = (provider.clone(), call.origin.clone(), call.caller.clone());
    let enqueue = move |batch: &mut Batch, catalog: &Catalog| {
        let id = &catalog.record(Kind::Provider, id.key()).ok_or_else(|| ApiError::not_found(&id))?.id;
        let mut job = batch.job::<Sweep>(id.key()).unwrap_or(Job::new(0, Sweep::default()));
        // The first may have begun before whatever this caller wants found.
        let alike = |waiting: &&Request| {
            (waiting.force, waiting.create_groups, waiting.report.identity.as_str())
                == (force, create_groups, caller.identity())
        };
        if let Some(waiting) = job.data.requests.iter().skip(1).find(alike) {
            return Ok::<_, ApiError>(waiting.report.status.name.clone());
        }
        let report = Report::begin(Activity::Sweep, id, (&caller.name, caller.identity()), batch);
        let name = report.status.name.clone();
        job.data.requests.push(Request { report, origin, force, create_groups });
        if job.holder == 0 {
            job.due = batch.at.now;
        }
        batch.put_job(id.key(), &job);
        Ok(name)
    };
    let operation = core.store.update_job::<Sweep, _>(provider.key(), enqueue).await??;
    Ok(reports::accepted(call, provider, &operation))
}

impl Work for Sweep {
    const CAPACITY: usize = 8;

    async fn run(self, lease: &Lease) -> Result<(), ApiError> {
        let (core, request) = (&lease.core, self.requests.first());
        // Providers may be starting too, and a half-started one answers 404.
        let warm_up = core.sweep_interval.min(5 * MINUTE) - millis(core.started.elapsed());
        if request.is_none() && warm_up > 0 {
            return lease
                .finish(move |sweep: &mut Self| Some(if sweep.requests.is_empty() { warm_up } else { 0 }))
                .await;
        }
        let provider = core.store.catalog().record(Kind::Provider, &lease.name).map(|record| record.id.clone());
        let Some(provider) = provider else { return lease.finish::<Self>(|_| None).await };
        let scheduled = || Origin {
            principal: "ucp:sweep".into(),
            correlation: uuid::Uuid::new_v4().to_string(),
            ..Origin::default()
        };
        let origin = request.map_or_else(|| Arc::new(scheduled()), |request| request.origin.clone());
        let (route, mut findings) = (core.store.catalog().route_to(provider.key()), Findings::default());
        let error = match &route {
            Some(route) => {
                let (force, create_groups) =
                    request.map(|request| (request.force, request.create_groups)).unwrap_or_default();
                Pass { core, provider: &provider, route, origin: &origin, force, create_groups }
                    .run(&mut findings)
                    .await?
            }
            None => None,
        };

        let mut transaction = core.store.begin().await?;
        transaction.load(Needs { jobs: vec![Self::key(&lease.name)], ..Needs::default() }).await?;
        let batch = &mut transaction.batch;
        let Some(mut job) = lease.held::<Self>(batch) else { return Ok(()) };
        let mut report = match request {
            Some(_) if !job.data.requests.is_empty() => job.data.requests.remove(0).report,
            _ => Report::begin(Activity::Sweep, &provider, (&origin.principal, ""), batch),
        };
        report.status.properties = Some(serde_json::json!(findings));
        report.end(error, batch);
        job.data.last = Some(report.status);
        let due = batch.at.now + if job.data.requests.is_empty() { core.sweep_interval } else { 0 };
        batch.put_job(&lease.name, &Job::new(due, job.data));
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
}

struct Pass<'a> {
    core: &'a Arc<Core>,
    provider: &'a ResourceId,
    route: &'a Route,
    origin: &'a Arc<Origin>,
    force: bool,
    create_groups: bool,
}

fn fingerprint(id: &ResourceId) -> i64 {
    term::hash(&[id.key()])
}

impl Pass<'_> {
    /// Returns why the pass stopped early, if it did.
    async fn run(&self, findings: &mut Findings) -> Result<Option<ErrorDetail>, ApiError> {
        let mut confirmed = HashSet::new();
        let types: Vec<_> = self
            .core
            .store
            .catalog()
            .each::<ResourceType>(self.provider.key())
            .map(|(record, _)| record.id.name().to_owned())
            .collect();
        let mut unreachable = None;
        for type_name in types.iter().filter(|name| self.route.versions(name).next().is_some()) {
            let Some(error) = self.read_type(type_name, &mut confirmed, findings).await? else { continue };
            if matches!(error.detail.code.as_str(), "BadGateway" | "GatewayTimeout") {
                unreachable = Some(*error.detail.clone());
            }
            findings.listing_errors.push(error.detail.about(type_name));
        }

        let (mut missing, mut rows, mut answered) = (HashSet::new(), self.rows(), 0);
        while let Some(mut ids) = self.next_ids(&mut rows).await? {
            findings.checked += ids.len();
            ids.retain(|id| !confirmed.contains(&fingerprint(id)));
            let probes: Vec<_> =
                self.core.store.reader().await?.rows(&ids).await?.into_values().map(|row| self.probe(row)).collect();
            let (mut probes, mut differing) = (stream::iter(probes).buffer_unordered(CALLS_AT_ONCE), Vec::new());
            while let Some((row, sighting)) = probes.next().await {
                answered += usize::from(sighting.is_ok());
                match sighting {
                    Ok(None) => drop(missing.insert(fingerprint(&row.item.id))),
                    Ok(Some(resource)) => differing.extend(row.differs_from(&resource).then_some(row.item.id)),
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

        if !self.force && missing.len() > BRAKE_ROWS && missing.len() * 5 > findings.checked {
            let message = format!(
                "The provider answers 404 for {} of its {} resources, so nothing was removed. Check its address; \
                 if they are really gone, run `ucp provider sync {} --force`.",
                missing.len(),
                findings.checked,
                self.provider.name()
            );
            return Ok(Some(ErrorDetail::new("TooManyRemovals", message)));
        }
        let mut rows = self.rows();
        while !missing.is_empty()
            && let Some(mut ids) = self.next_ids(&mut rows).await?
        {
            ids.retain(|id| missing.remove(&fingerprint(id)));
            findings.removed += self.requery(ids, false, &mut findings.unanswered).await?;
        }
        let unanswered = || {
            ErrorDetail::new(
                "Unanswered",
                format!("The provider gave no answer on {} resources; see `ucp operation list`.", findings.unanswered),
            )
        };
        Ok(unreachable.or_else(|| (findings.unanswered > 0).then(unanswered)))
    }

    fn rows(&self) -> RoutedRows {
        RoutedRows::of_provider(&self.core.store.catalog(), self.provider)
    }

    async fn next_ids(&self, rows: &mut RoutedRows) -> Result<Option<Vec<ResourceId>>, ApiError> {
        let items = rows.next(&mut self.core.store.reader().await?, PAGE).await?;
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
            self.core.store.catalog().each::<Group>(plane.key()).map(|(group, _)| group.id.clone()).collect();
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
        let mut listing = Listing::new(self.core, self.route, self.origin, scope, type_name)?;
        loop {
            match listing.next().await {
                Ok(Some(page)) => self.compare(page, confirmed, findings).await?,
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
        let (rows, mut unknown) = (self.core.store.reader().await?.rows(&ids).await?, Vec::new());
        for (id, resource) in page {
            let row = rows.get(id.key());
            if row.is_none_or(|row| !row.differs_from(&resource))
                && confirmed.len() < MAX_REMEMBERED
                && !confirmed.insert(fingerprint(&id))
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
        let exists = || self.core.store.catalog().require_scope(id).is_ok();
        let name = id.group_name().unwrap_or_default();
        if exists() || !self.create_groups || validation::check_name(Kind::Group, name).is_err() {
            return Ok(exists());
        }
        let (group, mut transaction) =
            (id.plane().join(&format!("resourcegroups/{name}"))?, self.core.store.begin().await?);
        if !exists() {
            records::save(
                self.core,
                &mut transaction.batch,
                &self.origin.principal,
                &group,
                Tags::new(),
                Spec::Group(Group::default()),
            );
        }
        transaction.commit().await?;
        Ok(true)
    }

    async fn probe(&self, row: Row) -> (Row, Sighting) {
        let target = row.item.id.target(self.route.version_for(&row.item.id, &row.version));
        let reply = monitor::get(self.core, "sweep", self.route, target, self.origin).await;
        (row, reply.and_then(|reply| sighting(&reply)))
    }

    /// Returns how many turned out to exist, or not to.
    async fn requery(&self, ids: Vec<ResourceId>, exists: bool, unanswered: &mut usize) -> Result<usize, ApiError> {
        let requeries: Vec<_> = ids.iter().map(|id| repair::requery(self.core, id, self.origin)).collect();
        let outcomes: Vec<_> = stream::iter(requeries).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        *unanswered +=
            outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(|error| error.code != ORPHANED)).count();
        Ok(outcomes.iter().filter(|outcome| outcome.as_ref().is_ok_and(|item| item.is_some() == exists)).count())
    }
}
