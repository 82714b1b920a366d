//! Pages of the inventory. Each does bounded work, so a filter that must scan may give a short page.

pub mod counts;
mod spans;

use std::fmt::Write;

use jiff::Timestamp;

pub use self::spans::term_position;
use self::spans::{Order, Span};
use crate::arm::filter::Filter;
use crate::arm::message::{self, JSON, Reply, to_json};
use crate::arm::{ApiError, ResourceId, is_within};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::proxy::Call;
use crate::server::store::{ItemPage, KeyRange, Store, StoredEvent};

/// The rows that one page may look at. A query counts as some rows too.
const BUDGET: usize = 4000;
const QUERY_COST: usize = 25;
const SLOW_QUERY_COST: usize = 400;
/// A larger row counts as several.
const BYTES_PER_ROW: usize = 4096;
const PAGE_BYTES: usize = 2 << 20;
const SCAN_STEP: usize = 1000;
/// Marks a position as the first key of a page, rather than the last of the page before. No key holds it.
const FROM: char = '\\';

/// What a caller sees of a plane, subscription or group.
pub struct View<'a> {
    caller: &'a Caller,
    scope: &'a ResourceId,
    pub footholds: Vec<ResourceId>,
    reads_all: bool,
}

impl<'a> View<'a> {
    pub fn new(catalog: &Catalog, caller: &'a Caller, scope: &'a ResourceId) -> Result<Self, ApiError> {
        let footholds = caller.footholds(catalog, scope);
        if footholds.is_empty() {
            return Err(caller.refusal("*/read", scope));
        }
        Ok(Self { caller, scope, footholds, reads_all: caller.reads_all(catalog, scope) })
    }

    /// The view of a scope that exists.
    pub async fn open(store: &Store, caller: &'a Caller, scope: &'a ResourceId) -> Result<Self, ApiError> {
        let admit = |catalog: &Catalog| {
            let view = Self::new(catalog, caller, scope)?;
            catalog.require_scope(scope)?;
            Ok(view)
        };
        store.look_up(admit).await
    }

    pub fn may_read(&self, catalog: &Catalog, key: &str) -> bool {
        is_within(key, self.scope.key())
            && (self.reads_all
                || self.caller.reads_all_at(catalog, key)
                || key.parse().is_ok_and(|id| self.caller.may(catalog, &id, "read")))
    }

    /// A role on a subscription or group shows nothing of an earlier one of that name.
    pub fn shows(&self, catalog: &Catalog, event: &StoredEvent) -> bool {
        self.shows_change(catalog, &event.subject, event.number, event.time)
    }

    pub fn shows_change(&self, catalog: &Catalog, subject: &ResourceId, number: i64, time: Timestamp) -> bool {
        let outliving = catalog.scope_outliving(subject, number, time);
        self.may_read(catalog, subject.key())
            && !catalog.hides(subject.key())
            && outliving.is_none_or(|scope| self.caller.reads_type_at(catalog, scope, subject))
    }

    /// Leaves out a subscription's other groups, if the filter names one. In a plane, many groups may have one name.
    fn narrow(&mut self, catalog: &Catalog, filter: Option<&Filter>) {
        let is_subscription = self.scope.subscription_key() == Some(self.scope.key());
        let name = filter.and_then(Filter::group).filter(|_| is_subscription);
        let group = name.and_then(|name| self.scope.join(&format!("resourcegroups/{name}")).ok());
        if let Some(group) = group.filter(ResourceId::is_scope) {
            self.footholds = self.caller.footholds(catalog, &group);
        }
    }

    /// The keys that it may have rows among, in order, after `position`.
    pub fn ranges(&self, position: Option<&str>) -> Vec<KeyRange> {
        let own = self.footholds.iter().filter(|scope| !scope.is_scope()).map(|scope| KeyRange::only(scope.key()));
        let mut ranges: Vec<_> = own.chain(self.footholds.iter().map(|scope| KeyRange::below(scope.key()))).collect();
        let position = position.unwrap_or_default();
        for range in &mut ranges {
            match position.strip_suffix(FROM) {
                Some(first) => range.from = first.max(&range.from).to_owned(),
                None => range.pass(position),
            }
        }
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by(|a, b| a.from.cmp(&b.from));
        ranges
    }
}

