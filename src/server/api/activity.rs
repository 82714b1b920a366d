//! Who changed what, newest first. Each page does bounded work, so a narrow question may get a short one.

use jiff::Timestamp;

use super::inventory::View;
use crate::arm::message::{self, Reply};
use crate::arm::query::{Query, bad_skip_token};
use crate::arm::time::{Millis, NEVER, parse_time};
use crate::arm::{ApiError, Page, ResourceId, is_within};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Kind;
use crate::server::model::search_index;
use crate::server::proxy::Call;
use crate::server::store::{Sieve, Store, Trail};

/// The events that the database may look at for one page, and in one step.
const BUDGET: usize = 400_000;
const MAX_STEP: usize = 20_000;
/// What an event costs that the database cannot rule out, in events that it can.
const COST_OF_READING: usize = 40;
const MAX_READ_AT_ONCE: usize = 1000;
const PAGE_BYTES: usize = 2 << 20;

fn time(query: Query, name: &str) -> Result<Option<Timestamp>, ApiError> {
    let invalid = |reason| ApiError::bad_request(format!("'{name}' is not valid: {reason}."));
    query.get(name)?.map(|text| parse_time(&text).map_err(invalid)).transpose()
}

fn sieve(query: Query, view: &View, oldest_kept: Millis) -> Result<Sieve, ApiError> {
    let since = time(query, "since")?;
    let until = time(query, "until")?;
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(ApiError::bad_request("'since' must not be later than 'until'."));
    }
    let rounded_up = |time: Timestamp| time.as_millisecond() + Millis::from(time.subsec_nanosecond() % 1_000_000 > 0);
    let bad_cursor = |_| ApiError::bad_request("'after' must be the cursor of a page.");
    let groups = view.footholds.iter().map(search_index::groups_within);
    let all_groups = groups.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()));
    Ok(Sieve {
        groups: all_groups.unwrap_or(0..=0),
        since: since.map_or(0, rounded_up).max(oldest_kept),
        until: until.map_or(NEVER, Timestamp::as_millisecond),
        after: query.get("after")?.map_or(Ok(0), |cursor| cursor.parse().map_err(bad_cursor))?,
        principal: query.get("principal")?.map(Into::into),
        resource_type: query.get("type")?.map(Into::into),
        change: query.get("change")?.map(|change| change.parse()).transpose()?,
    })
}

/// A stapled resource is known by its staple.
fn subject(
    catalog: &Catalog,
    caller: &Caller,
    query: Query,
    scope: &ResourceId,
) -> Result<Option<ResourceId>, ApiError> {
    let Some(id) = query.get("id")? else { return Ok(None) };
    let id: ResourceId = id.parse()?;
    let id = catalog.visible_staple(caller, &id).unwrap_or(&id).clone();
    if !is_within(id.key(), scope.key()) {
        return Err(ApiError::bad_request(format!("'id' must lie in {scope}.")));
    }
    Ok(Some(id))
}

/// The indexes to walk, one after the other.
fn trails(view: &View, subject: Option<&ResourceId>, sieve: &Sieve) -> Vec<Trail> {
    let group = view.footholds.first().and_then(ResourceId::group_key);
    let is_in_one_group = group.is_some() && view.footholds.iter().all(|scope| scope.group_key() == group);
    match (subject, view.footholds.first(), &sieve.principal) {
        (Some(subject), ..) => vec![Trail::Subject(subject.clone())],
        (_, Some(foothold), _) if is_in_one_group => vec![Trail::Group(foothold.clone())],
        (.., Some(principal)) => vec![Trail::Principal(principal.clone()), Trail::Unhashed],
        _ => vec![Trail::All],
    }
}

/// Not every Reader reads every record, and a role in a plane shows nothing of an earlier plane of that name.
fn may_know(catalog: &Catalog, caller: &Caller, id: &ResourceId, number: i64, time: Timestamp) -> bool {
    let plane = catalog.record(Kind::Plane, id.plane_key());
    let is_of_this_plane = plane.is_some_and(|plane| plane.was_there_for(number, time));
    let is_readable = Kind::of(id).is_none() || caller.may(catalog, id, "read");
    is_readable && (is_of_this_plane || caller.is_admin())
}

pub async fn list(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let view = View::new(&store.catalog(), &call.caller, scope)?;
    let query = call.query();
    let top = query.top()?;
    let sieve = sieve(query, &view, store.activity_start())?;
    let subject = subject(&store.catalog(), &call.caller, query, scope)?;
    let position = query.position()?;
    let mut before = match &position {
        Some(position) => position.parse().map_err(|_| bad_skip_token())?,
        None if sieve.until == NEVER => i64::MAX,
        None => store.first_number_after(sieve.until).await?,
    };

    let mut trails = trails(&view, subject.as_ref(), &sieve).into_iter().peekable();
    let mut value = Vec::new();
    let mut cursor = None;
    let mut step = top + 1;
    let mut limit = top + 1;
    let mut spent = 0;
    let mut bytes = 0;
    'filling: while let Some(trail) = trails.peek()
        && spent < BUDGET
    {
        let stretch = store.activity(trail, &sieve, before, step, limit).await?;
        if stretch.entries.len() == limit {
            limit = (4 * limit).min(MAX_READ_AT_ONCE + 1);
        }
        let newest = *cursor.get_or_insert(stretch.counters.number);
        before = before.min(newest + 1);
        spent += step + COST_OF_READING * stretch.entries.len();
        let catalog = store.catalog();
        for (number, home, entry) in stretch.entries {
            let is_wanted = sieve.passes(&entry) && subject.as_ref().is_none_or(|subject| *subject == home);
            let is_shown = is_wanted
                && view.shows_change(&catalog, &home, number, entry.time)
                && may_know(&catalog, &call.caller, &home, number, entry.time);
            if is_shown && (value.len() == top || bytes >= PAGE_BYTES) {
                break 'filling;
            }
            before = number;
            if is_shown {
                bytes += [&entry.before, &entry.after].into_iter().flatten().map(|it| it.get().len()).sum::<usize>();
                value.push(entry);
            }
        }
        match stretch.rest {
            Some(rest) => {
                before = rest;
                step = MAX_STEP.min(4 * step);
            }
            None => drop(trails.next()),
        }
    }
    let has_more = trails.peek().is_some();
    // A scope that has gone still tells of its past.
    if value.is_empty() && !has_more && position.is_none() && query.get("after")?.is_none() {
        store.catalog().require_scope(scope)?;
    }
    let next_link = has_more.then(|| query.next_link(&(call.url(scope) + "/activity"), &before.to_string()));
    Ok(message::ok(&Page { value, next_link, cursor: cursor.map(|cursor| cursor.to_string()) }))
}
