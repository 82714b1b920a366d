//! What registering a manifest would change, found without changing anything.

use std::collections::BTreeSet;

use http::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{Client, Error};
use super::manifest::Manifest;
use super::registration::{ApiVersion, ResourceType, ServedBy};
use crate::arm::pointer::{dotted, step};
use crate::arm::{ApiError, ErrorDetail, ResourceId};

/// What [`Client::register`] would do with a manifest.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RegistrationPlan {
    /// The provider's namespace.
    pub name: String,
    /// Empty if it is registered just so.
    pub changes: Vec<RegistrationChange>,
    /// The resources of the built-in provider that a new or changed schema would refuse.
    pub misfits: Vec<Misfit>,
    /// How many comparisons of a resource with a schema the caller lacks the rights for.
    pub unchecked: usize,
    /// The schemas that were compared with no resource, since an outside provider holds those.
    pub unchecked_schemas: Vec<String>,
}

/// A new type or version, or one field that would change.
#[derive(Clone, Debug, Serialize)]
pub struct RegistrationChange {
    /// Such as `location`, `carts` or `carts 2025-01-01`.
    pub subject: String,
    /// Empty if the whole subject is new.
    pub field: String,
    /// `null` if there was none.
    pub before: Value,
    /// `null` if it is taken away.
    pub after: Value,
}

/// A stored resource that does not fit a schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Misfit {
    /// The resource.
    pub id: ResourceId,
    /// The version whose schema it is.
    pub api_version: String,
    /// The refusal that a new resource like it would get.
    pub error: ErrorDetail,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MisfitPage {
    pub value: Vec<Misfit>,
    pub unchecked: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_link: Option<String>,
}

/// Properties as the server would store them, without what it adds.
fn normal<T: DeserializeOwned + Serialize>(properties: &Value) -> Result<Value, ApiError> {
    if properties.is_null() {
        return Ok(Value::Null);
    }
    let mut normal = json!(T::deserialize(properties).map_err(ApiError::internal)?);
    json_patch::merge(&mut normal, &json!({"iconHash": null, "deprecatedSince": null}));
    Ok(normal)
}

fn addresses_of(location: &Value) -> Value {
    match (&location["address"], &location["addresses"]) {
        (Value::Null, Value::Null) => json!([]),
        (Value::Null, several) => several.clone(),
        (only, _) => json!([only]),
    }
}

fn is_offered(location: &Value, name: &str, version: &str) -> bool {
    let mut offered = location["resourceTypes"].as_object().into_iter().flatten();
    offered.any(|(known, versions)| known.eq_ignore_ascii_case(name) && versions["apiVersions"].get(version).is_some())
}

impl RegistrationPlan {
    fn compare(&mut self, subject: &str, pointer: &str, before: &Value, after: &Value) {
        if let (Value::Object(old), Value::Object(new)) = (before, after) {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                self.compare(subject, &step(pointer, name), &before[name], &after[name]);
            }
        } else if before != after {
            let (before, after) = (before.clone(), after.clone());
            self.changes.push(RegistrationChange { subject: subject.into(), field: dotted(pointer), before, after });
        }
    }

    /// Returns who would serve the types. With no address, only the server knows whether it has a default provider.
    fn compare_location(&mut self, manifest: &Manifest, stored: &Value) -> ServedBy {
        let before = addresses_of(stored);
        let after = manifest.location.values().next().map_or(before.clone(), |addresses| json!(addresses));
        if stored.is_null() {
            self.compare("location", "", stored, &json!({"addresses": after}));
        } else {
            self.compare("location", "/addresses", &before, &after);
        }
        if let Some(token) = &manifest.token {
            let after = if token.is_empty() { Value::Null } else { json!("(as given)") };
            self.compare("location", "/token", &json!("(hidden, if any)"), &after);
        }
        match stored["servedBy"].as_str() {
            _ if after != json!([]) => ServedBy::Address,
            Some("DefaultProvider") => ServedBy::DefaultProvider,
            _ => ServedBy::BuiltIn,
        }
    }
}

impl Client {
    /// Compares a manifest with what is registered, and its new schemas with the resources that `ucp` itself holds.
    pub async fn plan_registration(&self, manifest: &Manifest) -> Result<RegistrationPlan, Error> {
        self.plan(manifest, true).await
    }

    /// Only the changes, which takes no look at any resource.
    pub async fn registration_changes(&self, manifest: &Manifest) -> Result<Vec<RegistrationChange>, Error> {
        Ok(self.plan(manifest, false).await?.changes)
    }

    async fn plan(&self, manifest: &Manifest, with_misfits: bool) -> Result<RegistrationPlan, Error> {
        let mut plan = RegistrationPlan { name: manifest.namespace.clone(), ..Default::default() };
        let provider = self.registration(&manifest.namespace)?;
        let location = self.stored(&provider.join("locations/global")?).await?;
        let served_by = plan.compare_location(manifest, &location);
        #[cfg(feature = "schema")]
        super::registering::check_schemas(manifest, served_by)?;

        for (name, declared) in &manifest.types {
            let id = provider.join(&format!("resourcetypes/{name}"))?;
            let old_type = self.stored(&id).await?;
            let new_type = json!(self.keeping_default(&id, declared, &old_type).await?);
            plan.compare(name, "", &normal::<ResourceType>(&old_type)?, &normal::<ResourceType>(&new_type)?);

            let may_refuse_some = !old_type.is_null() && declared.validate != Some(false);
            for (version, described) in &declared.api_versions {
                let subject = format!("{name} {version}");
                let version_id = id.join(&format!("apiversions/{version}"))?;
                let old = self.stored(&version_id).await?;
                let new = described.properties(served_by, &old);
                plan.compare(&subject, "", &normal::<ApiVersion>(&old)?, &normal::<ApiVersion>(&new)?);
                if !old.is_null() {
                    plan.compare(&subject, "/offered", &is_offered(&location, name, version).into(), &true.into());
                }

                let is_new_rule = old["schema"] != new["schema"] || old_type["validate"] == false;
                if !with_misfits || !may_refuse_some || !is_new_rule {
                    continue;
                }
                if location["servedBy"] == "BuiltIn" {
                    self.find_misfits(&version_id, &new["schema"], &mut plan).await?;
                } else {
                    plan.unchecked_schemas.push(subject);
                }
            }
        }
        Ok(plan)
    }

    /// A record's properties; `null` if there is no such record.
    async fn stored(&self, id: &ResourceId) -> Result<Value, Error> {
        Ok(self.record(id).await?.map(|mut record| record["properties"].take()).unwrap_or_default())
    }

    async fn find_misfits(
        &self,
        version: &ResourceId,
        schema: &Value,
        plan: &mut RegistrationPlan,
    ) -> Result<(), Error> {
        let body = json!({"schema": schema});
        let mut next = Some(format!("{}/listMisfits", version.url_path()));
        while let Some(target) = next {
            let page: MisfitPage = self.call(Method::POST, &target, Some(&body)).await?;
            plan.misfits.extend(page.value);
            plan.unchecked += page.unchecked;
            next = page.next_link;
        }
        Ok(())
    }
}
