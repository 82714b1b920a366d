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
        ("/providers/A.B/providers/p", "A.B/providers", ""),
        ("/providers/A.B/providers/p/providers/C.D/locks/l", "C.D/locks", "/providers/A.B/providers/p"),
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
fn a_subscription_lies_between_the_local_plane_and_its_groups() {
    let path = Path::decode("//Subscriptions/Pay/resourcegroups/Dev/providers/A.B//carts/c").unwrap();
    let id = ResourceId::try_from(path).unwrap();
    assert_eq!(id.as_str(), "/subscriptions/Pay/resourceGroups/Dev/providers/A.B/carts/c");
    assert_eq!((id.subscription_name(), id.group_name(), id.namespace()), (Some("Pay"), Some("Dev"), "A.B"));
    assert_eq!((id.route_key(), id.resource_type().as_str()), (("a.b", "carts"), "A.B/carts"));
    let ancestors: Vec<_> = std::iter::successors(id.parent(), ResourceId::parent).collect();
    assert_eq!(ancestors, [id.group().unwrap(), id.subscription().unwrap(), id.plane()]);
    let spelled: Vec<_> = ancestors.iter().map(ResourceId::as_str).collect();
    assert_eq!(spelled, ["/subscriptions/Pay/resourceGroups/Dev", "/subscriptions/Pay", LOCAL_PLANE]);
    assert!(id.scope_keys().eq(ancestors.iter().rev().map(ResourceId::key)));
    assert_eq!(
        id.key().parse::<ResourceId>().unwrap().as_str(),
        "/subscriptions/pay/resourceGroups/dev/providers/a.b/carts/c"
    );

    for text in ["/subscriptions", "/subscriptions/a/b", "/subscriptions//a", "/planes/radius/other/subscriptions/a"] {
        assert!(text.parse::<ResourceId>().is_err(), "{text}");
    }
    assert!(Path::decode("/planes/radius/local/subscriptions/a").is_err());
}

#[test]
fn a_url_splits_where_its_id_begins() {
    assert_eq!(split_at_id("https://planes/base/planes?a=1"), Some(("https://planes/base", "/planes?a=1")));
    assert_eq!(split_at_id("http://h/subscriptions/planes/x"), Some(("http://h", "/subscriptions/planes/x")));
    assert_eq!(split_at_id("http://subscriptions/other"), None);
}

#[test]
fn another_type_of_plane_has_scopes_of_its_own() {
    let region = "/planes/aws/aws/accounts/1/regions/providers";
    let bucket: ResourceId = format!("{region}/providers/AWS.S3/Bucket/Logs").parse().unwrap();
    assert_eq!((bucket.resource_type().as_str(), bucket.name(), bucket.group_name()), ("AWS.S3/Bucket", "Logs", None));
    assert_eq!(bucket.parent().unwrap().as_str(), region);
    assert_eq!(bucket.parent().unwrap().resource_type(), "System.Resources/scopes");
    assert!("/planes/aws/aws/accounts".parse::<ResourceId>().is_err());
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
    fn parts_keep_their_spelling_where_the_key_has_another_length(
        [group, namespace, kind] in prop::array::uniform3("[aBİ\u{212a}]{1,3}"),
    ) {
        let id: ResourceId = format!("{LOCAL_PLANE}/resourcegroups/{group}/providers/{namespace}/{kind}/n").parse().unwrap();
        prop_assert_eq!((id.group_name(), id.namespace()), (Some(&*group), &*namespace));
        prop_assert_eq!(id.resource_type(), format!("{namespace}/{kind}"));
        prop_assert_eq!(id.route_key(), (&*namespace.to_lowercase(), &*kind.to_lowercase()));
    }

    #[test]
    fn whatever_parses_lies_within_its_ancestors(
        root in "/planes/radius/(p|local)|/subscriptions/İ",
        rest in "(/(providers|resourceGroups|subscriptions|a|İ|%41|\\.\\.|)){0,9}",
    ) {
        if let Ok(id) = Path::decode(&(root + &rest)).and_then(ResourceId::try_from) {
            prop_assert_eq!(&id.as_str().parse::<ResourceId>().unwrap(), &id);
            for ancestor in std::iter::successors(id.parent(), ResourceId::parent) {
                prop_assert!(is_within(id.key(), ancestor.key()) && !ancestor.is_collection());
            }
        }
    }
}
