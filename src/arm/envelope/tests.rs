use proptest::prelude::*;

use super::*;
use crate::sdk::stateful::is_retained_by;

fn fit<'a>(tags: impl Iterator<Item = (&'a String, &'a String)>) -> Envelope {
    let mut list = Shortlist::default();
    for (name, value) in tags {
        list.offer(name, value);
    }
    Envelope::fit(None, list, None, None)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::arm::seeded() })]

    #[test]
    fn what_fits_is_bounded_keeps_its_protection_and_ignores_order(
        sizes in prop::collection::btree_map("[a-z]{1,3}", prop_oneof![30 => 0..9usize, 1 => 4000..4200usize], 0..600),
        policies in prop::collection::btree_map("[rR]emoval[pP]ol[iı]cy", "destroy|retain|x{5000}", 0..3),
    ) {
        let mut tags: Tags = sizes.into_iter().map(|(name, size)| (name, "v".repeat(size))).collect();
        tags.extend(policies);
        let kept = fit(tags.iter());
        prop_assert_eq!(&kept, &fit(tags.iter().rev()));
        prop_assert_eq!(kept.truncated, kept.tags != tags);
        prop_assert_eq!(is_retained_by(&kept.tags), is_retained_by(&tags));
        prop_assert!(kept.tags.len() <= MAX_TAGS);
        prop_assert!(kept.tags.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() <= MAX_BYTES);
    }
}
