//! What to deploy, as the flags or a saved plan say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ucp::ResourceId;
use ucp::stack::{Definition, Deployment, Inputs, Package, Plan, Stack, Timeouts};

use crate::cli::arguments::pair;
use crate::cli::package::Trust;

#[derive(Args)]
pub struct Input {
    /// The file that describes the resources
    #[arg(short, long, conflicts_with_all = ["source", "key", "identity", "issuer"])]
    file: Option<PathBuf>,
    /// A package instead: a .tar.zst, or oci://REGISTRY/REPOSITORY:TAG
    #[arg(long)]
    pub source: Option<String>,
    #[command(flatten)]
    trust: Trust,
    /// An optional component to deploy; repeat for each
    #[arg(long = "component", value_name = "NAME", value_delimiter = ',')]
    components: Vec<String>,
    /// Start from the values and components of the last revision; with no file or package, from its definition too
    #[arg(long)]
    reuse_values: bool,
    #[command(flatten)]
    choices: Choices,
}

#[derive(Args)]
pub struct Choices {
    /// A YAML or JSON file of values; later ones win
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// One value, which wins over the files
    #[arg(long, value_name = "PATH=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A file of values that are never shown or recorded
    #[arg(long, value_name = "FILE")]
    sensitive_values: Vec<PathBuf>,
    /// Keep this member as it leaves the stack, and only detach it; repeat for each
    #[arg(long, value_name = "KEY")]
    retain: Vec<String>,
    /// Let this resource get a sensitive value in a field that Readers see; repeat for each
    #[arg(long, value_name = "KEY")]
    allow_exposure: Vec<String>,
    #[command(flatten)]
    timeouts: Timeouts,
}

/// A plan as `--out` saves it and `-o json` prints it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    pub stack: ResourceId,
    pub generation: u64,
    pub source: String,
    pub is_package: bool,
    /// The revision that has its definition, if no file or package does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub digest: String,
    pub components: Vec<String>,
    pub values: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spellings: BTreeMap<String, String>,
    /// The paths of the values that must be given again: the sensitive ones, and those for write-only fields.
    pub sensitive_values: BTreeSet<String>,
    /// A salted, slow hash of those, and of the secrets that were typed into the definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
    pub retain: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_exposure: Vec<String>,
    #[serde(default)]
    pub api_versions: BTreeMap<String, String>,
    pub steps: Value,
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Input {
    /// With a saved plan, all but the secret values come from that.
    pub async fn load(&self, stack: &Stack, saved: Option<&SavedPlan>) -> anyhow::Result<Deployment> {
        let opens_package = saved.map_or(self.source.is_some(), |saved| saved.is_package && saved.revision.is_none());
        if !opens_package {
            self.trust.require_none()?;
        }
        let mut deployment = match saved {
            Some(saved) => self.reopen(stack, saved).await?,
            None => self.open(stack).await?,
        };
        deployment.components.extend(self.components.iter().cloned());
        self.choices.add_to(&mut deployment)?;
        if let Some(saved) = saved {
            saved.check_secrets_are_given(&deployment)?;
        }
        Ok(deployment)
    }

    async fn open(&self, stack: &Stack) -> anyhow::Result<Deployment> {
        let mut deployment = match (&self.file, &self.source) {
            (Some(path), _) => from_file(path)?,
            (None, Some(source)) => self.trust.open(source).await?.into(),
            (None, None) if self.reuse_values => return Ok(stack.current().await?.into_deployment()),
            (None, None) => bail!("name the resources with -f FILE or --source PACKAGE"),
        };
        if self.reuse_values
            && let Some(earlier) = stack.reusable().await?
        {
            deployment.reuse(earlier);
        }
        Ok(deployment)
    }

    async fn reopen(&self, stack: &Stack, saved: &SavedPlan) -> anyhow::Result<Deployment> {
        ensure!(saved.stack == *stack.id(), "the plan is for {}", saved.stack);
        if let Some(source) = &self.source {
            ensure!(*source == saved.source, "the plan is for {}; leave out --source", saved.source);
        }
        let mut deployment = if let Some(number) = saved.revision {
            ensure!(self.file.is_none(), "the plan is based on revision {number}; leave out -f");
            stack.revision(number).await?.into_deployment()
        } else if saved.is_package {
            let package = self.trust.open(&Package::pinned(&saved.source, &saved.digest)).await?;
            Deployment { source: saved.source.clone(), ..package.into() }
        } else {
            from_file(self.file.as_deref().unwrap_or(Path::new(&saved.source)))?
        };
        deployment.values = saved.values.clone();
        deployment.spellings = saved.spellings.clone();
        deployment.components = saved.components.clone();
        deployment.retain = saved.retain.clone();
        deployment.api_versions = saved.api_versions.clone();
        deployment.allow_exposure = saved.allow_exposure.clone();
        Ok(deployment)
    }
}

