//! The resources that a deployment comes to, checked and in the order of their dependencies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::definition::{Declared, Definition};
use super::deployment::Deployment;
use super::graph;
use super::handle::Stack;
use super::rules::{Keeper, Rules, is_authorization, is_record};
use super::spelling::{Spelling, Spellings};
use super::template::{Found, Reference, Rendered, pointer_of, sole_reference};
use super::timeouts::Timeouts;
use super::values::CheckedValues;
use crate::arm::pointer::{relative, step};
use crate::arm::text::text_of;
use crate::arm::{ResourceId, STATE, is_within};
use crate::sdk::redaction::Redaction;
use crate::sdk::stack_record::{Member, may_hold};
use crate::sdk::summary::{ProviderSummary, TypeSummary};

/// What a reference may name of a resource.
const FIELDS: [&str; 7] = ["id", "name", "type", "location", "tags", "properties", "secrets"];

/// One resource of a deployment.
pub(super) struct Wanted {
    pub key: String,
    pub id: ResourceId,
    pub version: String,
    pub rules: Arc<Rules>,
    /// The stack only reads it.
    pub is_existing: bool,
    /// Its body, with references.
    pub template: Value,
    /// Those of what was typed into its properties.
    pub spellings: Spellings,
    /// Indexes of the resources that come before it.
    pub dependencies: Vec<usize>,
    /// Whether others refer to its secrets.
    pub shares_secrets: bool,
    pub timeouts: Timeouts,
    /// As the file gives it, with no flag laid over.
    delete_timeout: Option<Duration>,
}

/// A deployment that has been checked. Each resource stands after those that it depends on.
#[derive(Default)]
pub(super) struct Resolved {
    pub resources: Vec<Wanted>,
    pub indexes: HashMap<String, usize>,
    pub outputs: Value,
    pub values: CheckedValues,
    /// The values that are never shown or written down: the sensitive ones, and those for write-only fields.
    pub secret_pointers: BTreeSet<String>,
    /// The definition without the secrets that were typed into it; nothing if the stack is being destroyed.
    pub public_definition: Option<Definition>,
    pub redaction: Redaction,
    /// By namespace, in lower case.
    pub providers: HashMap<String, ProviderSummary>,
    /// By type and API version.
    rules: HashMap<(String, String), Arc<Rules>>,
}

type Declarations<'a> = BTreeMap<&'a String, &'a Declared>;

impl Deployment {
    /// Finds every mistake that can be found without reading a resource.
    pub(super) async fn resolve(&self, stack: &Stack, members: &[Member]) -> anyhow::Result<Resolved> {
        let values = self.checked_values()?;
        let selection = self.selected()?;
        let indexes = selection.resources.keys().enumerate().map(|(index, key)| (key.to_string(), index)).collect();
        let mut resolved = Resolved { values, indexes, outputs: selection.outputs.into(), ..Resolved::default() };
        resolved.public_definition = Some(resolved.withhold(stack, self).await?);
        resolved.redaction = Redaction::of(&resolved.secret_values());

        let written_with: HashMap<_, _> = members.iter().map(|member| (&member.id, &member.api_version)).collect();
        let mut sharing_secrets = BTreeSet::new();
        let mut keys_by_id = HashMap::new();
        for (&key, &declared) in &selection.resources {
            let place = || format!("resources.{key}");
            let id = resolved.id_of(stack, key, declared, &selection.resources).with_context(place)?;
            let earlier = self.api_versions.get(key).or(written_with.get(&id).copied());
            let version = resolved.choose_version(stack, &id, declared, earlier).await.with_context(place)?;
            let rules = resolved.rules(stack, &id, &version).await.with_context(place)?;
            // What was applied once must stay open to `drift` and `rollback`, whatever its type has become.
            if self.repeated_revision().is_none() {
                check_fields(key, declared, &rules).with_context(place)?;
            }
            let template = template_of(declared);
            let dependencies = resolved.needs(declared, &template, &mut sharing_secrets).with_context(place)?;
            if let Some(other) = keys_by_id.insert(id.clone(), key) {
                bail!("resources.{other} and resources.{key} are the same resource");
            }
            let file_timeouts = declared.timeouts.or(self.definition.timeouts);
            resolved.resources.push(Wanted {
                key: key.clone(),
                id,
                version,
                rules,
                is_existing: declared.existing,
                template,
                spellings: declared.spellings.clone(),
                dependencies,
                shares_secrets: false,
                timeouts: self.timeouts.or(file_timeouts),
                delete_timeout: file_timeouts.delete,
            });
        }
        resolved.scan(&resolved.outputs, &mut BTreeSet::new(), &mut sharing_secrets).context("outputs")?;

        for (index, wanted) in resolved.resources.iter_mut().enumerate() {
            wanted.shares_secrets = sharing_secrets.contains(&index);
            for needed in wanted.id.parent().into_iter().chain(assigned_role(stack, wanted)) {
                wanted.dependencies.extend(keys_by_id.get(&needed).map(|key| resolved.indexes[*key]));
            }
        }
        resolved.sort()?;
        Ok(resolved)
    }
}

