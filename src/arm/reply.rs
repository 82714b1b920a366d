//! What a provider's reply means: to a write, to a poll, and to a GET of the resource.

use std::borrow::Cow;

use http::header::{DATE, ETAG, LOCATION, RETRY_AFTER};
use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use super::envelope::Envelope;
use super::envelope::Shortlist;
use super::json::{content, decode, string};
use super::message::Reply;
use super::references::may_refer;
use super::time::{MINUTE, Millis, SECOND};
use super::{ErrorDetail, ResourceId, header, is_terminal};

const MAX_RETRY_AFTER: Millis = 10 * MINUTE;
/// A longer URL is not stored, and so not followed.
pub const MAX_URL: usize = 16 << 10;

/// A resource's body. Every field is optional and of any type, so that one oddity does not hide the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    location: Option<&'a RawValue>,
    tags: Option<&'a RawValue>,
    etag: Option<&'a RawValue>,
    properties: Option<&'a RawValue>,
}

fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Option<T> {
    // serde would also fill a struct from an array.
    if !content(body).starts_with(b"{") {
        return None;
    }
    decode(body).ok()
}

fn text(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    string(value?).filter(|text| !text.is_empty())
}

impl Fields<'_> {
    fn are_any(&self) -> bool {
        [self.properties, self.id, self.name, self.location, self.tags].iter().any(Option::is_some)
    }

    fn describe(&self, id: &ResourceId) -> bool {
        match self.id.and_then(string) {
            Some(own) => own == id.as_str() || own.to_lowercase() == super::spelled(id.key()),
            None => text(self.name).is_some_and(|name| name.to_lowercase() == id.name().to_lowercase()),
        }
    }

    fn envelope(self, headers: &HeaderMap) -> Envelope {
        #[derive(Deserialize)]
        struct Properties<'a> {
            #[serde(borrow, rename = "provisioningState")]
            state: Option<&'a RawValue>,
        }
        let properties = self.properties.map(RawValue::get).filter(|json| json.starts_with('{'));
        let state = properties.and_then(|json| text(serde_json::from_str::<Properties>(json).ok()?.state));
        let tags = self.tags.map(Shortlist::read).unwrap_or_default();
        let etag_in_body = text(self.etag);
        let etag = header::text(headers, &ETAG).or(etag_in_body.as_deref());
        let may_refer = self.properties.is_some_and(|raw| may_refer(raw.get()));
        Envelope { may_refer, ..Envelope::fit(text(self.location).as_deref(), tags, state.as_deref(), etag) }
    }
}

impl Envelope {
    pub fn parse(body: &[u8]) -> Option<Self> {
        Some(object::<Fields>(body)?.envelope(&HeaderMap::new()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PollStyle {
    /// The body's `status` tells: `Azure-AsyncOperation` and `Operation-Location`.
    Status,
    /// The HTTP status tells.
    Location,
}

/// The poll headers, in order of preference.
pub const POLL_HEADERS: [(http::HeaderName, PollStyle); 3] = [
    (header::ASYNC_OPERATION, PollStyle::Status),
    (header::OPERATION_LOCATION, PollStyle::Status),
    (LOCATION, PollStyle::Location),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub style: PollStyle,
    pub url: String,
}

/// What the first reply to a write says about it.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Nothing was changed. `absent`: because the provider does not know the resource.
    Rejected { absent: bool },
    /// Finished, and this is the resource.
    Stored(Envelope),
    /// Finished, and the resource is gone.
    Deleted,
    /// Finished, but only a GET can tell the result.
    Done,
    /// Still running. With no `poll`, the resource's own state tells when it ends.
    Running { poll: Option<Poll>, resource: Option<Envelope>, retry_after: Option<Millis> },
    /// It may have been applied, or may still be.
    Unknown(ErrorDetail),
}

impl Verdict {
    pub fn resource_mut(&mut self) -> Option<&mut Envelope> {
        match self {
            Self::Stored(resource) => Some(resource),
            Self::Running { resource, .. } => resource.as_mut(),
            _ => None,
        }
    }
}

pub fn classify(method: &Method, id: &ResourceId, reply: &Reply) -> Verdict {
    classify_with(method, reply, || {
        let fields = object::<Fields>(reply.body())?;
        Some(Shown { is_own: fields.describe(id), resource: fields.envelope(reply.headers()) })
    })
}

/// The body of the reply to a PUT or PATCH.
pub struct Shown {
    pub resource: Envelope,
    /// Whether it is the resource that was written.
    pub is_own: bool,
}

/// The same, where `read_body` knows the body.
pub fn classify_with(method: &Method, reply: &Reply, read_body: impl FnOnce() -> Option<Shown>) -> Verdict {
    let status = reply.status();
    let headers = reply.headers();
    match status.as_u16() {
        200..=299 => {}
        // 302 and 303 are how some frameworks say "done, see there", so they fall to the last arm.
        300 | 301 | 304..=499 => return Verdict::Rejected { absent: status == StatusCode::NOT_FOUND },
        _ => return Verdict::Unknown(ErrorDetail::from_reply(status, reply.body())),
    }
    let stores = matches!(*method, Method::PUT | Method::PATCH);
    let body = if stores { read_body() } else { None };
    let has_poll_header = POLL_HEADERS.iter().any(|(name, _)| header::text(headers, name).is_some());
    let poll = POLL_HEADERS.iter().find_map(|(name, style)| {
        let url = header::text(headers, name).filter(|url| url.len() <= MAX_URL)?;
        Some(Poll { style: *style, url: url.to_owned() })
    });
    if has_poll_header && poll.is_none() {
        return Verdict::Unknown(overlong_url());
    }
    let accepted = status == StatusCode::ACCEPTED;
    let running =
        poll.is_some() || (stores && accepted) || body.as_ref().is_some_and(|body| body.resource.is_running());
    let resource = body.filter(|body| body.is_own).map(|body| body.resource);
    match resource {
        resource if running => Verdict::Running { poll, resource, retry_after: retry_after(headers) },
        _ if accepted => Verdict::Unknown(ErrorDetail::new("NoPollUrl", "The reply was 202, with nothing to poll.")),
        _ if method == Method::DELETE => Verdict::Deleted,
        Some(resource) => Verdict::Stored(resource),
        None => Verdict::Done,
    }
}

fn overlong_url() -> ErrorDetail {
    ErrorDetail::new("InvalidPollUrl", format!("The URL to poll has more than {MAX_URL} bytes."))
}

/// What one poll says about an operation.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Running {
        moved_to: Option<String>,
        retry_after: Option<Millis>,
    },
    Succeeded,
    Failed(ErrorDetail),
    /// The poll failed, and may work later.
    Retry(Setback),
    /// The poll URL is of no use; only the resource can tell.
    Lost(ErrorDetail),
}

/// A call that told nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub error: ErrorDetail,
    pub retry_after: Option<Millis>,
    /// A `Location` gives an operation's own 500 in the same way as a failure to read it.
    pub may_be_outcome: bool,
}

