//! How many resources there are. The numbers that each commit keeps answer what they can; the rest reads the rows.

use std::collections::{BTreeMap, HashMap};

use super::spans::Span;
use super::{SCAN_STEP, View};
use crate::arm::filter::Filter;
use crate::arm::message::{self, Reply, to_json};
use crate::arm::query::bad_skip_token;
use crate::arm::{ApiError, Count, Item, Page, ResourceId};
use crate::sdk::registration::REGISTRY;
use crate::server::model::catalog::Catalog;
use crate::server::model::counting::{UNLISTED, counted_type};
use crate::server::model::properties::Staple;
use crate::server::model::record::Kind;
use crate::server::proxy::Call;
use crate::server::store::{Listed, Store};

type Key = Option<String>;

/// How much of the rows' text one count remembers its verdicts by.
const REMEMBERED_BYTES: usize = 1 << 20;

#[derive(PartialEq)]
enum By {
    Type,
    State,
    Group,
    Location,
    /// With the name in lower case.
    Tag(String),
}

impl By {
    fn parse(text: &str) -> Result<Self, ApiError> {
        let text = text.to_lowercase();
        match (text.as_str(), text.strip_prefix("tag:")) {
            ("type", _) => Ok(Self::Type),
            ("state", _) => Ok(Self::State),
            ("group", _) => Ok(Self::Group),
            ("location", _) => Ok(Self::Location),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Tag(name.to_owned())),
            _ => Err(ApiError::bad_request("'by' must be type, state, location, group or tag:NAME.")),
        }
    }

    fn key_of(&self, item: Item) -> Key {
        match self {
            Self::Type => Some(counted_type(&item.id).into_owned()),
            Self::State => Some(item.provisioning_state),
            Self::Group => item.home().group_key().map(str::to_owned),
            Self::Location => item.location,
            Self::Tag(name) => item.tags.into_iter().find(|(own, _)| own.to_lowercase() == *name).map(|tag| tag.1),
        }
    }

    /// Types and groups are counted in lower case, and shown as they were registered.
    fn spell(&self, catalog: &Catalog, scope: &ResourceId, key: String) -> String {
        match self {
            Self::Type => spell_type(catalog, scope, &key).unwrap_or(key),
            Self::Group => spell_group(catalog, scope, &key),
            _ => key,
        }
    }
}

fn spell_type(catalog: &Catalog, scope: &ResourceId, resource_type: &str) -> Option<String> {
    let mut stapled = catalog.each::<Staple>(scope.key()).map(|(_, staple)| staple.resource_id.resource_type());
    spell_registered_type(catalog, scope, resource_type)
        .or_else(|| stapled.find(|own| own.to_lowercase() == resource_type))
}

fn spell_registered_type(catalog: &Catalog, scope: &ResourceId, resource_type: &str) -> Option<String> {
    let mut parts = resource_type.split('/');
    let provider = format!("{}/{}/{}", scope.plane_key(), REGISTRY.to_lowercase(), parts.next()?);
    let declared = catalog.record(Kind::ResourceType, &format!("{provider}/resourcetypes/{}", parts.next()?))?;
    let spelled = [catalog.record(Kind::Provider, &provider)?.id.name(), declared.id.name()];
    Some(spelled.into_iter().chain(parts).collect::<Vec<_>>().join("/"))
}

/// The group's name, after the names of any scopes between it and `scope`.
fn spell_group(catalog: &Catalog, scope: &ResourceId, key: &str) -> String {
    let below = key.strip_prefix(scope.key()).filter(|below| !below.is_empty());
    let mut names: Vec<&str> = below.unwrap_or_default().split('/').skip(2).step_by(2).collect();
    let in_lower_case = names.pop().unwrap_or(scope.name());
    names.push(catalog.record(Kind::Group, key).map_or(in_lower_case, |group| group.id.name()));
    names.join("/")
}

/// The first keys after a position. It holds one page of them, however many there are.
struct Tally {
    after: Option<Key>,
    most: usize,
    totals: BTreeMap<Key, i64>,
    has_more: bool,
}

impl Tally {
    fn add(&mut self, key: Key, count: i64) {
        if self.after.as_ref().is_some_and(|after| key <= *after) {
            return;
        }
        *self.totals.entry(key).or_default() += count;
        if self.totals.len() > self.most {
            self.totals.pop_last();
            self.has_more = true;
        }
    }
}

