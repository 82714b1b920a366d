//! Trying a schema on the stored resources of a type.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::versions::Versions;
use super::{Kinds, read};
use crate::arm::{ApiError, ResourceId, Tags};
use crate::sdk::registration::ApiVersion;
use crate::sdk::registration_plan::{Misfit, MisfitPage};
use crate::server::compiled::Compiled;
use crate::server::compute;
use crate::server::model::access::Caller;
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::stranding::registration_parts;
use crate::server::store::KeyRange;

const PAGE: usize = 500;
const PAGE_TIME: Duration = Duration::from_secs(2);

/// A type's versions as they are, and as they would be.
struct Trial {
    present: Versions,
    proposed: Versions,
}

enum Verdict {
    Fits,
    /// With the ID as it was spelled.
    Refused(ResourceId, ApiError),
    /// The caller may not see all of the resource, and a chosen schema could spell out any field.
    Hidden,
}

impl Kinds {
    /// Looks at the objects after the key `after`. Unless they are the last, it returns the key to go on from.
    pub async fn misfits(
        &self,
        caller: &Arc<Caller>,
        version: &ResourceId,
        schema: Map<String, Value>,
        after: &str,
    ) -> Result<(MisfitPage, Option<String>), ApiError> {
        let trial = Arc::new(self.trial(caller, version, schema).await?);
        let (provider, type_name, _) = registration_parts(version);
        let is_served_outside = self.store.catalog().route_to(provider).is_some_and(|route| !route.is_built_in());
        if is_served_outside {
            return Ok((MisfitPage::default(), None));
        }
        let namespace = provider.rsplit('/').next().unwrap_or_default();
        let prefix = [namespace, "/", type_name].concat();
        let mut range = KeyRange::below(&[&prefix, version.plane_key()].concat());
        range.pass(after);
        let objects = self.store.reader().await?.objects(&mut range, PAGE, |_| true).await?;

        let began = Instant::now();
        let mut page = MisfitPage::default();
        let mut last = None;
        for object in objects {
            if last.is_some() && began.elapsed() > PAGE_TIME {
                return Ok((page, last));
            }
            let id: ResourceId = object.key.strip_prefix(&prefix).unwrap_or_default().parse()?;
            let verdict = self.judge(caller, &trial, &id, object.body).await;
            match verdict.unwrap_or_else(|error| Verdict::Refused(id, error)) {
                Verdict::Fits => {}
                Verdict::Hidden => page.unchecked += 1,
                Verdict::Refused(id, error) => {
                    page.value.push(Misfit { id, api_version: version.name().to_owned(), error: error.detail.brief() });
                }
            }
            last = Some(object.key);
        }
        Ok((page, last.filter(|_| !range.is_empty())))
    }

    async fn trial(&self, caller: &Caller, id: &ResourceId, schema: Map<String, Value>) -> Result<Trial, ApiError> {
        let type_key = id.lineage().nth(3).unwrap_or_default();
        let present: Vec<_> = self.store.catalog().below(Kind::ApiVersion, type_key, "").cloned().collect();
        let content = Content::ApiVersion(ApiVersion { schema, ..Default::default() });
        let candidate = Arc::new(Record::after(None, "", id, Tags::new(), content, Timestamp::now(), 0));
        let proposed: Vec<_> = present.iter().filter(|other| other.id != *id).cloned().chain([candidate]).collect();
        let name = id.name().to_owned();
        let registered = self.compiled.clone();
        let compile = move || {
            // A schema that is only tried must not push a registered one out of the cache.
            let proposed = Versions::of(&proposed, &name, true, &Compiled::default());
            proposed.compile()?;
            Ok(Trial { present: Versions::of(&present, &name, true, &registered), proposed })
        };
        compute::run(caller.identity(), usize::MAX, compile).await
    }

    async fn judge(
        &self,
        caller: &Caller,
        trial: &Arc<Trial>,
        id: &ResourceId,
        body: String,
    ) -> Result<Verdict, ApiError> {
        if !caller.may(&self.store.catalog(), id, "read") {
            return Ok(Verdict::Hidden);
        }
        let sees_secrets = caller.may(&self.store.catalog(), id, "listSecrets/action");
        let trial = trial.clone();
        let bytes = body.len();
        let judge = move || {
            let resource = read(&body)?;
            let stored = Value::Object(resource.properties);
            if !sees_secrets && trial.present.has_secrets(&stored) {
                return Ok(Verdict::Hidden);
            }
            Ok(match trial.proposed.check_stored(resource.id.name(), &stored) {
                Ok(()) => Verdict::Fits,
                Err(error) => Verdict::Refused(resource.id, error),
            })
        };
        compute::run(caller.identity(), bytes, judge).await
    }
}
