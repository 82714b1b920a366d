//! The formats of strings that Kubernetes and OpenAPI add to those of JSON Schema.

use std::net::IpAddr;

pub type Check = fn(&str) -> bool;

pub const FORMATS: [(&str, Check); 6] = [
    ("byte", is_base64),
    ("cidr", is_cidr),
    ("datetime", is_date_time),
    ("duration", is_duration),
    ("mac", is_mac),
    (REQUEST_URI, is_request_uri),
];
/// What Kubernetes means by `uri`.
const REQUEST_URI: &str = "request-uri";

pub fn is_date_time(text: &str) -> bool {
    text.parse::<jiff::Timestamp>().is_ok()
}

pub fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    text.len().is_multiple_of(4) && text.len() - digits.len() <= 2 && digits.bytes().all(is_digit)
}

fn is_cidr(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/') else { return false };
    let Ok(address) = address.parse::<IpAddr>() else { return false };
    let bits = if address.is_ipv4() { 32 } else { 128 };
    !length.starts_with('+') && length.parse::<u8>().is_ok_and(|length| length <= bits)
}

/// Such as `30s`, `2 days`, or JSON Schema's `P1Y`.
fn is_duration(text: &str) -> bool {
    const SHORT: [&str; 11] = ["ns", "us", "µs", "ms", "s", "m", "h", "hr", "d", "w", "wk"];
    const LONG: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let is_unit = |after_digits: &str| {
        let word =
            after_digits.trim_start().split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().to_lowercase();
        let is_years = text.starts_with('P') && word == "y";
        is_years || SHORT.contains(&word.as_str()) || LONG.iter().any(|unit| word.starts_with(unit))
    };
    text == "0" || text.split(|c: char| c.is_ascii_digit()).skip(1).any(is_unit)
}

fn is_mac(text: &str) -> bool {
    let is_split_at = |(separator, width): (char, usize)| {
        let is_group = |group: &str| group.len() == width && group.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bytes = text.split(separator).count() * width / 2;
        [6, 8, 20].contains(&bytes) && text.split(separator).all(is_group)
    };
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(is_split_at)
}

pub fn is_request_uri(text: &str) -> bool {
    let is_printable = !text.contains(|c: char| c.is_ascii_control());
    is_printable && (text.starts_with('/') || (!text.starts_with(' ') && url::Url::parse(text).is_ok()))
}