pub async fn get(store: &Store, call: &Call, scope: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let mut view = View::open(store, &call.caller, scope).await?;
    let query = call.query();
    let by = By::parse(query.get("by")?.as_deref().unwrap_or("type"))?;
    let filter = query.filter()?;
    view.narrow(&store.catalog(), filter.as_ref());
    let after = query.position()?.map(|text| serde_json::from_str(&text).map_err(|_| bad_skip_token())).transpose()?;
    let mut tally = Tally { after, most: query.top()?, totals: BTreeMap::new(), has_more: false };

    let is_read_whole =
        |foothold: &ResourceId| foothold.is_scope() && call.caller.reads_all(&store.catalog(), foothold);
    let is_kept = filter.is_none() && matches!(by, By::Type | By::State | By::Group);
    if is_kept && view.footholds.iter().all(is_read_whole) {
        for foothold in &view.footholds {
            add_kept_counts(store, foothold, &by, &mut tally).await?;
            if by == By::Type {
                add_stapled_types(store, foothold, &mut tally).await?;
            }
        }
    } else {
        add_rows(store, &view, filter.as_ref(), &by, &mut tally).await?;
    }

    let last = tally.totals.keys().next_back().filter(|_| tally.has_more);
    let next_link = last.map(|last| query.next_link(&(call.url(scope) + "/resources/counts"), &to_json(last)));
    let catalog = store.catalog();
    let count = |(key, total): (Key, i64)| Count {
        key: key.map(|key| by.spell(&catalog, scope, key)),
        count: total.unsigned_abs(),
    };
    Ok(message::ok(&Page::new(tally.totals.into_iter().map(count).collect(), next_link)))
}

async fn add_kept_counts(store: &Store, scope: &ResourceId, by: &By, tally: &mut Tally) -> Result<(), ApiError> {
    let mut counts = if *by == By::Group {
        store.slow_reader().await?.counts_by_scope(scope.key()).await?
    } else {
        let counts = store.reader().await?.counts(scope.key()).await?;
        counts.into_iter().map(|count| (scope.key().to_owned(), count)).collect()
    };
    let catalog = store.catalog();
    counts.retain(|(_, count)| count.state != UNLISTED && !catalog.hides_type(scope.plane_key(), &count.resource_type));
    let mut in_no_group = 0;
    for (key, count) in counts {
        match by {
            By::Type if count.resource_type.eq_ignore_ascii_case(Kind::Staple.resource_type()) => {}
            By::Type => tally.add(Some(count.resource_type), count.total),
            By::State => tally.add(Some(count.state), count.total),
            _ => {
                in_no_group += if key == scope.key() { count.total } else { 0 };
                if catalog.record(Kind::Group, &key).is_some() {
                    in_no_group -= count.total;
                    tally.add(Some(key), count.total);
                }
            }
        }
    }
    if in_no_group > 0 {
        tally.add(None, in_no_group);
    }
    Ok(())
}

/// The kept numbers know a stapled resource by its staple's type, but lists show it with its own.
async fn add_stapled_types(store: &Store, scope: &ResourceId, tally: &mut Tally) -> Result<(), ApiError> {
    let staples: Vec<_> = store.catalog().below(Kind::Staple, scope.key(), "").map(|it| it.id.clone()).collect();
    for ids in staples.chunks(SCAN_STEP) {
        for row in store.slow_reader().await?.rows(ids).await?.into_values() {
            tally.add(By::Type.key_of(row.item), 1);
        }
    }
    Ok(())
}

/// Finds the key that a row counts under. Rows that are alike are parsed once, since that is most of the cost.
struct Judge<'a> {
    filter: Option<&'a Filter>,
    by: &'a By,
    /// By a row's traits. Nothing if more than those decide.
    verdicts: Option<HashMap<String, Option<Key>>>,
    bytes: usize,
}

impl<'a> Judge<'a> {
    fn new(filter: Option<&'a Filter>, by: &'a By) -> Self {
        let do_traits_decide = *by != By::Group && filter.is_none_or(Filter::reads_only_traits);
        Self { filter, by, verdicts: do_traits_decide.then(HashMap::new), bytes: 0 }
    }

    /// Nothing if the row does not match.
    fn key_of(&mut self, row: &Listed) -> Option<Key> {
        let judge = || {
            let item = row.item().filter(|item| self.filter.is_none_or(|filter| filter.matches(item)));
            item.map(|item| self.by.key_of(item))
        };
        let Some(verdicts) = &mut self.verdicts else { return judge() };
        let Some(traits) = row.traits() else { return judge() };
        if let Some(known) = verdicts.get(traits) {
            return known.clone();
        }
        let verdict = judge();
        if self.bytes < REMEMBERED_BYTES {
            self.bytes += traits.len();
            verdicts.insert(traits.to_owned(), verdict.clone());
        }
        verdict
    }
}

async fn add_rows(
    store: &Store,
    view: &View<'_>,
    filter: Option<&Filter>,
    by: &By,
    tally: &mut Tally,
) -> Result<(), ApiError> {
    let mut judge = Judge::new(filter, by);
    for mut span in Span::unordered(store, view, filter).await? {
        loop {
            // It is held while the rows are judged, which takes longer than reading them.
            let mut reader = store.slow_reader().await?;
            let page = span.read(&mut reader, SCAN_STEP).await?;
            let catalog = store.catalog();
            let mut last = None;
            for row in page.iter() {
                last = Some(row);
                let is_shown = view.may_read(&catalog, row.key) && !catalog.hides(row.key);
                if is_shown && let Some(key) = judge.key_of(&row) {
                    tally.add(key, 1);
                }
            }
            if page.is_last() {
                break;
            }
            if let Some(last) = last {
                span.pass(&last);
            }
        }
    }
    Ok(())
}