pub(super) fn template_of(declared: &Declared) -> Value {
    let location = declared.location.as_deref().unwrap_or("global");
    json!({"location": location, "tags": declared.tags, "properties": declared.properties})
}

/// Refuses what would have no effect.
fn check_fields(key: &str, declared: &Declared, rules: &Rules) -> anyhow::Result<()> {
    ensure!(!key.is_empty() && !key.contains(['.', '}']), "a key holds no dot or brace");
    let has_body = declared.location.is_some() || !declared.tags.is_empty() || !declared.properties.is_empty();
    ensure!(
        !declared.existing || !has_body,
        "an existing resource is only read, so it takes no location, tags or properties"
    );
    ensure!(declared.existing || declared.group.is_none(), "only an existing resource may be in another group");
    let is_record = rules.keeper == Keeper::Server;
    ensure!(is_record || declared.scope.is_none(), "only a lock or a role takes a scope");
    let is_global = declared.location.as_deref().is_none_or(|location| location == "global");
    ensure!(!is_record || is_global, "this type has no location");
    let spells_properties = declared.spellings.keys().all(|pointer| pointer.starts_with("/properties/"));
    ensure!(spells_properties, "spellings is for `ucp package build` to write; take it out");
    let sets_status = rules.has_reported_status() && declared.properties.contains_key("status");
    ensure!(!sets_status, "properties.status is for the type's operator to write; take it out");
    let template = template_of(declared);
    for name in declared.properties.keys() {
        let is_read_only =
            rules.keeper != Keeper::BuiltIn && rules.shape(&template, &step("/properties", name)).is("readOnly");
        ensure!(name != STATE && !is_read_only, "properties.{name} is for its provider to write; take it out");
    }
    Ok(())
}

/// The ID that the group's own definition of an assignment's role would have.
fn assigned_role(stack: &Stack, wanted: &Wanted) -> Option<ResourceId> {
    if !is_authorization(&wanted.id, "roleAssignments") {
        return None;
    }
    stack.group.resource("System.Authorization/roleDefinitions", wanted.template["properties"]["role"].as_str()?).ok()
}

/// A child is written as ARM templates do: the type A.B/parents/children with the name parent/child.
pub(super) fn resource_id(group: &ResourceId, resource_type: &str, name: &str) -> anyhow::Result<ResourceId> {
    let (namespace, types) = resource_type.split_once('/').context("a type is Namespace/type")?;
    let parts_match = name.split('/').count() == types.split('/').count();
    ensure!(parts_match, "the name must have one part for each part of the type");
    let mut path = format!("providers/{namespace}");
    for (type_name, name) in types.split('/').zip(name.split('/')) {
        path += &format!("/{type_name}/{name}");
    }
    let id = group.join(&path)?;
    ensure!(!id.is_collection(), "the name is empty");
    Ok(id)
}

