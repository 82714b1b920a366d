//! The resources that a deployment comes to, checked and in the order of their dependencies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::definition::Declared;
use super::deployment::{CheckedValues, Deployment};
use super::graph;
use super::handle::Stack;
use super::template::{Found, Reference, Rendered, text_of};
use super::timeouts::Timeouts;
use crate::arm::ResourceId;
use crate::arm::pointer::{from_dotted, touches};
use crate::sdk::redaction::Redaction;
use crate::sdk::stack_record::Member;
use crate::sdk::summary::{ProviderSummary, TypeSummary};

/// What a reference may name of a resource.
const FIELDS: [&str; 7] = ["id", "name", "type", "location", "tags", "properties", "secrets"];

/// One resource of a deployment.
pub(super) struct Wanted {
    pub key: String,
    pub id: ResourceId,
    pub version: String,
    /// Its body, with references.
    pub template: Value,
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
    pub values: Value,
    /// Pointers into `values`.
    pub sensitive: Vec<String>,
    pub redaction: Redaction,
    /// By namespace, in lower case.
    pub providers: HashMap<String, ProviderSummary>,
}

impl Deployment {
    /// Finds every mistake that can be found without reading a resource.
    pub(super) async fn resolve(&self, stack: &Stack) -> anyhow::Result<Resolved> {
        let CheckedValues { values, sensitive } = self.checked_values()?;
        let selection = self.selected()?;
        let redaction = Redaction::of(sensitive.iter().filter_map(|pointer| values.pointer(pointer)));
        let indexes = selection.resources.keys().enumerate().map(|(index, key)| (key.to_string(), index)).collect();
        let outputs = selection.outputs.into();
        let mut resolved = Resolved { values, sensitive, redaction, indexes, outputs, ..Resolved::default() };

        let mut sharing_secrets = BTreeSet::new();
        let mut keys_by_id = HashMap::new();
        for (key, declared) in selection.resources {
            let place = || format!("resources.{key}");
            let file_timeouts = declared.timeouts.or(self.definition.timeouts);
            let mut wanted =
                resolved.read(stack, key, declared, file_timeouts, &mut sharing_secrets).with_context(place)?;
            wanted.timeouts = self.timeouts.or(file_timeouts);
            let provider = resolved.provider(stack, &wanted.id).await.with_context(place)?;
            wanted.version = choose_version(provider, declared, &wanted)?;
            if let Some(other) = keys_by_id.insert(wanted.id.clone(), key) {
                bail!("resources.{other} and resources.{key} are the same resource");
            }
            resolved.resources.push(wanted);
        }
        resolved.scan(&resolved.outputs, &mut BTreeSet::new(), &mut sharing_secrets).context("outputs")?;

        for (index, wanted) in resolved.resources.iter_mut().enumerate() {
            wanted.shares_secrets = sharing_secrets.contains(&index);
            if let Some(parent) = wanted.id.parent()
                && let Some(parent_key) = keys_by_id.get(&parent)
            {
                wanted.dependencies.push(resolved.indexes[*parent_key]);
            }
        }
        resolved.sort()?;
        Ok(resolved)
    }
}

/// The API version that the file names, or else the provider's default.
fn choose_version(provider: &ProviderSummary, declared: &Declared, wanted: &Wanted) -> anyhow::Result<String> {
    let versions = &provider.type_of(&wanted.id)?.api_versions;
    let version = match &declared.api_version {
        Some(version) => version.as_str(),
        None => provider.default_version(&wanted.id)?,
    };
    if !versions.contains_key(version) {
        bail!("resources.{}: {} has no API version {version}", wanted.key, declared.resource_type);
    }
    Ok(version.to_owned())
}

/// A child is written as ARM templates do: the type A.B/parents/children with the name parent/child.
fn resource_id(group: &ResourceId, resource_type: &str, name: &str) -> anyhow::Result<ResourceId> {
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

    pub fn value(&self, path: &str) -> anyhow::Result<Found> {
        let pointer = from_dotted(path);
        let value = self.values.pointer(&pointer).context("no such value was given; use --set or --values")?;
        Ok(Found { value: Some(value.clone()), is_sensitive: touches(&self.sensitive, &pointer) })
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
                let is_sensitive = field == "secrets";
                if is_sensitive {
                    sharing_secrets.insert(index);
                }
                Ok(Found { value: None, is_sensitive })
            }
        })
    }

    fn read(
        &self,
        stack: &Stack,
        key: &str,
        declared: &Declared,
        timeouts: Timeouts,
        sharing_secrets: &mut BTreeSet<usize>,
    ) -> anyhow::Result<Wanted> {
        ensure!(!key.is_empty() && !key.contains(['.', '}']), "a key holds no dot or brace");
        let mut needed = BTreeSet::new();
        for other in &declared.depends_on {
            needed.insert(self.index(other).context("dependsOn")?);
        }
        let location = declared.location.as_deref().unwrap_or("global");
        let template = json!({"location": location, "tags": declared.tags, "properties": declared.properties});
        let body = self.scan(&template, &mut needed, sharing_secrets)?;
        let name_template = json!({"name": declared.name.as_deref().unwrap_or(key)});
        let name = self.scan(&name_template, &mut needed, sharing_secrets)?;
        ensure!(name.unknown.is_empty(), "a name may refer to values, but not to resources");
        name.check_sensitive_places()?;
        body.check_sensitive_places()?;
        let id = resource_id(&stack.group, &declared.resource_type, &text_of(&name.value["name"]))?;
        Ok(Wanted {
            key: key.into(),
            id,
            version: String::new(),
            template,
            dependencies: needed.into_iter().collect(),
            shares_secrets: false,
            timeouts,
            delete_timeout: timeouts.delete,
        })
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
            pending: None,
            created_time: None,
            location: None,
            seal: None,
            delete_timeout: self.delete_timeout,
        }
    }
}