/// A page in the making.
struct Filling<'a> {
    view: View<'a>,
    filter: Option<Filter>,
    top: usize,
    body: String,
    found: usize,
    spent: usize,
    /// Where the next page is to begin. A key in a link can be read, so it is never that of a hidden row.
    position: Option<String>,
    /// Whether rows that the caller may not read were passed after `position`.
    is_past_position: bool,
}

impl Filling<'_> {
    fn is_full(&self) -> bool {
        self.found == self.top || self.body.len() >= PAGE_BYTES
    }

    fn may_end(&self) -> bool {
        self.is_full() || (self.spent >= BUDGET && !self.is_past_position)
    }

    /// Adds what matches, and moves the span on. Returns whether the span has more.
    fn take(&mut self, page: &ItemPage, span: &mut Span, catalog: &Catalog) -> bool {
        self.spent += if span.is_slow() { SLOW_QUERY_COST } else { QUERY_COST };
        self.spent += page.bytes() / BYTES_PER_ROW;
        self.body.reserve(page.bytes());
        let mut rows = page.iter().peekable();
        let mut last = None;
        let mut last_readable = None;
        while let Some(row) = rows.next_if(|_| !self.is_full()) {
            self.spent += 1;
            self.is_past_position = !self.view.may_read(catalog, row.key);
            last = Some(row);
            if self.is_past_position {
                continue;
            }
            last_readable = Some(row.key);
            let is_match = self.filter.as_ref().is_none_or(|filter| row.item().is_some_and(|it| filter.matches(&it)));
            if let Some(json) = row.json().filter(|_| is_match && !catalog.hides(row.key)) {
                self.body.extend([if self.found == 0 { "" } else { "," }, json]);
                self.found += 1;
            }
        }
        if let Some(last) = last {
            span.pass(&last);
            match span {
                Span::Keys { .. } => self.position = last_readable.map(str::to_owned).or(self.position.take()),
                _ => self.begin(span),
            }
        }
        rows.peek().is_some() || !page.is_last()
    }

    /// Notes that the next page begins with this span.
    fn begin(&mut self, span: &Span) {
        self.is_past_position = false;
        self.position = Some(span.position());
    }
}

pub async fn list(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    let mut view = View::open(store, &call.caller, scope).await?;
    let query = call.query();
    let top = query.top()?;
    let filter = query.filter()?;
    query.allow_expansion_of(&["createdTime", "changedTime", "provisioningState"])?;
    view.narrow(&store.catalog(), filter.as_ref());
    let mut spans = match Order::of(query)? {
        Some(order) => [Span::sorted(store, &view, filter.as_ref(), order, query.position()?).await?].into(),
        None => Span::plan(&view, filter.as_ref(), query.position()?)?,
    };

    let body = String::from(r#"{"value":["#);
    let mut filling = Filling { view, filter, top, body, found: 0, spent: 0, position: None, is_past_position: false };
    let mut cursor = None;
    while !filling.may_end()
        && let Some(span) = spans.front_mut()
    {
        let is_each_a_match = filling.spent == 0 || (filling.filter.is_none() && !filling.is_past_position);
        let limit = if is_each_a_match { top - filling.found + 1 } else { SCAN_STEP };
        let mut reader = if span.is_slow() { store.slow_reader().await? } else { store.reader().await? };
        let page = span.read(&mut reader, limit).await?;
        drop(reader);
        store.catch_up_with(page.counters()).await?;
        cursor.get_or_insert(page.counters().number);
        let has_more = filling.take(&page, span, &store.catalog());
        if !has_more {
            spans.pop_front();
            if let Some(next) = spans.front() {
                filling.begin(next);
            }
        }
    }
    let cursor = match cursor {
        Some(cursor) => cursor,
        None => store.reader().await?.counters().await?.number,
    };
    let Filling { mut body, position, .. } = filling;
    let _ = write!(body, r#"],"cursor":"{cursor}""#);
    if let Some(position) = position.filter(|_| !spans.is_empty()) {
        let link = query.next_link(&(call.url(scope) + "/resources"), &position);
        let _ = write!(body, r#","nextLink":{}"#, to_json(&link));
    }
    Ok(message::typed(JSON, body + "}"))
}
