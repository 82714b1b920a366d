//! Whatever parses as an ID keeps its key through a URL, and lies within each of its ancestors.

use crate::arm::{Path, ResourceId, is_within, split_at_id};

const STARTS: [&str; 6] = [
    "",
    "/planes/radius/local/",
    "/planes/radius/p/resourceGroups/g/providers/A.B/",
    "/subscriptions/",
    "/subscriptions/s/",
    "/subscriptions/s/resourceGroups/g/providers/A.B/",
];

pub fn check(text: &str) {
    assert!(split_at_id(text).is_none_or(|(_, path)| path.starts_with('/')));
    for start in STARTS {
        let Ok(path) = Path::decode(&format!("{start}{text}")) else { continue };
        assert!(path.after_providers().is_none_or(|rest| path.key().ends_with(rest)));
        let Ok(id) = ResourceId::try_from(path) else { continue };
        assert_eq!(Path::decode(&id.url_path()).and_then(ResourceId::try_from).unwrap().as_str(), id.as_str());
        assert_eq!(id.key().parse::<ResourceId>().unwrap(), id);
        assert!(id.resource_type().contains('/'));
        assert!(id.split_action().is_none_or(|(resource, _)| resource.route_key() == id.route_key()));
        let mut ancestors = std::iter::successors(id.parent(), ResourceId::parent);
        assert!(ancestors.all(|above| id.lineage().any(|key| key == above.key())));
        assert!(id.lineage().all(|key| is_within(id.key(), key)));
        let mut scopes =
            [Some(id.plane()), id.subscription(), id.group(), Some(id.nearest_scope())].into_iter().flatten();
        assert!(scopes.all(|scope| is_within(id.key(), scope.key())));
        assert_eq!(id.subscription_name().is_some(), id.subscription().is_some());
        assert_eq!(id.group_name().is_some(), id.group().is_some());
    }
}
