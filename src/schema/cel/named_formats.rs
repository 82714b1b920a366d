//! Kubernetes's named formats, as in `format.dns1123Label().validate(self)`.

use cel::common::types::{CelList, CelOptional, CelString, DYN_TYPE, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::calling::{Arguments, Outcome, opaque};
use crate::schema::formats::{Check, is_base64, is_date_time, is_request_uri};

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;
const NAMED: [(&str, Check); 13] = [
    ("dns1123Label", is_label),
    ("dns1123Subdomain", is_subdomain),
    ("dns1035Label", is_lettered_label),
    ("dns1123LabelPrefix", |text| is_label(&completed(text))),
    ("dns1123SubdomainPrefix", |text| is_subdomain(&completed(text))),
    ("dns1035LabelPrefix", |text| is_lettered_label(&completed(text))),
    ("qualifiedName", is_qualified_name),
    ("labelValue", |text| text.is_empty() || is_name(text)),
    ("uri", is_request_uri),
    ("uuid", |text| text.parse::<uuid::Uuid>().is_ok()),
    ("byte", is_base64),
    ("date", |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok()),
    ("datetime", is_date_time),
];

/// An index into [`NAMED`].
#[derive(Clone, Debug, PartialEq)]
struct Format(usize);

opaque!(Format, "kubernetes.NamedFormat");

/// Whether `text` begins and ends with a character that `is_plain`, and has only those and `inner` ones.
fn is_word(text: &str, is_plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || inner.contains(c))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_lower_word(text)
}

fn is_lettered_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_lower_word)
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').map_or(is_name(text), |(prefix, name)| is_subdomain(prefix) && is_name(name))
}

/// A prefix may end with a hyphen, since something will follow it.
fn completed(prefix: &str) -> String {
    prefix.strip_suffix('-').map_or(prefix.to_owned(), |start| format!("{start}a"))
}

fn text<'a>(argument: &'a CowVal) -> &'a str {
    argument.downcast_ref::<CelString>().map_or("", CelString::inner)
}

fn optional<'b, 'v>(value: Option<Box<dyn Val + 'v>>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(CelOptional::from(value)))
}

fn nth<'b, 'v, const INDEX: usize>(_: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    Ok(CowVal::owned(Format(INDEX)))
}

fn named<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let index = NAMED.iter().position(|(name, _)| *name == text(&arguments[0]));
    optional(index.map(|index| Box::new(Format(index)) as _))
}

/// Gives nothing for a text of the format, and else a list of what is wrong.
fn validate<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let format = arguments[0].downcast_ref::<Format>();
    let Format(index) = format.ok_or_else(|| ExecutionError::function_error("validate", "it is no format"))?;
    let (name, holds) = NAMED[*index];
    if holds(text(&arguments[1])) {
        return optional(None);
    }
    let reasons: Vec<Box<dyn Val + 'v>> = vec![Box::new(CelString::from(format!("must have the format {name}")))];
    optional(Some(Box::new(CelList::from(reasons))))
}

pub fn declare(library: &mut Env) -> Result<(), DeclarationError> {
    // An overload cannot be a closure, so each format needs a function of its own.
    macro_rules! declare_each {
        ($($index:literal)*) => {$(
            let name = format!("format.{}", NAMED[$index].0);
            library.add_overload(&name, &name, vec![], nth::<$index>)?;
        )*};
    }
    declare_each!(0 1 2 3 4 5 6 7 8 9 10 11 12);
    library.add_overload("format.named", "format.named", vec![STRING_TYPE], named)?;
    library.add_member_overload("validate", "validate", DYN_TYPE, vec![STRING_TYPE], validate)
}
