use proptest::prelude::*;

use super::*;

fn print(filter: &Filter) -> String {
    let join = |parts: &[Filter], word| parts.iter().map(|f| format!("({})", print(f))).collect::<Vec<_>>().join(word);
    match filter {
        Filter::Equals(_, value) => format!("Name EQ {}", quote(value)),
        Filter::NameContains(part) => format!("substringof({}, name)", quote(part)),
        Filter::TagStartsWith(start) => format!("startswith(tagName, {})", quote(start)),
        Filter::NameStartsWith(start) => format!("startswith(name, {})", quote(start)),
        Filter::Time(_, _, time) => format!("changedTime gt {time}"),
        Filter::Tag { name, value: None } => format!("tagName eq {}", quote(name)),
        Filter::Tag { name, value: Some(value) } => {
            format!("tagName eq {} and tagValue eq {}", quote(name), quote(value))
        }
        Filter::Not(inner) => format!("not ({})", print(inner)),
        Filter::All(parts) => join(parts, " and "),
        Filter::Any(parts) => join(parts, " or "),
    }
}

fn filters() -> impl Strategy<Value = Filter> {
    const LOWER: &str = "[a-zé' ()]{0,6}";
    let leaf = prop_oneof![
        LOWER.prop_map(|value| Filter::Equals(Field::Name, value)),
        LOWER.prop_map(Filter::NameContains),
        LOWER.prop_map(Filter::TagStartsWith),
        LOWER.prop_map(Filter::NameStartsWith),
        (0..1_i64 << 42).prop_map(|time| Filter::Time(
            TimeField::Changed,
            Ordering::Greater,
            crate::arm::time::timestamp(time)
        )),
        (LOWER, prop::option::of(".{0,6}")).prop_map(|(name, value)| Filter::Tag { name, value }),
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        let several = prop::collection::vec(inner.clone(), 2..4);
        prop_oneof![
            several.clone().prop_map(Filter::All),
            several.prop_map(Filter::Any),
            inner.prop_map(|f| Filter::Not(f.into()))
        ]
    })
}

proptest! {
    #![proptest_config(crate::arm::seeded())]

    #[test]
    fn a_printed_filter_parses_to_itself(filter in filters()) {
        prop_assert_eq!(Filter::parse(&print(&filter)), Ok(filter));
    }
}

#[test]
fn and_binds_tighter_than_or() {
    let parse = |text| Filter::parse(text).unwrap();
    assert_eq!(
        parse("name eq 'a' or name eq 'b' and location ne 'c'"),
        parse("name eq 'a' or (name eq 'b' and location ne 'c')")
    );
}

#[test]
fn an_error_names_the_cause() {
    for (text, cause) in [
        ("name eq", "single quotes"),
        ("name eq 'a", "not closed"),
        ("size eq 'a'", "found 'size'"),
        ("name gt 'a'", "'eq' or 'ne'"),
        ("tagValue eq 'a'", "must follow"),
        ("name eq 'a')", "found ')'"),
        (&"(".repeat(99), "nests"),
    ] {
        let message = Filter::parse(text).unwrap_err().detail.message;
        assert!(message.contains(cause), "{text}: {message}");
    }
}
