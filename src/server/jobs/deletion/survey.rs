//! What a group still holds, and what can be deleted next.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};

use futures_util::TryStreamExt;

use crate::arm::time::{MINUTE, Millis};
use crate::arm::{ErrorDetail, ResourceId, Verb, is_within};
use crate::server::model::keys::provider_key;
use crate::server::model::tracking::{Pending, Phase, Row};
use crate::server::store::{self, KeyRange, Store};

/// How long a state such as `Creating` keeps the passes going, with no URL to poll.
const TRANSITION: Millis = 30 * MINUTE;

/// Stands for a key, since all references of a group are in memory at once. A collision could only upset the order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(key.as_bytes());
        Self(hasher.finish())
    }
}

/// By key.
pub type Occupants = BTreeMap<String, Occupant>;

/// A resource that is listed, or that a write may yet create.
pub struct Occupant {
    pub id: ResourceId,
    pub is_listed: bool,
    /// A write is in flight, or a DELETE is running: nothing more to send for now.
    pub is_busy: bool,
    /// A DELETE may have reached the provider, so a 404 is no surprise.
    pub may_be_deleted: bool,
    /// Some operation on it is going somewhere.
    pub is_progressing: bool,
    /// Its state says that the provider is at work, and nothing else will tell when that ends.
    pub is_in_transition: bool,
    pub error: Option<ErrorDetail>,
    /// What it uses in the group.
    pub uses: Vec<KeyHash>,
}

impl Occupant {
    fn at_rest(id: ResourceId) -> Self {
        Self {
            id,
            is_listed: false,
            is_busy: false,
            may_be_deleted: false,
            is_progressing: false,
            is_in_transition: false,
            error: None,
            uses: Vec::new(),
        }
    }

    fn with_operations(pending: &Pending, now: Millis) -> Self {
        let mut occupant = Self::at_rest(pending.id.clone());
        occupant.error = pending.last_error().cloned();
        let has_failure = pending.operations.iter().any(|operation| operation.phase == Phase::Failed);
        for operation in &pending.operations {
            let is_delete = operation.intent.verb == Verb::Delete;
            // A DELETE of ours with an unknown outcome is simply sent again.
            let is_sent_again = is_delete && matches!(operation.phase, Phase::Unknown { .. });
            if operation.is_progressing(now) && !is_sent_again {
                occupant.is_progressing = true;
                occupant.is_busy |= is_delete || operation.phase == Phase::Forwarding;
            }
            let is_newly_watched = operation.phase == Phase::Watching && now - operation.started < TRANSITION;
            occupant.is_in_transition |= is_newly_watched && !has_failure;
            occupant.may_be_deleted |= is_delete && operation.phase != Phase::Failed;
        }
        occupant
    }

    pub fn should_exist(&self) -> bool {
        self.is_listed && !self.may_be_deleted && !self.is_progressing
    }
}

pub async fn survey(store: &Store, group: &ResourceId) -> Result<Occupants, store::Error> {
    let now = store.clock.now();
    let mut occupants = Occupants::new();
    // Those that a write may yet create, with whether any of their operations is going somewhere.
    let mut expected = HashMap::new();

    // Operations first: one that closes between the two reads has left a row.
    let mut resources = store.pending(KeyRange::below(group.key()));
    while let Some(pending) = resources.try_next().await? {
        let key = pending.id.key();
        occupants.insert(key.to_owned(), Occupant::with_operations(&pending, now));
        if pending.holds() {
            let is_progressing = pending.operations.iter().any(|operation| operation.is_progressing(now));
            expected.insert(key.to_owned(), is_progressing);
        }
    }

    let mut rows = store.rows(KeyRange::below(group.key()));
    while let Some(Row { item, references, .. }) = rows.try_next().await? {
        // Some providers rest in a state of their own, such as `Ready`.
        let is_at_work = item.provisioning_state.ends_with("ing") || item.provisioning_state == "Accepted";
        let id = item.home();
        let occupant = occupants.entry(id.key().to_owned()).or_insert_with(|| Occupant::at_rest(id.clone()));
        occupant.is_listed = true;
        let catalog = store.catalog();
        // A child may have no row of its own, and then goes with its parent.
        let used = references.ids.iter().flat_map(|used| {
            let staples = catalog.stapled.at_or_above(used).map(|staple| staple.id.key());
            staples.chain([used.key()]).chain(used.is_child().then(|| used.top_level_key()))
        });
        occupant.uses = used.filter(|key| is_within(key, group.key())).map(KeyHash::of).collect();
        occupant.is_in_transition &= is_at_work;
    }

    occupants.retain(|key, occupant| occupant.is_listed || expected.contains_key(key));
    for (key, is_progressing) in expected {
        if let Some(occupant) = occupants.get_mut(&key)
            && !occupant.is_listed
        {
            occupant.is_progressing = is_progressing;
        }
    }
    Ok(occupants)
}

/// Whether a resource that nothing uses is sure to be ready, without a look at all the others.
pub fn is_plainly_ready(occupants: &Occupants, key: &str) -> bool {
    let KeyRange { from, before } = KeyRange::below(key);
    let has_children = occupants.range(from..before).next().is_some();
    !has_children && occupants.get(key).is_some_and(|occupant| occupant.is_listed && !occupant.is_busy)
}

/// Groups them by their provider's key.
pub fn by_provider<'a>(occupants: impl Iterator<Item = &'a Occupant>) -> HashMap<String, Vec<&'a Occupant>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for occupant in occupants {
        groups.entry(provider_key(&occupant.id)).or_default().push(occupant);
    }
    groups
}
