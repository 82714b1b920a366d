//! What the provider keeps about each resource: one private folder, with one file that is replaced whole.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inputs::{ACL_SUFFIX, Import, Inputs};
use super::workspace::Outputs;
use crate::arm::message::to_json;
use crate::arm::{ApiError, ResourceId};
use crate::sdk::crypto::sha256_hex;
use crate::sdk::files;
use crate::sdk::resource::{Properties, Resource};

const FILE: &str = "resource.json";

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Apply {
        may_destroy: bool,
    },
    Destroy,
    /// The principals as they were given, and translated.
    Acl(Vec<String>, String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub resource: Resource,
    /// The resource was deleted with its data kept. Its state key stays taken, and a PUT adopts the state.
    pub is_dropped: bool,
    pub inputs: Inputs,
    pub task: Option<Task>,
    /// Whether Terraform may have been started for the task.
    pub has_begun: bool,
    /// The variables of the last apply that began; a destroy needs a set that works.
    pub applied: Option<Properties>,
    pub imported: Vec<Import>,
    pub outputs: Outputs,
    /// The variables of the last apply of the `acl` folder that began.
    pub acl: Option<Properties>,
    pub principals: Option<String>,
}

impl Account {
    /// The resource without what its sensitive variables are taken from.
    pub fn shown(&self) -> Resource {
        let mut properties = Value::Object(self.resource.properties.clone());
        self.inputs.write_only.iter().for_each(|pointer| crate::arm::pointer::remove(&mut properties, pointer));
        Resource { properties: serde_json::from_value(properties).unwrap_or_default(), ..self.resource.clone() }
    }

    pub fn outputs(&self, sensitive: bool) -> Properties {
        self.outputs
            .iter()
            .filter(|(_, output)| output.sensitive == sensitive)
            .map(|(name, output)| (name.clone(), output.value.clone()))
            .collect()
    }

    pub fn publish_outputs(&mut self) {
        let (outputs, properties) = (self.outputs(false), &mut self.resource.properties);
        properties.remove("publicInfo");
        properties.extend(outputs.get("public_info").map(|info| ("publicInfo".to_owned(), info.clone())));
        properties.insert("outputs".into(), outputs.into());
    }
}

pub struct Ledger {
    folder: PathBuf,
    pub accounts: BTreeMap<String, Account>,
}

impl Ledger {
    pub fn open(folder: PathBuf) -> anyhow::Result<Self> {
        files::create_private_folder(&folder)?;
        let mut accounts = BTreeMap::new();
        for path in
            std::fs::read_dir(&folder)?.flatten().map(|entry| entry.path().join(FILE)).filter(|path| path.exists())
        {
            let read = || anyhow::Ok(serde_json::from_slice::<Account>(&std::fs::read(&path)?)?);
            let account = read().with_context(|| format!("reading {}", path.display()))?;
            accounts.insert(account.resource.id.key().to_owned(), account);
        }
        Ok(Self { folder, accounts })
    }

    /// Named by a hash, so that no name can reach another folder.
    pub fn folder_of(&self, id: &ResourceId) -> PathBuf {
        self.folder.join(&sha256_hex(id.key())[..32])
    }

    pub fn live(&self, id: &ResourceId) -> Option<&Account> {
        self.accounts.get(id.key()).filter(|account| !account.is_dropped)
    }

    pub async fn save(&mut self, account: Account) -> Result<(), ApiError> {
        let (path, content) = (self.folder_of(&account.resource.id).join(FILE), to_json(&account));
        let written = tokio::task::spawn_blocking(move || files::write_private(&path, content))
            .await
            .map_err(ApiError::internal)?;
        written.map_err(|error| ApiError::internal(format!("{error:#}")))?;
        self.accounts.insert(account.resource.id.key().to_owned(), account);
        Ok(())
    }

    pub fn remove(&mut self, id: &ResourceId) -> std::io::Result<()> {
        std::fs::remove_file(self.folder_of(id).join(FILE))?;
        self.accounts.remove(id.key());
        std::fs::remove_dir_all(self.folder_of(id))
    }

    /// Refuses inputs that would move a resource's state, or share another's.
    pub fn check_state(&self, id: &ResourceId, inputs: &Inputs) -> Result<(), ApiError> {
        let fold = |key: &str| key.trim_start_matches('/').to_lowercase();
        if self.accounts.get(id.key()).is_some_and(|own| own.applied.is_some() && own.inputs.backend != inputs.backend)
        {
            return Err(ApiError::conflict(
                "StateWouldMove",
                "This would change where the resource's state is kept, and so lose track of what it has made.",
            ));
        }
        let Some(key) = inputs.state_key.as_deref().map(fold) else { return Ok(()) };
        let clashes = |other: String| {
            other == key || other.strip_suffix(ACL_SUFFIX) == Some(&key) || key.strip_suffix(ACL_SUFFIX) == Some(&other)
        };
        if self
            .accounts
            .values()
            .any(|other| other.resource.id != *id && other.inputs.state_key.as_deref().map(fold).is_some_and(clashes))
        {
            return Err(ApiError::conflict(
                "StateKeyTaken",
                format!("Another resource, or data that was kept, has the state key '{key}'."),
            ));
        }
        Ok(())
    }
}
