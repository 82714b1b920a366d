//! Changing a record. All that takes long is done first; the commit only finds the plan unchanged, or it is made again.

use std::sync::Arc;

use super::schemas::SchemaChecks;
use super::secrecy::Secrecy;
use crate::arm::{ApiError, ResourceId, Tags, Verb, precondition};
use crate::sdk::registration::ServedBy;
use crate::server::api::{occupants, validation};
use crate::server::jobs::removal;
use crate::server::jobs::sweep::Sweep;
use crate::server::jobs::webhooks::Delivery;
use crate::server::model::catalog::Catalog;
use crate::server::model::policies::Policies;
use crate::server::model::properties::FeedStart;
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::stranding::{Stranded, stranded_by};
use crate::server::model::tracking::Origin;
use crate::server::proxy::Call;
use crate::server::proxy::policies::{self, Proposal};
use crate::server::proxy::staples::StapleCheck;
use crate::server::store::{Batch, Needs, Store};

const ATTEMPTS: usize = 10;

pub enum Wish {
    /// `unaddressed` is who serves a location that has no address.
    Put {
        tags: Tags,
        content: Box<Content>,
        unaddressed: ServedBy,
    },
    Patch {
        tags: Option<Tags>,
    },
    Delete,
}

pub struct Change {
    pub call: Call,
    pub kind: Kind,
    pub id: ResourceId,
    pub wish: Wish,
}

pub struct Changed {
    pub existed: bool,
    /// Nothing after a deletion.
    pub record: Option<Record>,
}

struct Plan {
    old: Option<Arc<Record>>,
    new: Option<(Tags, Content)>,
    basis: Basis,
}

/// What has to be looked into before the commit.
#[derive(Clone, PartialEq)]
struct Basis {
    stranded: Stranded,
    schemas: SchemaChecks,
    secrecy: Secrecy,
    deliveries: Vec<String>,
    /// Those that judge a group.
    policies: Option<Policies>,
}

/// Checks what every change of a record must pass, given the record as it is.
pub fn admit(
    call: &Call,
    catalog: &Catalog,
    id: &ResourceId,
    old: Option<&Record>,
    verb: Verb,
) -> Result<(), ApiError> {
    call.caller.require(catalog, id, if verb == Verb::Delete { "delete" } else { "write" })?;
    if old.is_none() && verb != Verb::Put {
        return Ok(());
    }
    precondition::check(&call.headers, old.map(Record::etag).as_deref())
}

impl Wish {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Put { .. } => Verb::Put,
            Self::Patch { .. } => Verb::Patch,
            Self::Delete => Verb::Delete,
        }
    }
}

impl Change {
    /// The tags and content that the wish leaves, once the checks across records have passed.
    pub fn outcome(&self, catalog: &Catalog, old: Option<&Record>) -> Result<Option<(Tags, Content)>, ApiError> {
        let Self { call, id, wish, .. } = self;
        admit(call, catalog, id, old, wish.verb())?;
        // A lock must not stand in the way of lifting a lock, or of taking someone's access away.
        let is_access = matches!(self.kind, Kind::Lock | Kind::Role | Kind::Assignment | Kind::Token);
        let is_nothing_to_change = old.is_none() && wish.verb() != Verb::Put;
        // Those that a stack itself holds do not bind it, so it has a check of its own.
        let is_stack = self.kind == Kind::Stack;
        if !is_access && !is_stack && !is_nothing_to_change {
            catalog.check_locks(id, wish.verb())?;
        }
        if let Some(old) = old {
            validation::refuse_if_being_deleted(old)?;
        }
        match (wish, old) {
            (Wish::Put { tags, content, unaddressed }, _) => {
                let old = old.map(|old| &old.content);
                let content = validation::complete(call, catalog, id, old, (**content).clone(), *unaddressed)?;
                Ok(Some((tags.clone(), content)))
            }
            (Wish::Patch { tags }, Some(old)) => {
                Ok(Some((tags.as_ref().unwrap_or(&old.tags).clone(), old.content.clone())))
            }
            (Wish::Patch { .. }, None) => Err(ApiError::not_found(id).about(id)),
            (Wish::Delete, Some(old)) => validation::check_removal(call, catalog, old).map(|()| None),
            (Wish::Delete, None) => Ok(None),
        }
    }

    fn plan(&self, catalog: &Catalog) -> Result<Plan, ApiError> {
        let old = catalog.record(self.kind, self.id.key()).cloned();
        let new = self.outcome(catalog, old.as_deref())?;
        if new.is_some() {
            catalog.require_room(&self.id, old.as_deref(), self.call.body.len())?;
        }
        let old_content = old.as_ref().map(|old| &old.content);
        let new_content = new.as_ref().map(|(_, content)| content);
        let schemas = match (&self.wish, new_content) {
            (Wish::Put { unaddressed, .. }, Some(new)) => {
                SchemaChecks::of(catalog, &self.id, old_content, new, *unaddressed)
            }
            _ => SchemaChecks::default(),
        };
        let touches_deliveries = new.is_none() || self.kind == Kind::Webhook;
        let is_judged = self.kind == Kind::Group && new.is_some();
        let basis = Basis {
            policies: if is_judged { catalog.policies_over(&self.id) } else { None },
            stranded: stranded_by(catalog, &self.id, old_content, new_content),
            schemas,
            secrecy: Secrecy::of(catalog, &self.id),
            deliveries: if touches_deliveries { Delivery::names_at(catalog, &self.id) } else { Vec::new() },
        };
        Ok(Plan { old, new, basis })
    }

