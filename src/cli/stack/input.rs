//! What to deploy, as the flags or a saved plan say.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ucp::stack::{Definition, Deployment, Package, Timeouts};
use ucp::{Properties, ResourceId, files};

use crate::cli::arguments::pair;
use crate::cli::package::Trust;

#[derive(Args)]
pub struct Input {
    /// The file that describes the resources
    #[arg(short, long, conflicts_with = "source")]
    file: Option<PathBuf>,
    /// A package instead: a .tar.zst, or oci://REGISTRY/REPOSITORY:TAG
    #[arg(long)]
    pub source: Option<String>,
    #[command(flatten)]
    trust: Trust,
    /// An optional component to deploy; repeat for each
    #[arg(long = "component", value_name = "NAME", value_delimiter = ',')]
    components: Vec<String>,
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
    pub digest: String,
    pub components: Vec<String>,
    pub values: Value,
    /// The names of those that must be given again.
    pub sensitive_values: BTreeSet<String>,
    pub retain: Vec<String>,
    pub steps: Value,
}

impl Input {
    /// With a saved plan, all but the sensitive values come from that.
    pub async fn load(&self, saved: Option<&SavedPlan>) -> anyhow::Result<Deployment> {
        let mut deployment = self.open_source(saved).await?;
        if let Some(saved) = saved {
            deployment.values = saved.values.clone();
        }
        merge_files(&mut deployment.values, &self.values)?;
        merge_files(&mut deployment.sensitive_values, &self.sensitive_values)?;
        for (path, value) in &self.set {
            deployment.set(path, value);
        }
        deployment.components = self.components.clone();
        deployment.retain = self.retain.clone();
        deployment.timeouts = self.timeouts;
        if let Some(saved) = saved {
            saved.check_inputs(&deployment)?;
            deployment.components = saved.components.clone();
            deployment.retain = saved.retain.clone();
        }
        Ok(deployment)
    }

    async fn open_source(&self, saved: Option<&SavedPlan>) -> anyhow::Result<Deployment> {
        let Some(saved) = saved else {
            return match (&self.file, &self.source) {
                (Some(path), _) => from_file(path),
                (None, Some(source)) => Ok(self.trust.open(source).await?.into()),
                (None, None) => bail!("name the resources with -f FILE or --source PACKAGE"),
            };
        };
        if let Some(source) = &self.source {
            ensure!(*source == saved.source, "the plan is for {}; leave out --source", saved.source);
        }
        if saved.is_package {
            let package = self.trust.open(&Package::pinned(&saved.source, &saved.digest)).await?;
            return Ok(Deployment { source: saved.source.clone(), ..package.into() });
        }
        from_file(self.file.as_deref().unwrap_or(Path::new(&saved.source)))
    }
}

impl SavedPlan {
    /// Checks that a deployment has the definition and the values that the plan was made with.
    fn check_inputs(&self, deployment: &Deployment) -> anyhow::Result<()> {
        ensure!(deployment.digest == self.digest, "{} has changed since the plan was made; plan again", self.source);
        ensure!(
            deployment.sensitive_paths()? == self.sensitive_values,
            "give the sensitive values that the plan was made with, and no others: {}",
            json!(self.sensitive_values)
        );
        ensure!(deployment.public_values()? == self.values, "these values are not the plan's; plan again");
        Ok(())
    }
}

fn from_file(path: &Path) -> anyhow::Result<Deployment> {
    Ok(Deployment::new(Definition::load(path)?, &path.to_string_lossy()))
}

fn merge_files(values: &mut Value, paths: &[PathBuf]) -> anyhow::Result<()> {
    for path in paths {
        for document in files::load_all::<Properties>(path)? {
            json_patch::merge(values, &document.into());
        }
    }
    Ok(())
}
