//! Choosing the index that a question about the inventory is answered from, and walking it.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::{FROM, SCAN_STEP, View};
use crate::arm::ApiError;
use crate::arm::filter::Filter;
use crate::arm::query::{Query, bad_skip_token};
use crate::server::model::search_index;
use crate::server::store::{
    self, Among, ByChange, Connection, FIRST_OF_TERM, ItemPage, KeyRange, Listed, Store, TermPosition,
};

const TERMS_COMPARED: usize = 8;
/// Up to this many rows are found sooner by a look-up of each than by a walk past all others.
const FEW_ROWS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
}

impl Order {
    pub fn of(query: Query) -> Result<Option<Self>, ApiError> {
        let Some(text) = query.paging("$orderby")? else { return Ok(None) };
        match text.to_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
            ["changedtime", "desc"] => Ok(Some(Self::NewestFirst)),
            ["changedtime", "asc"] | ["changedtime"] => Ok(Some(Self::OldestFirst)),
            _ => Err(ApiError::bad_request("'$orderby' must be 'changedTime desc' or 'changedTime asc'.")),
        }
    }
}

/// A stretch of an index that is still to be read.
pub enum Span {
    /// With a text that the key of every match contains.
    Keys {
        range: KeyRange,
        part: Option<String>,
    },
    /// With the terms that every match has.
    Terms {
        terms: Vec<i64>,
        after: TermPosition,
        last_group: i64,
    },
    Changes(ByChange),
    Numbers {
        after: i64,
        last: i64,
    },
}

/// The place in the index of a term that a link names.
pub fn term_position(position: Option<&str>) -> Result<TermPosition, ApiError> {
    let parse = |text: &str| {
        let (group, number) = text.split_once(',')?;
        Some((group.parse().ok()?, number.parse().ok()?))
    };
    position.map_or(Some(FIRST_OF_TERM), parse).ok_or_else(bad_skip_token)
}

fn terms_of(view: &View, filter: Option<&Filter>) -> Vec<i64> {
    filter.map(|filter| search_index::required_by(filter, view.scope.plane_key())).unwrap_or_default()
}

/// The narrowest rows to read if there are few, or else all.
async fn among(store: &Store, view: &View<'_>, filter: Option<&Filter>) -> Result<Among, store::Error> {
    let scope = match &view.footholds[..] {
        [only] if only.is_scope() => only,
        _ => view.scope,
    };
    let in_scope: i64 = store.reader().await?.counts(scope.key()).await?.iter().map(|count| count.total).sum();
    if in_scope < FEW_ROWS as i64 {
        return Ok(Among::Keys(KeyRange::below(scope.key())));
    }
    for term in terms_of(view, filter).into_iter().take(TERMS_COMPARED) {
        if store.slow_reader().await?.count_term(term, FIRST_OF_TERM, i64::MAX, FEW_ROWS).await? < FEW_ROWS {
            return Ok(Among::Term(term));
        }
    }
    Ok(Among::All)
}

impl Span {
    /// The spans of a list in its usual order, after `position`.
    pub fn plan(view: &View, filter: Option<&Filter>, position: Option<String>) -> Result<VecDeque<Self>, ApiError> {
        let terms = terms_of(view, filter);
        if terms.is_empty() {
            if position.as_ref().is_some_and(|position| !position.starts_with('/')) {
                return Err(bad_skip_token());
            }
            let part = filter.and_then(search_index::required_in_key);
            let span = |range| Self::Keys { range, part: part.clone() };
            return Ok(view.ranges(position.as_deref()).into_iter().map(span).collect());
        }
        let position = term_position(position.as_deref())?;
        let mut ranges: Vec<_> = view.footholds.iter().map(search_index::groups_within).collect();
        ranges.retain(|groups| *groups.end() >= position.0);
        ranges.sort_by_key(|groups| (*groups.start(), Reverse(*groups.end())));
        ranges.dedup_by(|inner, outer| inner.end() <= outer.end());
        let spans = ranges.into_iter().map(|groups| Self::Terms {
            terms: terms.clone(),
            after: position.max((*groups.start(), 0)),
            last_group: *groups.end(),
        });
        Ok(spans.collect())
    }

