use proptest::prelude::*;

use super::*;
use crate::arm::seeded;

const G: &str = "/planes/radius/local/resourcegroups/g";

fn id(rest: &str) -> ResourceId {
    format!("{G}{rest}").parse().unwrap()
}

#[test]
fn each_form_has_its_type_and_parent() {
    for (rest, resource_type, parent) in [
        ("/providers/A.B/carts", "A.B/carts", ""),
        ("/providers/A.B/carts/c", "A.B/carts", ""),
        ("/providers/A.B/carts/c/items", "A.B/carts/items", "/providers/A.B/carts/c"),
        ("/providers/A.B/carts/c/items/i/", "A.B/carts/items", "/providers/A.B/carts/c"),
        ("/providers/A.B/carts/c/providers/C.D/locks/l", "C.D/locks", "/providers/A.B/carts/c"),
    ] {
        assert_eq!((id(rest).resource_type().as_str(), id(rest).parent()), (resource_type, Some(id(parent))), "{rest}");
    }
    assert_eq!(id("").parent(), Some(id("").plane()));
    assert_eq!(id("").plane().parent(), None);
}

#[test]
fn keywords_are_folded_and_names_are_kept() {
    let id: ResourceId = "/Planes/Radius/Local/resourceGroups/Dev/PROVIDERS/A.B/Carts/Ünï".parse().unwrap();
    assert_eq!(id.as_str(), "/planes/radius/Local/resourcegroups/Dev/providers/A.B/Carts/Ünï");
    assert_eq!(id.route_key(), ("a.b", "carts"));
}

#[test]
fn what_is_no_id_is_refused() {
    for rest in ["/x", "/providers", "/providers/A.B", "/x/y/providers/A.B/c/d", "/providers/A.B/c/providers"] {
        assert!(format!("{G}{rest}").parse::<ResourceId>().is_err(), "{rest}");
    }
}

#[test]
fn paths_that_parsers_read_differently_are_refused() {
    for raw in
        ["/a//b", "/a/./b", "/a/%2E%2e", "/a%2fb", "/a%5Cb", "/a\\b", "/a%00", "/a%ff", "/a%252F", "/a;b", "/a//"]
    {
        assert!(Path::decode(raw).is_err(), "{raw}");
    }
    assert_eq!(Path::decode("/100%25/a%3Bb").unwrap().as_str(), "/100%/a;b");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_id_survives_its_url(names in prop::collection::vec("[a-zA-ZÀ-ÿİΣ <>&?#+;'\"]{1,8}", 1..4)) {
        let rest: String = names.iter().map(|name| format!("/kind/{name}")).collect();
        let original = id(&format!("/providers/A.B{rest}"));
        let again = ResourceId::try_from(Path::decode(&original.url_path()).unwrap()).unwrap();
        prop_assert_eq!(again.as_str(), original.as_str());
        prop_assert_eq!(&original.key().parse::<ResourceId>().unwrap(), &original);
        let parent = original.parent().unwrap();
        prop_assert!(original.lineage().any(|key| key == parent.key()));
    }

    #[test]
    fn whatever_parses_lies_within_its_ancestors(rest in "(/(providers|resourceGroups|a|İ|%41|\\.\\.|)){0,9}") {
        if let Ok(id) = Path::decode(&format!("/planes/radius/p{rest}")).and_then(ResourceId::try_from) {
            for ancestor in std::iter::successors(id.parent(), ResourceId::parent) {
                prop_assert!(is_within(id.key(), ancestor.key()) && !ancestor.is_collection());
            }
        }
    }
}
