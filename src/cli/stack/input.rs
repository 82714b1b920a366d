//! What to deploy, as the flags or a saved plan say.

use std::collections::BTreeSet;
use std::path::PathBuf;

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
pub struct Saved {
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
    pub async fn load(&self, saved: Option<&Saved>) -> anyhow::Result<Deployment> {
        let from_file =
            |path: &std::path::Path| anyhow::Ok(Deployment::new(Definition::load(path)?, &path.to_string_lossy()));
        if let Some((saved, source)) = saved.zip(self.source.as_ref()) {
            ensure!(*source == saved.source, "the plan is for {}; leave out --source", saved.source);
        }
        let mut deployment = match (saved, &self.file, &self.source) {
            (Some(saved), ..) if saved.is_package => Deployment {
                source: saved.source.clone(),
                ..self.trust.open(&Package::pinned(&saved.source, &saved.digest)).await?.into()
            },
            (_, Some(path), _) => from_file(path)?,
            (Some(saved), ..) => from_file(saved.source.as_ref())?,
            (None, None, Some(source)) => self.trust.open(source).await?.into(),
            (None, None, None) => bail!("name the resources with -f FILE or --source PACKAGE"),
        };
        deployment.values = saved.map_or(deployment.values, |saved| saved.values.clone());
        for (paths, values) in
            [(&self.values, &mut deployment.values), (&self.sensitive_values, &mut deployment.sensitive_values)]
        {
            for path in paths {
                files::load_all::<Properties>(path)?
                    .into_iter()
                    .for_each(|more| json_patch::merge(values, &more.into()));
            }
        }
        self.set.iter().for_each(|(path, value)| deployment.set(path, value));
        (deployment.components, deployment.retain, deployment.timeouts) =
            (self.components.clone(), self.retain.clone(), self.timeouts);
        if let Some(saved) = saved {
            ensure!(
                deployment.digest == saved.digest,
                "{} has changed since the plan was made; plan again",
                saved.source
            );
            ensure!(
                deployment.sensitive_paths()? == saved.sensitive_values,
                "give the sensitive values that the plan was made with, and no others: {}",
                json!(saved.sensitive_values)
            );
            ensure!(deployment.public_values()? == saved.values, "these values are not the plan's; plan again");
            (deployment.components, deployment.retain) = (saved.components.clone(), saved.retain.clone());
        }
        Ok(deployment)
    }
}
