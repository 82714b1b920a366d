//! The resources that a deployment comes to, checked and in the order of their dependencies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::definition::Declared;
use super::deployment::Deployment;
use super::graph;
use super::handle::Stack;
use super::template::{Found, Reference, Rendered, text_of};
use super::timeouts::Timeouts;
use crate::arm::ResourceId;
use crate::arm::pointer::{from_dotted, touches};
use crate::sdk::redaction::Redaction;
use crate::sdk::stack_record::Member;
use crate::sdk::summary::{ProviderSummary, TypeSummary};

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
        let ((values, sensitive), (selected, outputs)) = (self.checked_values()?, self.selected()?);
        let redaction = Redaction::of(sensitive.iter().filter_map(|pointer| values.pointer(pointer)));
        let mut resolved = Resolved { values, sensitive, redaction, outputs: outputs.into(), ..Resolved::default() };
        resolved.indexes = selected.keys().enumerate().map(|(index, key)| ((*key).clone(), index)).collect();
        let (mut shared, mut keys) = (BTreeSet::new(), HashMap::new());
        for (key, declared) in selected {
            let timeouts = declared.timeouts.or(self.definition.timeouts);
            let mut wanted = resolved
                .read(stack, key, declared, timeouts, &mut shared)
                .with_context(|| format!("resources.{key}"))?;
            wanted.timeouts = self.timeouts.or(timeouts);
            let provider = resolved.provider(stack, &wanted.id).await.with_context(|| format!("resources.{key}"))?;
            let versions = &provider.type_of(&wanted.id)?.api_versions;
            wanted.version = declared
                .api_version
                .clone()
                .map_or_else(|| provider.default_version(&wanted.id).map(str::to_owned), Ok)?;
            ensure!(
                versions.contains_key(&wanted.version),
                "resources.{key}: {} has no API version {}",
                declared.resource_type,
                wanted.version
            );
            if let Some(other) = keys.insert(wanted.id.clone(), key) {
                bail!("resources.{other} and resources.{key} are the same resource");
            }
            resolved.resources.push(wanted);
        }
        resolved.scan(&resolved.outputs, &mut BTreeSet::new(), &mut shared).context("outputs")?;
        for (index, wanted) in resolved.resources.iter_mut().enumerate() {
            wanted.shares_secrets = shared.contains(&index);
            wanted.dependencies.extend(wanted.id.parent().and_then(|parent| resolved.indexes.get(*keys.get(&parent)?)));
        }
        resolved.sort()?;
        Ok(resolved)
    }
}

impl Resolved {
    pub async fn provider(&mut self, stack: &Stack, id: &ResourceId) -> anyhow::Result<&ProviderSummary> {
        let namespace = id.route_key().0;
        if !self.providers.contains_key(namespace) {
            self.providers.insert(namespace.to_owned(), stack.client.provider(id.namespace()).await?);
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
        shared: &mut BTreeSet<usize>,
    ) -> anyhow::Result<Rendered> {
        Rendered::of(template, &mut |reference| match reference {
            Reference::Value(path) => self.value(path),
            Reference::Resource { key, path } => {
                let (index, root) = (self.index(key)?, path.split('.').next().unwrap_or_default());
                let fields = ["id", "name", "type", "location", "tags", "properties", "secrets"];
                ensure!(fields.contains(&root), "a resource has no '{root}'; it has {}", fields.join(", "));
                needed.insert(index);
                shared.extend((root == "secrets").then_some(index));
                Ok(Found { value: None, is_sensitive: root == "secrets" })
            }
        })
    }

    fn read(
        &self,
        stack: &Stack,
        key: &str,
        declared: &Declared,
        timeouts: Timeouts,
        shared: &mut BTreeSet<usize>,
    ) -> anyhow::Result<Wanted> {
        ensure!(!key.is_empty() && !key.contains(['.', '}']), "a key holds no dot or brace");
        let mut needed =
            declared.depends_on.iter().map(|other| self.index(other)).collect::<Result<_, _>>().context("dependsOn")?;
        let template = json!({"location": declared.location.as_deref().unwrap_or("global"), "tags": declared.tags, "properties": declared.properties});
        let (body, name) = (
            self.scan(&template, &mut needed, shared)?,
            self.scan(&json!({"name": declared.name.as_deref().unwrap_or(key)}), &mut needed, shared)?,
        );
        ensure!(name.unknown.is_empty(), "a name may refer to values, but not to resources");
        ensure!(
            name.sensitive.is_empty() && body.sensitive.iter().all(|at| at.starts_with("/properties")),
            "a sensitive value may stand only in properties"
        );
        // A child is written as ARM templates do: the type A.B/parents/children with the name parent/child.
        let (name, (namespace, types)) =
            (text_of(&name.value["name"]), declared.resource_type.split_once('/').context("a type is Namespace/type")?);
        ensure!(
            name.split('/').count() == types.split('/').count(),
            "the name must have one part for each part of the type"
        );
        let path: String =
            types.split('/').zip(name.split('/')).map(|(type_name, name)| format!("/{type_name}/{name}")).collect();
        let id = stack.group.join(&format!("providers/{namespace}{path}"))?;
        ensure!(!id.is_collection(), "the name is empty");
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
        let keys =
            |nodes: Vec<usize>| nodes.into_iter().map(|node| self.resources[node].key.clone()).collect::<Vec<_>>();
        let order = graph::order(&self.dependencies())
            .map(keys)
            .map_err(|cycle| anyhow::anyhow!("these depend on each other in a cycle: {}", keys(cycle).join(" -> ")))?;
        let old: Vec<_> = self.resources.iter().map(|wanted| wanted.key.clone()).collect();
        self.indexes = order.into_iter().zip(0..).collect();
        self.resources
            .iter_mut()
            .flat_map(|wanted| &mut wanted.dependencies)
            .for_each(|index| *index = self.indexes[&old[*index]]);
        self.resources.sort_by_key(|wanted| self.indexes[&wanted.key]);
        Ok(())
    }
}

impl Wanted {
    /// Its entry in the stack's record. `all` are the deployment's resources.
    pub fn member(&self, all: &[Self]) -> Member {
        let depends_on = self.dependencies.iter().filter_map(|index| Some(all.get(*index)?.key.clone())).collect();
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