    fn needs(&self, basis: &Basis) -> Needs {
        let mut needs = Needs::records(&self.id).on_behalf_of(self.call.caller.identity());
        for name in &basis.deliveries {
            needs = needs.job::<Delivery>(name);
        }
        match (&self.wish, self.kind) {
            // A resource's other staple, or a staple in a plane that is to go, may lie in any plane.
            (Wish::Put { .. }, Kind::Staple) | (Wish::Delete, Kind::Plane) => needs.and_all_records().fresh(),
            // What keeps these from going may lie in any group.
            (Wish::Delete, Kind::Subscription | Kind::Role) => needs.and_all_below().fresh(),
            (Wish::Delete, _) | (_, Kind::Webhook) => needs.fresh(),
            _ => needs,
        }
    }

    fn apply(&self, plan: Plan, batch: &mut Batch, catalog: &Catalog) -> Changed {
        let existed = plan.old.is_some();
        let Some((tags, content)) = plan.new else {
            if existed {
                removal::remove(batch, catalog, &self.call.origin, self.kind, &self.id);
            }
            return Changed { existed, record: None };
        };
        Changed { existed, record: Some(save(batch, catalog, &self.call.origin, &self.id, tags, content)) }
    }

    pub async fn make(self, store: &Store) -> Result<Changed, ApiError> {
        let is_dry_run = self.call.query().is_dry_run()?;
        let change = Arc::new(self);
        for attempt in 0..ATTEMPTS {
            // Only a refusal or a commit checks the catalog against the database by itself.
            if attempt > 0 || is_dry_run || matches!(change.wish, Wish::Delete) {
                store.refresh().await?;
            }
            let Plan { old, new, basis } = store.look_up(|catalog| change.plan(catalog)).await?;
            let record = new.map(|(tags, content)| change.preview(old.as_deref(), tags, content));
            if let Some(record) = &record {
                basis.schemas.run(change.call.caller.identity(), record).await?;
            }
            if let Some((policies, record)) = basis.policies.as_ref().zip(record.as_ref()) {
                let proposal = Proposal::Decided(record.view().to_string().into());
                match policies::enforce(&change.call, policies, &proposal).await {
                    // Another replica may just have lifted the policy.
                    Err(_) if attempt == 0 => continue,
                    verdict => verdict?,
                }
                policies::audit(&change.call, &change.id, policies, &proposal).await;
            }
            let exposed = basis.secrecy.exposed_by(change.call.caller.identity(), record.as_ref()).await?;
            let stranded = exposed.map_or_else(|| basis.stranded.clone(), Stranded::Secrets);
            let vacancy = occupants::require_vacancy(store, &change.call, &change.id, &stranded).await?;
            if is_dry_run {
                return Ok(Changed { existed: old.is_some(), record });
            }
            let needs = change.needs(&basis).while_vacant(vacancy);
            let own = change.clone();
            let commit = move |batch: &mut Batch, catalog: &Catalog| {
                let plan = own.plan(catalog)?;
                Ok::<_, ApiError>(if plan.basis == basis { Some(own.apply(plan, batch, catalog)) } else { None })
            };
            match store.change(needs, commit).await {
                Ok(Ok(Some(changed))) => return Ok(changed),
                Ok(Ok(None)) => {}
                Ok(Err(refusal)) => return Err(refusal),
                Err(error) if error.is_occupied() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(ApiError::conflict("Conflict", format!("What {} depends on keeps changing. Try again.", change.id)))
    }

    /// The record as it would be, but for its numbers.
    pub fn preview(&self, old: Option<&Record>, tags: Tags, content: Content) -> Record {
        Record::after(old, &self.call.caller.name, &self.id, tags, content, jiff::Timestamp::now(), 0)
    }
}

/// Stores a record that has been checked, and starts the job that goes with it.
pub fn save(
    batch: &mut Batch,
    catalog: &Catalog,
    origin: &Arc<Origin>,
    id: &ResourceId,
    tags: Tags,
    content: Content,
) -> Record {
    let old = catalog.record(content.kind(), id.key());
    let record =
        Record::after(old.map(|old| &**old), &origin.principal, id, tags, content, batch.at.time(), batch.committed);
    let record = batch.put_record(catalog, origin, record);
    match (&record.content, old.map(|old| &old.content)) {
        (Content::Staple(_), _) => StapleCheck::schedule(id, batch),
        (Content::Provider(_), None) => Sweep::schedule(id, batch),
        (Content::Webhook(_), _) => Delivery::start(&record, batch),
        (Content::ResourceType(new), Some(Content::ResourceType(old))) if new.is_tracked() != old.is_tracked() => {
            if let Ok(start) = id.plane().resource(Kind::FeedStart.resource_type(), "default") {
                save(batch, catalog, origin, &start, Tags::new(), Content::FeedStart(FeedStart {}));
            }
        }
        _ => {}
    }
    record
}