impl Setback {
    fn of(reply: &Reply) -> Self {
        Self {
            retry_after: retry_after(reply.headers()),
            ..ErrorDetail::from_reply(reply.status(), reply.body()).into()
        }
    }
}

impl From<ErrorDetail> for Setback {
    fn from(error: ErrorDetail) -> Self {
        Self { error, retry_after: None, may_be_outcome: false }
    }
}

pub fn progress(style: PollStyle, reply: &Reply) -> Progress {
    #[derive(Deserialize)]
    struct Status<'a> {
        #[serde(borrow)]
        status: Option<&'a RawValue>,
    }
    let status = reply.status();
    let headers = reply.headers();
    if !status.is_success() {
        let setback = Setback::of(reply);
        return match (style, status.as_u16()) {
            (PollStyle::Location, 500) if setback.retry_after.is_none() => {
                Progress::Retry(Setback { may_be_outcome: true, ..setback })
            }
            (_, 408 | 429 | 500..) => Progress::Retry(setback),
            _ if setback.retry_after.is_some() => Progress::Retry(setback),
            (PollStyle::Location, 400 | 402 | 406..=409 | 411..) => Progress::Failed(setback.error),
            _ => Progress::Lost(setback.error),
        };
    }
    let running = |moved_to| Progress::Running { moved_to, retry_after: retry_after(headers) };
    let word = match style {
        PollStyle::Location if status == StatusCode::ACCEPTED => {
            return match header::text(headers, &LOCATION) {
                Some(url) if url.len() > MAX_URL => Progress::Lost(overlong_url()),
                moved_to => running(moved_to.map(str::to_owned)),
            };
        }
        PollStyle::Location => {
            let state = Envelope::parse(reply.body()).and_then(|resource| resource.state);
            state.filter(|state| is_terminal(state)).unwrap_or("Succeeded".into())
        }
        PollStyle::Status => match object::<Status>(reply.body()).and_then(|body| text(body.status)) {
            Some(word) => word.into_owned(),
            None => {
                return Progress::Lost(ErrorDetail::new("InvalidStatus", "The operation's status has no 'status'."));
            }
        },
    };
    match word.to_lowercase().as_str() {
        "succeeded" => Progress::Succeeded,
        "failed" | "canceled" | "cancelled" => {
            let given = if style == PollStyle::Status { ErrorDetail::given_in(reply.body()) } else { None };
            let unexplained = || ErrorDetail::new(&word, format!("The operation ended as {word}."));
            Progress::Failed(given.unwrap_or_else(unexplained))
        }
        _ => running(None),
    }
}

/// What a GET of the resource shows: the resource, that it is absent, or nothing.
pub type Sighting = Result<Option<Envelope>, Setback>;

pub fn sighting(reply: &Reply) -> Sighting {
    let body = content(reply.body());
    match reply.status().as_u16() {
        200 | 201 => match object::<Fields>(body).filter(Fields::are_any) {
            Some(fields) => Ok(Some(fields.envelope(reply.headers()))),
            None => Err(ErrorDetail::new("InvalidResource", "The reply to a GET was not a resource.").into()),
        },
        // A page of HTML comes from some load balancer, which knows nothing of the resource.
        404 if body.is_empty() || decode::<&RawValue>(body).is_ok() => Ok(None),
        _ => Err(Setback::of(reply)),
    }
}

/// The wait that a reply asks for. A date is measured from the reply's own, so clocks need not agree.
pub fn retry_after(headers: &HeaderMap) -> Option<Millis> {
    let date = |name| Some(jiff::fmt::rfc2822::parse(header::text(headers, &name)?).ok()?.timestamp().as_millisecond());
    let wait = match header::text(headers, &RETRY_AFTER)?.parse::<Millis>() {
        Ok(seconds) => seconds.saturating_mul(SECOND),
        Err(_) => date(RETRY_AFTER)? - date(DATE)?,
    };
    if wait > 0 { Some(wait.min(MAX_RETRY_AFTER)) } else { None }
}

#[cfg(test)]
mod tests;