impl Resolved {
    pub async fn provider(&mut self, stack: &Stack, id: &ResourceId) -> anyhow::Result<&ProviderSummary> {
        let namespace = id.route_key().0;
        if !self.providers.contains_key(namespace) {
            let provider = stack.client.provider(id.namespace()).await?;
            self.providers.insert(namespace.to_owned(), provider);
        }
        Ok(&self.providers[namespace])
    }

    pub fn type_of(&self, id: &ResourceId) -> Option<&TypeSummary> {
        self.providers.get(id.route_key().0)?.type_of(id).ok()
    }

    /// The version that the file names; else the `earlier` one, while that is offered; else the provider's default.
    async fn choose_version(
        &mut self,
        stack: &Stack,
        id: &ResourceId,
        declared: &Declared,
        earlier: Option<&String>,
    ) -> anyhow::Result<String> {
        if is_record(id) {
            return Ok(crate::RECORD_VERSION.into());
        }
        let provider = self.provider(stack, id).await?;
        let versions = &provider.type_of(id)?.api_versions;
        let still_offered = earlier.filter(|version| versions.contains_key(*version));
        let version = match declared.api_version.as_ref().or(still_offered) {
            Some(version) => version.as_str(),
            None => provider.default_version(id)?,
        };
        ensure!(versions.contains_key(version), "{} has no API version {version}", declared.resource_type);
        Ok(version.to_owned())
    }

    pub async fn rules(&mut self, stack: &Stack, id: &ResourceId, version: &str) -> anyhow::Result<Arc<Rules>> {
        let key = (id.resource_type(), version.to_owned());
        if let Some(known) = self.rules.get(&key) {
            return Ok(known.clone());
        }
        let rules =
            if is_record(id) { Rules::of_record(id) } else { Rules::of(self.provider(stack, id).await?, id, version)? };
        Ok(self.rules.entry(key).or_insert(rules.into()).clone())
    }

    /// The secret values, also as they were typed.
    pub fn secret_values(&self) -> Vec<Value> {
        let mut secrets = Vec::new();
        for pointer in &self.secret_pointers {
            secrets.extend(self.values.values.pointer(pointer).cloned());
            secrets.extend(self.values.spellings.get(pointer).map(|typed| json!(typed)));
        }
        secrets
    }

    pub fn value(&self, path: &str) -> anyhow::Result<Found> {
        let CheckedValues { values, sensitive, withheld, spellings, with_type } = &self.values;
        let pointer = pointer_of(path);
        let withheld = relative(withheld, &pointer);
        if withheld == [""] {
            return Ok(Found::withheld());
        }
        let value = values.pointer(&pointer).context("no such value was given; use --set or --values")?;
        let inside = spellings.iter().filter(|(other, _)| is_within(other, &pointer));
        let spelling = |(other, typed): (&String, &String)| Spelling {
            pointer: other[pointer.len()..].to_owned(),
            typed: typed.clone(),
            has_type: with_type.contains(other),
        };
        let spellings = inside.map(spelling).collect();
        Ok(Found { value: Some(value.clone()), secrets: relative(sensitive, &pointer), withheld, spellings })
    }

    fn index(&self, key: &str) -> anyhow::Result<usize> {
        self.indexes
            .get(key)
            .copied()
            .with_context(|| format!("there is no resource '{key}', or its component was not asked for"))
    }

    /// Renders what is known before any resource is read, and notes the resources that are referred to.
    fn scan(
        &self,
        template: &Value,
        needed: &mut BTreeSet<usize>,
        sharing_secrets: &mut BTreeSet<usize>,
    ) -> anyhow::Result<Rendered> {
        Rendered::of(template, &mut |reference| match reference {
            Reference::Value(path) => self.value(path),
            Reference::Resource { key, path } => {
                let index = self.index(key)?;
                let field = path.split('.').next().unwrap_or_default();
                ensure!(FIELDS.contains(&field), "a resource has no '{field}'; it has {}", FIELDS.join(", "));
                needed.insert(index);
                if field != "secrets" {
                    return Ok(Found::default());
                }
                sharing_secrets.insert(index);
                Ok(Found { secrets: vec![String::new()], ..Found::default() })
            }
        })
    }

