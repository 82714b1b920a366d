//! What deleting a group would remove. It asks the providers, and records nothing.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{Context, SHA256};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use crate::arm::{ApiError, ErrorDetail, ResourceId, Verb};
use crate::sdk::summary::DeletionPreview;
use crate::server::api::records::stacks;
use crate::server::jobs::deletion::coverage::{Coverage, life, records_in, stacks_in};
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::provider_key;
use crate::server::model::protection::{Confirmed, locked};
use crate::server::model::record::Record;
use crate::server::model::references::add_visible;
use crate::server::proxy::{Call, Proxy, guard, listing};
use crate::server::store::KeyRange;

const ROWS_AT_ONCE: usize = 1000;
const MAX_NAMED: usize = 10_000;

/// A preview in the making.
pub struct Survey<'a> {
    proxy: &'a Proxy,
    call: &'a Call,
    group: &'a ResourceId,
    preview: DeletionPreview,
    coverage: Coverage,
    digest: Context,
    /// The keys of the providers that have rows or operations in the group.
    providers: BTreeSet<String>,
    listed: Vec<ResourceId>,
    unlisted: Vec<ResourceId>,
    undeclared: BTreeSet<String>,
    /// Why retained children may be unknown, which stops a deletion.
    listing_errors: Vec<ErrorDetail>,
    is_forbidden: bool,
}

fn unlistable(cause: &ErrorDetail) -> ErrorDetail {
    let message =
        format!("Stateful children could not be listed, and would go with their parents. Retry later. {cause}");
    ErrorDetail::new("Conflict", message)
}

impl<'a> Survey<'a> {
    /// Begins with what the inventory has.
    pub async fn of(proxy: &'a Proxy, call: &'a Call, group: &'a Record) -> Result<Self, ApiError> {
        let mut survey = Self {
            proxy,
            call,
            group: &group.id,
            preview: DeletionPreview::default(),
            coverage: Coverage::default(),
            digest: Context::new(&SHA256),
            providers: BTreeSet::new(),
            listed: Vec::new(),
            unlisted: Vec::new(),
            undeclared: BTreeSet::new(),
            listing_errors: Vec::new(),
            is_forbidden: false,
        };
        survey.mark(&life(group));
        let mut resources = proxy.store.pending(KeyRange::below(group.id.key()));
        while let Some(pending) = resources.try_next().await? {
            survey.providers.insert(provider_key(&pending.id));
        }
        let mut rows = proxy.store.rows(KeyRange::below(group.id.key()));
        while let Some(row) = rows.try_next().await? {
            let id = row.item.home();
            survey.providers.insert(provider_key(id));
            survey.coverage.add_row(&row);
            if !proxy.store.catalog().is_spared_staple(id) {
                survey.add_resource(id, row.number);
                survey.listed.push(row.item.id);
            }
        }
        survey.add_stapled_children();
        survey.add_records();
        for (id, version) in stacks_in(&proxy.store, &group.id).await? {
            survey.mark(&format!("{} {version}", id.key()));
            survey.coverage.add_stack(version);
            let (stack, _) = stacks::load(&proxy.store, &id).await?;
            survey.name_record(&proxy.store.catalog(), &stack.map_or(id, |stack| stack.id));
        }
        Ok(survey)
    }

    /// Adds what was made behind our back.
    pub async fn ask_providers(&mut self) -> Result<(), ApiError> {
        let ask = |provider| listing::in_group(self.proxy, provider, self.group, &self.call.origin);
        let listings = try_join_all(self.providers.iter().map(String::as_str).map(ask).collect::<Vec<_>>()).await?;
        let unknown_children = listings.iter().filter(|listing| listing.may_lack_children);
        self.listing_errors.extend(unknown_children.filter_map(|listing| listing.trouble.as_ref()).map(unlistable));
        let mut listed: Vec<_> = listings.into_iter().flat_map(|listing| listing.ids).collect();
        listed.extend(self.proxy.store.catalog().staples_to_delete(self.group));
        let mut unlisted = BTreeMap::new();
        for ids in listed.chunks(ROWS_AT_ONCE) {
            let rows = self.proxy.store.reader().await?.listed(ids).await?;
            unlisted.extend(ids.iter().filter(|id| !rows.contains_key(id.key())).map(|id| (id.key(), id)));
        }
        // These are the surprises, so they come first.
        let known = std::mem::take(&mut self.preview.resources);
        for id in unlisted.into_values() {
            self.coverage.add_unlisted(id);
            self.add_resource(id, 0);
            self.unlisted.push(id.clone());
        }
        self.preview.resources.extend(known);
        self.preview.resources.truncate(MAX_NAMED);
        Ok(())
    }

