//! Registering a manifest with a server.

use serde_json::{Map, Value, json};

use super::client::{Client, Error, WriteOptions};
use super::manifest::{Manifest, TypeManifest, VersionManifest};
use super::registration::ServedBy;
use crate::arm::{ApiError, ResourceId};

impl TypeManifest {
    /// What `stored` declares that this leaves out or, for the default version, moves.
    fn withdrawals(&self, stored: &Value) -> Vec<String> {
        let declared = json!(self);
        let is_declared = |value: &Value| !value.is_null() && *value != json!([]);
        let mut withdrawn = Vec::new();
        for field in ["description", "capabilities", "icon", "tracked", "stateful", "replacedIf", "childTypes"] {
            if is_declared(&stored[field]) && declared[field].is_null() {
                withdrawn.push(format!("no longer declares {field}"));
            }
        }
        if stored["completedByOperator"] == true && !self.completed_by_operator {
            withdrawn.push("no longer declares completedByOperator".into());
        }
        if stored["protectWhileUsed"] == true && !self.protect_while_used {
            withdrawn.push("no longer declares protectWhileUsed".into());
        }
        if stored["dryRun"] == true && !self.dry_run {
            withdrawn.push("no longer declares dryRun".into());
        }
        if stored["validate"] == false && self.validate.is_none() {
            withdrawn.push("no longer declares validate: false, so bodies must fit its schemas".into());
        }
        if let Some(old) = stored["defaultApiVersion"].as_str()
            && let Some(new) = &self.default_api_version
            && old != new
        {
            withdrawn.push(format!("has the defaultApiVersion {new} in place of {old}"));
        }
        withdrawn
    }
}

impl VersionManifest {
    /// The record of this version. It keeps the deprecation of `stored`, unless it says something of that itself.
    pub(super) fn properties(&self, served_by: ServedBy, stored: &Value) -> Value {
        let Self { schema, deprecated, deprecation_warning, sunset } = self;
        let schema =
            if served_by == ServedBy::DefaultProvider { with_radius_properties(schema) } else { json!(schema) };
        let given = json!({"deprecated": deprecated, "deprecationWarning": deprecation_warning, "sunset": sunset});
        let is_silent = deprecated.is_none() && deprecation_warning.is_none() && sunset.is_none();
        let source = if is_silent { stored } else { &given };
        let mut properties = json!({"schema": schema});
        for field in ["deprecated", "deprecationWarning", "sunset"] {
            if !matches!(source[field], Value::Null | Value::Bool(false)) {
                properties[field] = source[field].clone();
            }
        }
        properties
    }
}

/// The PUT of one API version.
struct VersionWrite {
    id: ResourceId,
    body: Value,
    /// The schema that it replaces, or null.
    old_schema: Value,
}

impl Client {
    /// New versions come first, since one of them may take over another's secrets.
    async fn version_writes(
        &self,
        owner: &ResourceId,
        declared: &TypeManifest,
        served_by: ServedBy,
    ) -> Result<Vec<VersionWrite>, Error> {
        let mut writes = Vec::new();
        for (version, described) in &declared.api_versions {
            let id = owner.join(&format!("apiversions/{version}"))?;
            let stored = self.record(&id).await?.unwrap_or_default();
            let body =
                json!({"location": "global", "properties": described.properties(served_by, &stored["properties"])});
            writes.push(VersionWrite { id, body, old_schema: stored["properties"]["schema"].clone() });
        }
        writes.sort_by_key(|write| !write.old_schema.is_null());
        Ok(writes)
    }

    /// Has a schema that would show secrets refused before anything is written.
    #[cfg(feature = "schema")]
    async fn check_secrets(&self, writes: &[VersionWrite], options: &WriteOptions) -> Result<(), Error> {
        let schemas: Vec<_> = writes.iter().map(|write| write.body["properties"]["schema"].clone()).collect();
        for VersionWrite { id, body, old_schema } in writes {
            // Only the server knows the other versions, and whether there are resources.
            if crate::schema::exposure::exposed_field(old_schema, &schemas).is_some() {
                self.dry_run().put(id, crate::RECORD_VERSION, body, options).await?;
            }
        }
        Ok(())
    }

    /// What registering a manifest would take from the types' present declarations, as sentences.
    pub async fn withdrawals(&self, manifest: &Manifest) -> Result<Vec<String>, Error> {
        let namespace = &manifest.namespace;
        let mut sentences = Vec::new();
        for (name, declared) in &manifest.types {
            let id = self.registration(namespace)?.join(&format!("resourcetypes/{name}"))?;
            let stored = self.record(&id).await?.unwrap_or_default();
            let withdrawn = declared.withdrawals(&stored["properties"]);
            sentences.extend(withdrawn.iter().map(|change| format!("{namespace}/{name} {change}.")));
        }
        Ok(sentences)
    }

    /// Versions stay registered when a manifest leaves them out, so the default among them stays too.
    pub(super) async fn keeping_default(
        &self,
        id: &ResourceId,
        declared: &TypeManifest,
        stored: &Value,
    ) -> Result<TypeManifest, Error> {
        let mut declared = declared.clone();
        if declared.default_api_version.is_none()
            && let Some(default) = stored["defaultApiVersion"].as_str()
            && self.record(&id.join(&format!("apiversions/{default}"))?).await?.is_some()
        {
            declared.default_api_version = Some(default.into());
        }
        Ok(declared)
    }