    /// The one span of a list by time of change, after `position`.
    pub async fn sorted(
        store: &Store,
        view: &View<'_>,
        filter: Option<&Filter>,
        order: Order,
        position: Option<String>,
    ) -> Result<Self, ApiError> {
        let parse = |text: String| {
            let (time, number) = text.rsplit_once('@')?;
            Some((time.to_owned(), number.parse().ok()?))
        };
        let after = position.map(|text| parse(text).ok_or_else(bad_skip_token)).transpose()?;
        let among = among(store, view, filter).await?;
        Ok(Self::Changes(ByChange { among, is_newest_first: order == Order::NewestFirst, after }))
    }

    /// The spans that reach every match soonest, each once, in any order.
    pub async fn unordered(
        store: &Store,
        view: &View<'_>,
        filter: Option<&Filter>,
    ) -> Result<VecDeque<Self>, ApiError> {
        let has_part_of_key =
            terms_of(view, filter).is_empty() && filter.and_then(search_index::required_in_key).is_some();
        let is_whole_plane = view.footholds == [view.scope.plane()];
        if has_part_of_key || !is_whole_plane || !matches!(among(store, view, filter).await?, Among::All) {
            return Self::plan(view, filter, None);
        }
        // A resource that is deleted and made again meanwhile gets a higher number, and so is not met twice.
        let last = store.reader().await?.counters().await?.number;
        Ok([Self::Numbers { after: 0, last }].into())
    }

    /// Whether a page of it may look at many more rows than it gives.
    pub fn is_slow(&self) -> bool {
        match self {
            Self::Keys { part, .. } => part.is_some(),
            Self::Changes(walk) => !matches!(walk.among, Among::All),
            Self::Terms { .. } | Self::Numbers { .. } => false,
        }
    }

    pub async fn read(&self, reader: &mut Connection, limit: usize) -> Result<ItemPage, store::Error> {
        match self {
            Self::Keys { range, part: None } => reader.by_key(range, limit).await,
            Self::Keys { range, part: Some(part) } => reader.by_part_of_key(range, part, limit).await,
            Self::Terms { terms, after, last_group } => {
                let term = rarest(reader, terms, *after, *last_group).await?;
                reader.by_term(term, *after, *last_group, limit).await
            }
            Self::Changes(walk) => reader.by_change(walk, limit).await,
            Self::Numbers { after, last } => reader.by_number(*after, *last, limit).await,
        }
    }

    /// Leaves out a row, and all before it.
    pub fn pass(&mut self, row: &Listed) {
        let (first, number) = row.place;
        match self {
            Self::Keys { range, .. } => range.pass(row.key),
            Self::Terms { after, .. } => *after = row.position(),
            Self::Changes(walk) => walk.after = Some((first.to_owned(), number)),
            Self::Numbers { after, .. } => *after = number,
        }
    }

    /// What a link says for the next page to begin where this now does.
    pub fn position(&self) -> String {
        match self {
            Self::Keys { range, .. } => format!("{}{FROM}", range.from),
            Self::Terms { after: (group, number), .. } => format!("{group},{number}"),
            Self::Changes(ByChange { after: Some((time, number)), .. }) => format!("{time}@{number}"),
            Self::Changes(_) | Self::Numbers { .. } => String::new(),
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
    if let [only] = terms {
        return Ok(*only);
    }
    let mut rarest = 0;
    let mut fewest = usize::MAX;
    for term in terms.iter().take(TERMS_COMPARED) {
        let count = reader.count_term(*term, after, last_group, fewest.min(SCAN_STEP) + 1).await?;
        if count < fewest {
            rarest = *term;
            fewest = count;
        }
    }
    Ok(rarest)
}