    /// Ends by finding what stands in the way.
    pub async fn finish(self, confirmed: &Confirmed) -> Result<(DeletionPreview, Coverage), ApiError> {
        let Self { proxy, call, group, mut preview, .. } = self;
        preview.undeclared_types.extend(self.undeclared);
        if self.is_forbidden {
            preview.blockers.push(*call.caller.refusal("reading and deleting every resource", group).detail);
            return Ok((preview, self.coverage));
        }
        preview.digest = hex::encode(self.digest.finish());
        preview.blockers.extend(self.listing_errors);
        for (record, lock) in proxy.store.catalog().locks_against(group, Verb::Delete) {
            preview.blockers.push(locked(record, lock));
        }
        preview.blockers.extend(proxy.reasons_in_use(&call.caller, group, group).await?);
        let dangling = proxy.store.references_into(group, &self.listed, MAX_NAMED).await?;
        preview.dangling.truncated = dangling.len() > MAX_NAMED;
        add_visible(&mut preview.dangling, &proxy.store.catalog(), &call.caller, dangling);
        let mut candidates = guard::stateful_below(proxy, group, confirmed, true).await?;
        candidates.extend(self.unlisted);
        preview.blockers.extend(guard::retained_among(proxy, candidates, confirmed, &call.origin).await?);
        Ok((preview, self.coverage))
    }

    fn mark(&mut self, text: &str) {
        self.digest.update(&(text.len() as u64).to_be_bytes());
        self.digest.update(text.as_bytes());
    }

    fn add_resource(&mut self, id: &ResourceId, row_number: i64) {
        self.mark(&format!("{} {row_number}", id.key()));
        self.preview.count += 1;
        let catalog = self.proxy.store.catalog();
        // Its blockers and its failure would name the resource, so it takes the right to read too.
        if !["read", "delete"].iter().all(|verb| self.call.caller.may(&catalog, id, verb)) {
            self.is_forbidden = true;
            return;
        }
        let id = catalog.resource_behind(id);
        if catalog.declared(id).is_none_or(|declared| declared.stateful.is_none()) {
            self.undeclared.insert(id.resource_type().split('/').take(2).collect::<Vec<_>>().join("/"));
        }
        if self.preview.resources.len() < MAX_NAMED {
            self.preview.resources.push(id.clone());
        }
    }

    /// Their provider removes them with their parents. Another team's staple is not shown, and takes no right.
    fn add_stapled_children(&mut self) {
        let catalog = self.proxy.store.catalog();
        for staple in catalog.staples_deleted_with_parents(self.group) {
            if self.call.caller.may(&catalog, &staple.id, "read") && self.preview.resources.len() < MAX_NAMED {
                self.preview.count += 1;
                self.preview.resources.push(catalog.resource_behind(&staple.id).clone());
            }
        }
    }

    fn add_records(&mut self) {
        let catalog = self.proxy.store.catalog();
        for record in records_in(&catalog, self.group) {
            self.mark(&life(record));
            self.coverage.add_record(record);
            self.name_record(&catalog, &record.id);
        }
    }

    fn name_record(&mut self, catalog: &Catalog, id: &ResourceId) {
        if self.call.caller.may(catalog, id, "read") && self.preview.records.len() < MAX_NAMED {
            self.preview.records.push(id.clone());
        } else {
            self.preview.unnamed_records += 1;
        }
    }
}
