//! Pages of the inventory. Each does bounded work, so a filter that must scan may give a short page.

use std::fmt::Write;

use crate::arm::message::{self, JSON, Reply, to_json};
use crate::arm::query::bad_skip_token;
use crate::arm::{ApiError, ResourceId, is_within};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::search_index;
use crate::server::proxy::Call;
use crate::server::store::{self, Connection, FIRST_OF_TERM, KeyRange, Store, StoredEvent, TermPosition};

/// The rows that one page may look at. A query counts as some rows too.
const BUDGET: usize = 4000;
const QUERY_COST: usize = 25;
const SCAN_STEP: usize = 1000;

/// What a caller sees of a plane or group.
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

    pub fn may_read(&self, catalog: &Catalog, key: &str) -> bool {
        is_within(key, self.scope.key())
            && (self.reads_all
                || self.caller.reads_all_at(catalog, key)
                || key.parse().is_ok_and(|id| self.caller.may(catalog, &id, "read")))
    }

    /// A role on a group shows nothing of an earlier group of that name.
    pub fn shows(&self, catalog: &Catalog, StoredEvent { subject, number, time, .. }: &StoredEvent) -> bool {
        let group = subject.group_key().and_then(|key| catalog.record(Kind::Group, key));
        self.may_read(catalog, subject.key())
            && !catalog.hides(subject.key())
            && (group.is_none_or(|group| group.was_there_for(*number, *time))
                || self.caller.reads_all(catalog, &subject.plane()))
    }

    /// The keys that it may have rows among, in order, after `position`.
    pub fn ranges(&self, position: Option<&str>) -> Vec<KeyRange> {
        let own = self.footholds.iter().filter(|scope| !scope.is_scope()).map(|scope| KeyRange::only(scope.key()));
        let mut ranges: Vec<_> = own.chain(self.footholds.iter().map(|scope| KeyRange::below(scope.key()))).collect();
        for range in ranges.iter_mut().filter(|range| position.is_some_and(|position| position > range.after.as_str()))
        {
            range.after = position.unwrap_or_default().to_owned();
        }
        ranges.retain(|range| range.after < range.before);
        ranges.sort_by(|a, b| a.after.cmp(&b.after));
        ranges
    }
}

/// A stretch of an index that is still to be read.
enum Span {
    Keys(KeyRange),
    Terms { after: TermPosition, last_group: i64 },
}

impl Span {
    fn plan(view: &View, by_term: bool, position: Option<String>) -> Result<Vec<Self>, ApiError> {
        if !by_term {
            if position.as_ref().is_some_and(|position| !position.starts_with('/')) {
                return Err(bad_skip_token());
            }
            return Ok(view.ranges(position.as_deref()).into_iter().map(Self::Keys).collect());
        }
        let parse =
            |text: String| text.split_once(',').and_then(|(group, number)| group.parse().ok().zip(number.parse().ok()));
        let position = position.map_or(Some(FIRST_OF_TERM), parse).ok_or_else(bad_skip_token)?;
        if view.footholds.iter().any(|scope| scope.key() == scope.plane_key()) {
            return Ok(vec![Self::Terms { after: position, last_group: i64::MAX }]);
        }
        let groups: std::collections::BTreeSet<_> = view.footholds.iter().map(search_index::group).collect();
        Ok(groups
            .range(position.0..)
            .map(|group| Self::Terms { after: position.max((*group, 0)), last_group: *group })
            .collect())
    }

    fn position(&self) -> String {
        match self {
            Self::Keys(range) => range.after.clone(),
            Self::Terms { after: (group, number), .. } => format!("{group},{number}"),
        }
    }
}

/// Of several terms that every match has, the one with the fewest rows ahead.
async fn rarest(
    reader: &mut Connection,
    terms: &[i64],
    after: TermPosition,
    last_group: i64,
) -> Result<i64, store::Error> {
    let mut best = (i64::MAX, terms.first().copied().unwrap_or_default());
    for term in terms.iter().take(if terms.len() > 1 { 8 } else { 0 }) {
        best = best.min((
            reader.count_term(*term, after, last_group, best.0.min(SCAN_STEP as i64) as usize + 1).await?,
            *term,
        ));
    }
    Ok(best.1)
}

pub async fn list(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    let view = store
        .look_up(|catalog| {
            View::new(catalog, &call.caller, scope).and_then(|view| catalog.require_scope(scope).map(|_| view))
        })
        .await?;
    let (query, top) = (call.query(), call.query().top()?);
    let filter = query.filter()?;
    let terms = filter.as_ref().map(|filter| search_index::required_by(filter, scope.plane_key())).unwrap_or_default();
    let mut spans = Span::plan(&view, !terms.is_empty(), query.position()?)?.into_iter().peekable();

    let (mut body, mut found, mut spent, mut cursor) = (String::from(r#"{"value":["#), 0, 0, None);
    // A position in a link shows a key, so a page never ends on a row that the caller may not read.
    let mut may_end = true;
    while found < top
        && (spent < BUDGET || !may_end)
        && let Some(span) = spans.peek_mut()
    {
        let limit = if spent == 0 || (filter.is_none() && may_end) { top - found + 1 } else { SCAN_STEP };
        let mut reader = store.reader().await?;
        let listing = match span {
            Span::Keys(range) => reader.by_key(range, limit).await?,
            Span::Terms { after, last_group } => {
                let term = rarest(&mut reader, &terms, *after, *last_group).await?;
                reader.by_term(term, *after, *last_group, limit).await?
            }
        };
        drop(reader);
        store.catch_up_with(listing.head).await?;
        cursor.get_or_insert(listing.head.number);
        body.reserve(listing.bytes());
        let (catalog, mut rows, mut last, mut seen) = (store.catalog(), listing.iter().peekable(), None, 0);
        while let Some(row) = rows.next_if(|_| found < top) {
            may_end = view.may_read(&catalog, row.key);
            if may_end
                && !catalog.hides(row.key)
                && filter.as_ref().map_or(Ok(true), |filter| row.item().map(|item| filter.matches(&item)))?
            {
                body.extend([if found == 0 { "" } else { "," }, row.json]);
                found += 1;
            }
            (last, seen) = (Some(row), seen + 1);
        }
        spent += QUERY_COST + seen;
        match (span, last.filter(|_| seen == limit || rows.peek().is_some())) {
            (Span::Keys(range), Some(last)) => range.after = last.key.to_owned(),
            (Span::Terms { after, .. }, Some(last)) => (*after, may_end) = (last.position, true),
            (_, None) => (_, may_end) = (spans.next(), true),
        }
    }
    let cursor = if let Some(cursor) = cursor { cursor } else { store.reader().await?.counters().await?.number };
    let _ = write!(body, r#"],"cursor":"{cursor}""#);
    if let Some(span) = spans.peek() {
        let _ = write!(
            body,
            r#","nextLink":{}"#,
            to_json(&query.next_link(&(call.url(scope) + "/resources"), &span.position()))
        );
    }
    Ok(message::typed(JSON, body + "}"))
}
