//! The existing resources that break a policy.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::{inventory, records};
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Item, Page, ResourceId};
use crate::sdk::violation::Violation;
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::counting::counted_type;
use crate::server::model::policies::Subject;
use crate::server::model::policy::Policy;
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy};

const READS_AT_ONCE: usize = 16;
/// Groups are paged after resources, by links that have this parameter.
const GROUPS: &str = "groups";

/// Each page covers a page of the inventory, so it may be empty though more follow.
pub async fn list(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.refresh().await?;
    let find = |catalog: &Catalog| {
        call.caller.require(catalog, id, "read")?;
        catalog.get::<Policy>(id.key()).cloned().ok_or_else(|| ApiError::not_found(id).about(id))
    };
    let policy = Arc::new(proxy.store.look_up(find).await?);
    let scope = id.parent().ok_or_else(|| ApiError::not_found(id))?;
    let url = call.url(id) + "/violations";
    let is_at_groups = !policy.judges_resources() || call.query().flag(GROUPS)? == Some(true);
    let Page { value: mut items, mut next_link, .. } =
        if is_at_groups { groups(proxy, call, &scope, &url)? } else { resources(proxy, call, &scope, &url).await? };
    if next_link.is_none() && !is_at_groups && policy.judges_groups() {
        next_link = Some(format!("{url}?{GROUPS}=true&{}", call.query().without(&["$skipToken", "skipToken", GROUPS])));
    }
    items.retain(|item| item.staple.is_none() && policy.judges(&counted_type(&item.id)));

    let own = policy.clone();
    let reads_properties = compute::run(call.caller.identity(), 0, move || Ok(own.reads_properties())).await?;
    let review = Review { proxy, call, policy, reads_properties, deadline: proxy.deadline() };
    let verdicts: Vec<_> = items.into_iter().map(|item| review.judge(item)).collect();
    let violations: Vec<_> = stream::iter(verdicts).buffered(READS_AT_ONCE).collect().await;
    Ok(message::ok(&Page::new(violations.into_iter().flatten().collect(), next_link)))
}

async fn resources(proxy: &Proxy, call: &Call, scope: &ResourceId, url: &str) -> Result<Page<Item>, ApiError> {
    let listed = inventory::list(&proxy.store, call, scope).await?;
    let page: Page<Item> = serde_json::from_slice(listed.body()).map_err(ApiError::internal)?;
    let query = page.next_link.as_ref().and_then(|link| link.split_once('?'));
    Ok(Page::new(page.value, query.map(|(_, query)| format!("{url}?{query}"))))
}

fn groups(proxy: &Proxy, call: &Call, scope: &ResourceId, url: &str) -> Result<Page<Item>, ApiError> {
    let catalog = proxy.store.catalog();
    let may_read = |id: &ResourceId| call.caller.may(&catalog, id, "read");
    if let Some(group) = catalog.record(Kind::Group, scope.key()) {
        return Ok(Page::new(may_read(scope).then(|| group.item()).into_iter().collect(), None));
    }
    let page = records::page(call, &catalog, Kind::Group, scope.key(), url, may_read)?;
    Ok(Page::new(page.value.iter().map(|group| group.item()).collect(), page.next_link))
}

struct Review<'a> {
    proxy: &'a Proxy,
    call: &'a Call,
    policy: Arc<Policy>,
    reads_properties: bool,
    deadline: Instant,
}

impl Review<'_> {
    async fn judge(&self, item: Item) -> Option<Violation> {
        match self.objection(&item).await {
            Ok(reason) => Some(Violation { item, is_checked: true, reason: reason? }),
            Err(cause) => Some(Violation { item, is_checked: false, reason: format!("It was not checked. {cause}") }),
        }
    }

    async fn objection(&self, item: &Item) -> Result<Option<String>, String> {
        let Self { proxy, call, deadline, .. } = self;
        let is_listed_in_part = self.reads_properties || item.truncated;
        let body = if is_listed_in_part && !item.id.is_scope() {
            let shown = proxy.read_resource(&item.id, "", &call.origin, *deadline).await;
            let shown = shown.map_err(|cause| cause.to_string())?;
            shown.ok_or("It is listed, but its provider answers 404.")?.body
        } else {
            message::to_json(item).into()
        };
        let subject = Subject::of(&proxy.store.catalog(), &item.id);
        let policy = self.policy.clone();
        let deadline = *deadline;
        let bytes = body.len();
        let judge = move || {
            let facts = subject.facts(message::parse(&body)?, None);
            Ok((Instant::now() < deadline).then(|| policy.objection(&facts)))
        };
        let judged =
            compute::run(call.caller.identity(), bytes, judge).await.map_err(|error| error.detail.to_string())?;
        judged.ok_or_else(|| "This page has used up its time; ask for a smaller one.".to_owned())
    }
}