impl Choices {
    pub fn add_to(&self, deployment: &mut Deployment) -> anyhow::Result<()> {
        for path in &self.values {
            deployment.add_values(path)?;
        }
        for (path, value) in &self.set {
            deployment.set(path, value).with_context(|| format!("--set {path}"))?;
        }
        for path in &self.sensitive_values {
            deployment.add_sensitive_values(path)?;
        }
        deployment.retain.extend(self.retain.iter().cloned());
        deployment.allow_exposure.extend(self.allow_exposure.iter().cloned());
        deployment.timeouts = self.timeouts;
        Ok(())
    }
}

impl SavedPlan {
    /// It has no seal yet, since that is only for the file.
    pub fn new(stack: &Stack, deployment: &Deployment, plan: &Plan, is_package: bool) -> Self {
        let inputs = plan.inputs(deployment);
        Self {
            stack: stack.id().clone(),
            generation: plan.before.generation,
            source: deployment.source.clone(),
            is_package,
            revision: deployment.repeated_revision(),
            sensitive_values: inputs.secret_paths(),
            digest: inputs.digest,
            components: deployment.components.clone(),
            values: inputs.values,
            spellings: inputs.spellings,
            seal: None,
            retain: deployment.retain.clone(),
            allow_exposure: deployment.allow_exposure.clone(),
            api_versions: plan.api_versions(),
            steps: json!(plan.steps),
            notes: [plan.notes(), plan.obstacles()].concat(),
        }
    }

    /// Those of release 0.1.0 name no API versions, and have no seal.
    fn is_of_first_release(&self) -> bool {
        self.api_versions.is_empty() && self.seal.is_none()
    }

    fn ask_for_secrets(&self) -> String {
        format!("give the secret values that the plan was made with, and no others: {}", json!(self.sensitive_values))
    }

    fn check_secrets_are_given(&self, deployment: &Deployment) -> anyhow::Result<()> {
        ensure!(deployment.has_values(&self.sensitive_values), self.ask_for_secrets());
        Ok(())
    }

    /// Checks that a new plan is this one, and was made from the same definition and values.
    pub fn check(&self, deployment: &Deployment, plan: &Plan) -> anyhow::Result<()> {
        if self.is_of_first_release() {
            self.check_inputs(&deployment.inputs_of_first_release()?)?;
        } else {
            let inputs = plan.inputs(deployment);
            self.check_inputs(&inputs)?;
            self.check_seal(&inputs)?;
        }
        self.check_steps(plan)
    }

    fn check_inputs(&self, inputs: &Inputs) -> anyhow::Result<()> {
        ensure!(inputs.digest == self.digest, "{} has changed since the plan was made; plan again", self.source);
        ensure!(inputs.secret_paths() == self.sensitive_values, self.ask_for_secrets());
        ensure!(inputs.values == self.values, "these values are not the plan's; plan again");
        Ok(())
    }

    fn check_seal(&self, inputs: &Inputs) -> anyhow::Result<()> {
        ensure!(self.seal.is_some() || !inputs.has_secrets(), "a plan with secrets must be saved with --out");
        ensure!(
            inputs.seal(self.seal.as_deref()) == self.seal,
            "these sensitive values are not the plan's, or a secret in the file has changed; plan again"
        );
        Ok(())
    }

    fn check_steps(&self, plan: &Plan) -> anyhow::Result<()> {
        let keeps_versions = self.is_of_first_release() || self.api_versions == plan.api_versions();
        let is_same = self.generation == plan.before.generation
            && shows_the_same(&self.steps, &json!(plan.steps))
            && keeps_versions;
        ensure!(is_same, "the stack or its resources have changed since the plan was made; plan again");
        Ok(())
    }
}

/// Equality, except that `new` may hide more than an earlier release did.
fn shows_the_same(saved: &Value, new: &Value) -> bool {
    match (saved, new) {
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(item, other)| shows_the_same(item, other))
        }
        (Value::Object(fields), Value::Object(others)) => {
            let is_same = |(name, field)| others.get(name).is_some_and(|other| shows_the_same(field, other));
            fields.len() == others.len() && fields.iter().all(is_same)
        }
        _ => saved == new || new == "(sensitive)",
    }
}

fn from_file(path: &Path) -> anyhow::Result<Deployment> {
    Ok(Deployment::new(Definition::load(path)?, &path.to_string_lossy()))
}