    /// The indexes of the resources that one refers to or depends on.
    fn needs(
        &self,
        declared: &Declared,
        template: &Value,
        sharing_secrets: &mut BTreeSet<usize>,
    ) -> anyhow::Result<Vec<usize>> {
        let mut needed = BTreeSet::new();
        for other in &declared.depends_on {
            needed.insert(self.index(other).context("dependsOn")?);
        }
        self.scan(template, &mut needed, sharing_secrets)?.check_sensitive_places()?;
        Ok(needed.into_iter().collect())
    }

    /// A name, with the values that it refers to.
    fn name(&self, template: &str) -> anyhow::Result<String> {
        let name = self.scan(&json!({"name": template}), &mut BTreeSet::new(), &mut BTreeSet::new())?;
        ensure!(name.unknown.is_empty(), "a name may refer to values, but not to resources");
        name.check_sensitive_places()?;
        match (&name.value["name"], name.spellings.first()) {
            (Value::Null | Value::Array(_) | Value::Object(_), _) => bail!("{template} is not text, so it is no name"),
            (_, Some(spelling)) => Ok(spelling.typed.clone()),
            (value, None) => Ok(text_of(value)),
        }
    }

    fn id_of(&self, stack: &Stack, key: &str, declared: &Declared, all: &Declarations) -> anyhow::Result<ResourceId> {
        let scope = match (&declared.scope, &declared.group) {
            (Some(scope), _) => self.scope(stack, scope, all).context("scope")?,
            (None, Some(group)) => stack.sibling_group(&self.name(group)?)?,
            (None, None) => stack.group.clone(),
        };
        resource_id(&scope, &declared.resource_type, &self.name(declared.name.as_deref().unwrap_or(key))?)
    }

    /// The ID of the resource that a key, or `${resources.KEY.id}`, names.
    fn scope(&self, stack: &Stack, written: &str, all: &Declarations) -> anyhow::Result<ResourceId> {
        let referred = sole_reference(written).and_then(|path| path.strip_prefix("resources.")?.strip_suffix(".id"));
        let key = referred.unwrap_or(written).to_owned();
        let declared = all.get(&key).with_context(|| format!("there is no resource with the key '{key}'"))?;
        ensure!(declared.scope.is_none(), "'{key}' has a scope itself");
        let id = self.id_of(stack, &key, declared, all)?;
        ensure!(may_hold(&stack.group, &id), "'{key}' is not in the stack's group");
        Ok(id)
    }

    pub fn dependencies(&self) -> Vec<Vec<usize>> {
        self.resources.iter().map(|wanted| wanted.dependencies.clone()).collect()
    }

    fn sort(&mut self) -> anyhow::Result<()> {
        let keys: Vec<_> = self.resources.iter().map(|wanted| wanted.key.clone()).collect();
        let order = match graph::order(&self.dependencies()) {
            Ok(order) => order,
            Err(cycle) => {
                let cycle: Vec<_> = cycle.into_iter().map(|index| keys[index].as_str()).collect();
                bail!("these depend on each other in a cycle: {}", cycle.join(" -> "));
            }
        };
        for (new_index, old_index) in order.into_iter().enumerate() {
            self.indexes.insert(keys[old_index].clone(), new_index);
        }
        for wanted in &mut self.resources {
            for dependency in &mut wanted.dependencies {
                *dependency = self.indexes[&keys[*dependency]];
            }
        }
        self.resources.sort_by_key(|wanted| self.indexes[&wanted.key]);
        Ok(())
    }
}

impl Wanted {
    /// Its entry in the stack's record. `all` are the deployment's resources.
    pub fn member(&self, all: &[Self]) -> Member {
        let dependencies = self.dependencies.iter().filter_map(|index| all.get(*index));
        let depends_on = dependencies.map(|other| other.key.clone()).collect();
        Member {
            key: self.key.clone(),
            id: self.id.clone(),
            api_version: self.version.clone(),
            depends_on,
            fields: BTreeMap::new(),
            restated: Vec::new(),
            pending: None,
            created_time: None,
            location: None,
            seal: None,
            delete_timeout: self.delete_timeout,
        }
    }
}
