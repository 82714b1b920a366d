//! Tempting simplifications, applied around the machine, each of which the simulation must catch.

use super::world::Scene;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortcut {
    RecordAfterForwarding,
    OneMarkerPerResource,
    KeepEtagOfSameValue,
    NoEtagWhenAbsent,
    StoreWithoutComparing,
    /// `open` draws no ETag for an entry that was at rest.
    OpenWithoutNewEtag,
    /// `open` notes the ETag in the ticket before it has drawn the new one.
    TicketFromBeforeOpening,
    CommitWithoutVersions,
    /// A replica does not move its numbers past those that others drew for the entry.
    IgnoreOthersNumbers,
    DropChildrenUnchecked,
    CheckOnlyListedChildren,
    VacancyIgnoresOpenWrites,
    VacancyUncheckedAtCommit,
    CommitWithoutCheckingGroup,
    ObjectInItsOwnCommit,
    QuotaCountsOnlyRows,
    QuotaUncheckedAtCommit,
}

impl Shortcut {
    pub const ALL: [Self; 17] = [
        Self::RecordAfterForwarding,
        Self::OneMarkerPerResource,
        Self::KeepEtagOfSameValue,
        Self::NoEtagWhenAbsent,
        Self::StoreWithoutComparing,
        Self::OpenWithoutNewEtag,
        Self::TicketFromBeforeOpening,
        Self::CommitWithoutVersions,
        Self::IgnoreOthersNumbers,
        Self::DropChildrenUnchecked,
        Self::CheckOnlyListedChildren,
        Self::VacancyIgnoresOpenWrites,
        Self::VacancyUncheckedAtCommit,
        Self::CommitWithoutCheckingGroup,
        Self::ObjectInItsOwnCommit,
        Self::QuotaCountsOnlyRows,
        Self::QuotaUncheckedAtCommit,
    ];

    /// Where it can do harm.
    pub fn scene(self) -> Scene {
        match self {
            Self::DropChildrenUnchecked | Self::CheckOnlyListedChildren => Scene::Family,
            Self::VacancyIgnoresOpenWrites | Self::VacancyUncheckedAtCommit | Self::CommitWithoutCheckingGroup => {
                Scene::Group
            }
            Self::ObjectInItsOwnCommit => Scene::BuiltIn,
            Self::QuotaCountsOnlyRows | Self::QuotaUncheckedAtCommit => Scene::Quota,
            _ => Scene::Single,
        }
    }

    /// Whether a fault is the harm that it is known for.
    pub fn explains(self, fault: &str) -> bool {
        match self {
            Self::TicketFromBeforeOpening => fault.starts_with("a reply lost"),
            _ if self.scene() == Scene::Quota => fault.starts_with("the quota"),
            _ => fault.starts_with("at rest") || fault.starts_with("the row"),
        }
    }
}
