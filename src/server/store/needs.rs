//! What a change is decided by: the rows that it needs loaded, and the records that it depends on.

use super::values::{Expiring, JobState};
use crate::arm::ResourceId;
use crate::sdk::crypto::fingerprint;
use crate::server::model::topics::{self, TopicRange};

/// The tables that hold a text by key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Shelf {
    Work,
    Expiring,
    Objects,
}

impl Shelf {
    pub const ALL: [Self; 3] = [Self::Work, Self::Expiring, Self::Objects];

    pub fn table(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Expiring => "expiring",
            Self::Objects => "objects",
        }
    }
}

pub(super) type ValueKey = (Shelf, String);

/// That a scope, or some types in it, were found to have no resource and no write in flight.
#[derive(Clone)]
pub struct Vacancy {
    /// The last number that was committed before the search began.
    pub(super) since: i64,
    pub(super) scope: String,
    /// The provider's key, and what the keys of the resources in question contain. Nothing for the whole scope.
    pub(super) of_provider: Option<(String, Vec<String>)>,
}

impl Vacancy {
    pub(super) fn covers(&self, key: &str) -> bool {
        let is_of_type = |(_, parts): &(String, Vec<String>)| parts.iter().any(|part| key.contains(part));
        crate::arm::is_within(key, &self.scope) && self.of_provider.as_ref().is_none_or(is_of_type)
    }
}

#[derive(Clone, Default)]
pub struct Needs {
    pub(super) entry: Option<ResourceId>,
    /// The entry may have to find a place in its quotas.
    pub(super) may_create: bool,
    pub(super) values: Vec<ValueKey>,
    /// The change is decided by the records that bear on this.
    pub(super) subject: Option<ResourceId>,
    pub(super) depends_on_all_below: bool,
    pub(super) depends_on_all_records: bool,
    pub(super) changes_records: bool,
    pub(super) vacancy: Option<Vacancy>,
    /// Nothing that is remembered from an earlier turn will do.
    pub(super) is_fresh: bool,
    /// Changes with the same share wait for each other, and take turns with the rest.
    pub(super) share: i64,
}

impl Needs {
    /// A resource's entry, and the records that bear on it. Its provider's share, unless another is named.
    pub fn entry(id: &ResourceId) -> Self {
        Self { entry: Some(id.clone()), share: fingerprint(&[id.route_key().0]), ..Self::around(id) }
    }

    /// The same, with the use of its quotas.
    pub fn new_entry(id: &ResourceId) -> Self {
        Self { may_create: true, ..Self::entry(id) }
    }

    /// The records that bear on `id`, which stay as they are until the commit.
    pub fn around(id: &ResourceId) -> Self {
        Self { subject: Some(id.clone()), ..Self::default() }
    }

    /// The same, for a change of such records.
    pub fn records(id: &ResourceId) -> Self {
        Self { changes_records: true, ..Self::around(id) }
    }

    /// Also every record in the scope of the subject.
    pub fn and_all_below(self) -> Self {
        Self { depends_on_all_below: true, ..self }
    }

    /// Also every record of every plane.
    pub fn and_all_records(self) -> Self {
        Self { depends_on_all_records: true, ..self }
    }

    /// The catalog as it is now, rather than as it was a moment ago.
    pub fn fresh(self) -> Self {
        Self { is_fresh: true, ..self }
    }

    pub fn job<T: JobState>(self, name: &str) -> Self {
        self.with(Shelf::Work, T::key(name))
    }

    pub fn value<T: Expiring>(self, name: &str) -> Self {
        self.with(Shelf::Expiring, T::key(name))
    }

    pub fn object(self, key: &str) -> Self {
        self.with(Shelf::Objects, key.to_owned())
    }

    /// Unless this still holds at the commit, the change fails with an error that [is occupied](super::Error::is_occupied).
    pub fn while_vacant(self, vacancy: Option<Vacancy>) -> Self {
        Self { is_fresh: self.is_fresh || vacancy.is_some(), vacancy, ..self }
    }

    pub fn on_behalf_of(self, principal: &str) -> Self {
        Self { share: fingerprint(&["principal", principal]), ..self }
    }

    fn with(mut self, shelf: Shelf, key: String) -> Self {
        self.values.push((shelf, key));
        self
    }

    pub(super) fn topics(&self) -> Vec<TopicRange> {
        if self.depends_on_all_records {
            return vec![topics::all()];
        }
        self.subject.as_ref().map(|subject| topics::around(subject, self.depends_on_all_below)).unwrap_or_default()
    }
}
