//! The headers that say that an API version is deprecated: `Deprecation` (RFC 9745), `Sunset` (RFC 8594), and a
//! `Warning` for people, as Kubernetes sends it.

use http::header::WARNING;
use http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;

use super::message::set;

const DEPRECATION: HeaderName = HeaderName::from_static("deprecation");
const SUNSET: HeaderName = HeaderName::from_static("sunset");
const BEFORE_WARNING: &str = "299 - \"";

pub fn announce(headers: &mut HeaderMap, since: Timestamp, sunset: Option<Timestamp>, warning: &str) {
    // A sunset may not come before its deprecation.
    let since = sunset.map_or(since, |sunset| sunset.min(since));
    set(headers, DEPRECATION, format!("@{}", since.as_second()));
    if let Some(Ok(date)) = sunset.map(|sunset| DateTimePrinter::new().timestamp_to_rfc9110_string(&sunset)) {
        set(headers, SUNSET, date);
    }
    let escaped = warning.replace('\\', r"\\").replace('"', r#"\""#);
    set(headers, WARNING, format!("{BEFORE_WARNING}{escaped}\"").into_bytes());
}

/// What to tell the user, if a reply says that what was asked for is deprecated.
pub fn warning_in(headers: &HeaderMap) -> Option<String> {
    headers.get(DEPRECATION)?;
    let given = headers.get(WARNING).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
    Some(match given.strip_prefix(BEFORE_WARNING).and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) => escaped.split(r"\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\"),
        None => "The provider says that this API version is deprecated.".into(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::arm::seeded())]

        #[test]
        fn a_warning_arrives_as_it_was_written(warning in r#"[a"\\ é]{0,12}"#) {
            let mut headers = HeaderMap::new();
            announce(&mut headers, Timestamp::UNIX_EPOCH, None, &warning);
            prop_assert_eq!(warning_in(&headers), Some(warning));
        }
    }
}
