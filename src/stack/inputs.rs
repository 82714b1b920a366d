//! What a saved plan may hold of a deployment, and a seal that stands for the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::deployment::Deployment;
use super::diff;
use super::plan::Plan;
use super::values::CheckedValues;
use crate::arm::pointer::{self, covers, dotted};
use crate::sdk::crypto;

/// A deployment's digest and values, parted into what may be written down and what may not.
pub struct Inputs {
    /// The digest of the definition, from which no secret in it can be guessed.
    pub digest: String,
    /// The values that were given, without the secret ones.
    pub values: Value,
    /// By JSON pointer, how those such as `1.10` were typed.
    pub spellings: BTreeMap<String, String>,
    /// By JSON pointer, the secret values that were given, rather than left to their defaults.
    secrets: BTreeMap<String, Value>,
    /// The digest of the whole definition, if a secret was typed into that.
    secret_digest: Option<String>,
}

impl Inputs {
    fn new(deployment: &Deployment, checked: &CheckedValues, secret: &BTreeSet<String>, digest: &str) -> Self {
        let mut values = deployment.values.clone();
        let mut secrets = BTreeMap::new();
        for pointer in secret.iter().filter(|pointer| deployment.is_given(pointer)) {
            pointer::remove(&mut values, pointer);
            let typed = checked.spellings.get(pointer).map(|typed| json!(typed));
            let value = typed.or_else(|| checked.values.pointer(pointer).cloned());
            secrets.insert(pointer.clone(), value.unwrap_or_default());
        }
        let mut spellings = checked.spellings.clone();
        spellings.retain(|pointer, _| !covers(secret, pointer));
        let secret_digest = (digest != deployment.digest).then(|| deployment.digest.clone());
        Self { digest: digest.to_owned(), values, spellings, secrets, secret_digest }
    }

    /// The paths of the secret values, which must be given again.
    pub fn secret_paths(&self) -> BTreeSet<String> {
        self.secrets.keys().map(|pointer| dotted(pointer)).collect()
    }

    /// Whether anything is left out that only a [seal](Self::seal) can vouch for.
    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty() || self.secret_digest.is_some()
    }

    /// A salted, slow hash of the secrets, if there are any. `like` is an earlier one, whose salt is used again.
    pub fn seal(&self, like: Option<&str>) -> Option<String> {
        self.has_secrets().then(|| crypto::seal(&json!([self.secrets, self.secret_digest]).to_string(), like))
    }
}

impl Plan {
    /// Those of the deployment that this was planned from. Whatever goes to a write-only field is secret too.
    pub fn inputs(&self, deployment: &Deployment) -> Inputs {
        let digest = self.source.as_ref().map_or(&deployment.digest, |(_, digest)| digest);
        Inputs::new(deployment, &self.resolved.values, &self.resolved.secret_pointers, digest)
    }
}

impl Deployment {
    /// Its inputs as release 0.1.0 saved them, which took only sensitive values for secret.
    pub fn inputs_of_first_release(&self) -> anyhow::Result<Inputs> {
        let checked = self.checked_values()?;
        Ok(Inputs::new(self, &checked, &checked.sensitive.iter().cloned().collect(), &self.digest))
    }

    /// Whether a value was given at each of these [secret paths](Inputs::secret_paths).
    pub fn has_values(&self, paths: &BTreeSet<String>) -> bool {
        let leaves = diff::leaves(&self.values).into_iter().chain(diff::leaves(&self.sensitive_values));
        let given: BTreeSet<_> = leaves.map(|leaf| format!("{}.", dotted(&leaf))).collect();
        let is_given = |start: String| given.range(start.clone()..).next().is_some_and(|leaf| leaf.starts_with(&start));
        paths.iter().all(|path| is_given(format!("{path}.")))
    }
}
