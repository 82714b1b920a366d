//! Query strings. Names are matched without case, as ARM does.

use std::borrow::Cow;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::form_urlencoded;

use super::filter::Filter;
use super::text::pieces;
use super::{ApiError, ResourceId};

pub const API_VERSION: &str = "api-version";
pub const ALLOW_REMOVAL: &str = "allowRemoval";
pub const DRY_RUN: &str = "dryRun";
const DEFAULT_TOP: usize = 100;
const MAX_TOP: usize = 1000;

/// Escapes a value. A space becomes `%20`, since not every reader takes `+`.
pub fn escape(value: &str) -> impl std::fmt::Display {
    const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(value, ESCAPED)
}

/// As a form is decoded. Most names and values have nothing to decode, and are read several times.
fn unescape(text: &str) -> Cow<'_, str> {
    if !text.bytes().any(|byte| matches!(byte, b'%' | b'+')) {
        return text.into();
    }
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into()
}

fn name_and_value(pair: &str) -> (&str, &str) {
    match pair.bytes().position(|byte| byte == b'=') {
        Some(at) => (&pair[..at], &pair[at + 1..]),
        None => (pair, ""),
    }
}

/// Two different values are refused, as readers disagree on which counts.
fn only_one<'a>(name: &str, mut values: impl Iterator<Item = Cow<'a, str>>) -> Result<Option<Cow<'a, str>>, ApiError> {
    let first = values.next();
    if values.any(|other| Some(&other) != first.as_ref()) {
        return Err(ApiError::bad_request(format!("The query gives '{name}' two different values.")));
    }
    Ok(first)
}

impl ResourceId {
    /// The path and query that read this resource or collection.
    pub(crate) fn target(&self, version: &str) -> String {
        format!("{}?{API_VERSION}={}", self.url_path(), escape(version))
    }
}

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl<'a> Query<'a> {
    pub fn all(self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = pieces(self.0, b'&').filter(|pair| !pair.is_empty()).map(name_and_value);
        pairs.filter(move |(key, _)| unescape(key).eq_ignore_ascii_case(name)).map(|(_, value)| unescape(value))
    }

    /// The one value of a parameter.
    pub fn get(self, name: &str) -> Result<Option<Cow<'a, str>>, ApiError> {
        only_one(name, self.all(name))
    }

    pub fn flag(self, name: &str) -> Result<Option<bool>, ApiError> {
        let unclear = |_| ApiError::bad_request(format!("'{name}' must be true or false."));
        self.get(name)?.map(|value| value.to_lowercase().parse().map_err(unclear)).transpose()
    }

    /// Whether a write is only to be checked. Other tools' spellings are refused, since the write would be made.
    pub fn is_dry_run(self) -> Result<bool, ApiError> {
        if let Some(near) = ["dry-run", "dry_run"].into_iter().find(|near| self.all(near).next().is_some()) {
            return Err(ApiError::bad_request(format!("Write '{DRY_RUN}' in place of '{near}'.")));
        }
        Ok(self.flag(DRY_RUN)? == Some(true))
    }

    /// Refuses any parameter but these, which may be written without their dollar sign.
    pub fn allow_only(self, known: &[&str]) -> Result<(), ApiError> {
        let is_known = |name: &str| {
            let mut spellings = known.iter().flat_map(|known| [*known, known.trim_start_matches('$')]);
            name.eq_ignore_ascii_case(API_VERSION) || spellings.any(|known| known.eq_ignore_ascii_case(name))
        };
        let mut names = form_urlencoded::parse(self.0.as_bytes()).map(|(name, _)| name);
        let Some(unknown) = names.find(|name| !is_known(name)) else { return Ok(()) };
        let taken = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(ApiError::bad_request(format!("This route has no parameter '{unknown}'. It takes: {taken}.")))
    }

    /// Refuses an `$expand` of anything but these fields, which the reply has anyway.
    pub fn allow_expansion_of(self, fields: &[&str]) -> Result<(), ApiError> {
        let Some(asked) = self.paging("$expand")? else { return Ok(()) };
        let is_unknown = |name: &&str| !fields.iter().any(|field| field.eq_ignore_ascii_case(name));
        let Some(unknown) = asked.split(',').map(str::trim).find(is_unknown) else { return Ok(()) };
        Err(ApiError::bad_request(format!("'$expand' cannot add '{unknown}'. It takes: {}.", fields.join(", "))))
    }

    /// ARM writes paging parameters with a dollar sign, Radius without.
    pub fn paging(self, name: &str) -> Result<Option<Cow<'a, str>>, ApiError> {
        only_one(name, self.all(name).chain(self.all(&name[1..])).filter(|value| !value.is_empty()))
    }

    pub fn top(self) -> Result<usize, ApiError> {
        match self.paging("$top")?.map(|top| top.parse()) {
            None => Ok(DEFAULT_TOP),
            Some(Ok(top @ 1..)) => Ok(MAX_TOP.min(top)),
            Some(_) => Err(ApiError::bad_request(format!("'$top' must be a whole number from 1 to {MAX_TOP}."))),
        }
    }

    pub fn filter(self) -> Result<Option<Filter>, ApiError> {
        self.paging("$filter")?.map(|text| Filter::parse(&text)).transpose()
    }

    /// Where the previous page ended.
    pub fn position(self) -> Result<Option<String>, ApiError> {
        let Some(token) = self.paging("$skipToken")? else { return Ok(None) };
        let bytes = hex::decode(&*token).map_err(|_| bad_skip_token())?;
        match String::from_utf8(bytes) {
            Ok(position) if !position.contains('\0') => Ok(Some(position)),
            _ => Err(bad_skip_token()),
        }
    }

    /// The link to the page after `position`, for a request to `url`.
    pub fn next_link(self, url: &str, position: &str) -> String {
        let kept = self.without(&["$skipToken", "skipToken"]);
        let separator = if kept.is_empty() { "" } else { "&" };
        format!("{url}?{kept}{separator}$skipToken={}", hex::encode(position))
    }

    /// The other parameters, byte for byte.
    pub fn without(self, names: &[&str]) -> String {
        let kept = self.0.split('&').filter(|pair| names.iter().all(|name| Query(pair).all(name).next().is_none()));
        kept.collect::<Vec<_>>().join("&")
    }
}

pub fn bad_skip_token() -> ApiError {
    ApiError::bad_request("'$skipToken' is not from this list. Use the nextLink of the previous page as it is.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::arm::seeded())]

        #[test]
        fn values_are_those_of_the_standard_parser(query in "(a|A|b|é|&|=|\\+|%|%61|%2B|%26|%FF){0,12}") {
            for name in ["a", "a b"] {
                let named = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key.eq_ignore_ascii_case(name));
                let expected: Vec<_> = named.map(|(_, value)| value).collect();
                prop_assert_eq!(Query(&query).all(name).collect::<Vec<_>>(), expected);
            }
        }
    }
}
