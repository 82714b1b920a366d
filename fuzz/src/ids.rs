//! Whatever parses as an ID keeps its key through a URL, and lies within each of its ancestors.
#![no_main]

#[path = "../../src"]
#[allow(unused)]
mod library {
    pub mod arm;
}

use library::arm::{Path, ResourceId, is_within};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for start in ["", "/planes/radius/p/", "/planes/radius/p/resourceGroups/g/providers/A.B/"] {
        let Ok(id) = Path::decode(&format!("{start}{text}")).and_then(ResourceId::try_from) else { continue };
        assert_eq!(Path::decode(&id.url_path()).and_then(ResourceId::try_from).unwrap().as_str(), id.as_str());
        assert_eq!(id.key().parse::<ResourceId>().unwrap(), id);
        assert!(id.resource_type().contains('/'));
        assert!(id.split_action().is_none_or(|(resource, _)| resource.route_key() == id.route_key()));
        assert!(
            std::iter::successors(id.parent(), ResourceId::parent)
                .all(|above| id.lineage().any(|key| key == above.key()))
        );
        assert!(id.lineage().all(|key| is_within(id.key(), key)));
    }
});
