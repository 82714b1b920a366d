//! Times are stored and compared as integers, and become RFC 3339 only on the wire.

use std::time::Duration;

use jiff::Timestamp;

/// Milliseconds: since the Unix epoch, or of a span.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;
/// The due time of work that only waits to be read. Far enough from the limit that sums cannot overflow.
pub const NEVER: Millis = 1 << 60;

pub fn millis(span: Duration) -> Millis {
    Millis::try_from(span.as_millis()).map_or(NEVER, |span| span.min(NEVER))
}

pub fn duration(span: Millis) -> Duration {
    Duration::from_millis(span.max(0).unsigned_abs())
}

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX)
}

/// Reads an RFC 3339 time, or a date, which stands for its start in UTC.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.map_err(|_| format!("'{text}' is not a time such as 2027-01-31T09:00:00Z; in a URL, write + as %2B"))
}

/// The wait after `attempts` tries: half a second, growing to 30 s, less up to a fifth chosen by `seed`.
pub fn backoff(attempts: u32, seed: i64) -> Millis {
    let full = (500.0 * 1.6_f64.powf(attempts.into())).min(30_000.0) as Millis;
    full - fastrand::Rng::with_seed(seed.unsigned_abs()).i64(0..=full / 5)
}