    /// Registers a manifest's types beside those that the provider has, and returns who serves them.
    /// `allow_removal` names the types whose protection may be weakened.
    /// A type keeps its default version unless the manifest names one. [`Self::withdrawals`] are logged as warnings.
    pub async fn register(&self, manifest: &Manifest, allow_removal: &[ResourceId]) -> Result<ServedBy, Error> {
        let provider = self.registration(&manifest.namespace)?;
        let location = provider.join("locations/global")?;
        if self.record(&provider).await?.is_none() {
            self.put_record(&provider, json!({})).await?;
        }
        let mut old = match self.record(&location).await? {
            Some(mut record) => record["properties"].take(),
            None => json!({"resourceTypes": {}}),
        };
        let mut offered = old["resourceTypes"].take();
        let (address, addresses) = match manifest.location.values().next().map(Vec::as_slice) {
            None => (old["address"].clone(), old["addresses"].clone()),
            Some([]) => (Value::Null, Value::Null),
            Some([only]) => (json!(only), Value::Null),
            Some(several) => (Value::Null, json!(several)),
        };
        let put_location = async |client: &Self, offered: &Value| {
            let mut properties = json!({"address": address, "token": manifest.token, "resourceTypes": offered});
            if !addresses.is_null() {
                properties["addresses"] = addresses.clone();
            }
            let stored = client.put_record(&location, properties).await?;
            serde_json::from_value::<ServedBy>(stored["properties"]["servedBy"].clone())
                .map_err(|error| Error::from(ApiError::internal(error)))
        };
        // Who serves a type decides how its schemas are read, so the location comes first too. But a provider that
        // moves is only checked now, so that it stays where it is if anything is refused.
        let was_outside = !old["servedBy"].is_null() && old["servedBy"] != json!(ServedBy::BuiltIn);
        let has_address = !address.is_null() || !addresses.is_null();
        let moves = was_outside && has_address && (address != old["address"] || addresses != old["addresses"]);
        let first_writer = if moves { &self.dry_run() } else { self };
        let served_by = put_location(first_writer, &offered).await?;
        #[cfg(feature = "schema")]
        check_schemas(manifest, served_by)?;
        let mut types = Vec::new();
        for (name, declared) in &manifest.types {
            let id = provider.join(&format!("resourcetypes/{name}"))?;
            let options = WriteOptions {
                allow_removal: allow_removal.iter().filter(|allowed| **allowed == id).cloned().collect(),
                ..Default::default()
            };
            let versions = self.version_writes(&id, declared, served_by).await?;
            #[cfg(feature = "schema")]
            if served_by == ServedBy::BuiltIn {
                self.check_secrets(&versions, &options).await?;
            }
            types.push((name, declared, id, options, versions));
        }
        for (name, declared, id, options, versions) in types {
            let stored = self.record(&id).await?.unwrap_or_default();
            let properties = self.keeping_default(&id, declared, &stored["properties"]).await?;
            // A new `replacedIf` path may name a field that only the new schemas have, so it follows them.
            let mut first = json!({"properties": properties});
            if let Some(Value::Array(paths)) = first["properties"].get_mut("replacedIf") {
                let known = stored["properties"]["replacedIf"].as_array();
                paths.retain(|path| known.is_some_and(|known| known.contains(path)));
            }
            // Likewise, it is the new schemas that must be fit to enforce.
            if stored["properties"]["validate"] == false {
                first["properties"]["validate"] = false.into();
            }
            self.put(&id, crate::RECORD_VERSION, &first, &options).await?;
            for change in declared.withdrawals(&stored["properties"]) {
                tracing::warn!("{}/{name} {change}", manifest.namespace);
            }
            for version in &versions {
                self.put(&version.id, crate::RECORD_VERSION, &version.body, &options).await?;
                let mut known = offered.as_object().into_iter().flat_map(Map::keys);
                let spelled = known.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).clone();
                offered[spelled]["apiVersions"][version.id.name()] = json!({});
            }
            let whole = json!({"properties": properties});
            if whole != first {
                self.put(&id, crate::RECORD_VERSION, &whole, &options).await?;
            }
        }
        put_location(self, &offered).await
    }
}

/// The server refuses such a schema too, but only once the types before it are registered.
#[cfg(feature = "schema")]
pub(super) fn check_schemas(manifest: &Manifest, served_by: ServedBy) -> Result<(), ApiError> {
    for (name, declared) in &manifest.types {
        if declared.validate == Some(false) && served_by != ServedBy::BuiltIn {
            continue;
        }
        for (version, VersionManifest { schema, .. }) in &declared.api_versions {
            if let Err(error) = crate::schema::Schema::compile(schema) {
                let cause = error.detail.message.trim_start_matches(crate::arm::message::INVALID);
                let joint = if cause.starts_with("schema") { "." } else { ": " };
                return Err(ApiError::bad_request(format!("types.{name}.apiVersions.{version}{joint}{cause}")));
            }
        }
    }
    Ok(())
}

/// Radius's dynamic provider needs these in every schema, and `rad` adds them when it loads a manifest.
fn with_radius_properties(schema: &Map<String, Value>) -> Value {
    let text = json!({"type": "string"});
    let fields = json!({"source": text, "disableDefaultEnvVars": {"type": "boolean"}});
    let connection = json!({"type": "object", "required": ["source"], "properties": fields});
    let mut merged = json!({"properties": {
        "application": text, "environment": text, "codeReference": text,
        "connections": {"type": "object", "additionalProperties": connection},
    }});
    json_patch::merge(&mut merged, &json!(schema));
    let declared = merged["required"].as_array().into_iter().flatten().filter(|name| *name != "environment").cloned();
    merged["required"] = declared.chain([json!("environment")]).collect();
    merged
}
