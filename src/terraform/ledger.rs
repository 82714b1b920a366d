//! What the provider keeps about each resource: one private folder, with one file that is replaced whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::is_secret_setting;
use super::inputs::{ACL_SUFFIX, Import, Inputs};
use super::properties::ALWAYS_OWN;
use super::state::{Held, Output, Outputs};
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

/// All that is kept about one resource.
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
    /// The imports of the last apply that began. If that failed, the state may have them all the same.
    #[serde(default)]
    pub tried_imports: Vec<Import>,
    pub outputs: Outputs,
    /// An apply has begun since `outputs` were read from the state.
    #[serde(default)]
    pub are_outputs_stale: bool,
    /// The variables of the last apply of the `acl` folder that began.
    pub acl: Option<Properties>,
    pub principals: Option<String>,
    #[serde(default)]
    pub main_state: Held,
    #[serde(default)]
    pub acl_state: Held,
}

impl Account {
    /// The account of a resource that has had no run.
    pub fn new(resource: Resource, inputs: Inputs) -> Self {
        Self {
            resource,
            is_dropped: false,
            inputs,
            task: None,
            has_begun: false,
            applied: None,
            imported: Vec::new(),
            tried_imports: Vec::new(),
            outputs: Outputs::new(),
            are_outputs_stale: false,
            acl: None,
            principals: None,
            main_state: Held::Nothing,
            acl_state: Held::Nothing,
        }
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let content = std::fs::read(path)?;
        let mut account: Self = serde_json::from_slice(&content)?;
        if account.main_state == Held::Unknown && !account.has_been_applied() {
            account.main_state = Held::Nothing;
        }
        let has_granted = account.principals.as_ref().is_some_and(|principals| !principals.is_empty());
        if account.acl_state == Held::Unknown && !has_granted {
            account.acl_state = Held::Nothing;
        }
        Ok(account)
    }

    pub fn has_been_applied(&self) -> bool {
        self.resource.properties.contains_key("outputs")
    }

    /// The resource without what its secrets are taken from.
    pub fn shown(&self) -> Resource {
        let mut properties = Value::Object(self.resource.properties.clone());
        for pointer in &self.inputs.write_only {
            crate::arm::pointer::remove(&mut properties, pointer);
        }
        let mut properties: Properties = serde_json::from_value(properties).unwrap_or_default();
        // A secret may be taken from all properties at once.
        let own = self.resource.properties.iter().filter(|(name, _)| ALWAYS_OWN.contains(&name.as_str()));
        properties.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        Resource { properties, ..self.resource.clone() }
    }

    pub fn secret_outputs(&self) -> Properties {
        self.output_values(|output| output.sensitive)
    }

    fn output_values(&self, is_wanted: impl Fn(&Output) -> bool) -> Properties {
        let wanted = self.outputs.iter().filter(|(_, output)| is_wanted(output));
        wanted.map(|(name, output)| (name.clone(), output.value.clone())).collect()
    }

    /// Puts the outputs that are not sensitive among the resource's properties.
    pub fn publish_outputs(&mut self) {
        let outputs = self.output_values(|output| !output.sensitive);
        let properties = &mut self.resource.properties;
        properties.remove("publicInfo");
        if let Some(info) = outputs.get("public_info") {
            properties.insert("publicInfo".into(), info.clone());
        }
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
        for entry in std::fs::read_dir(&folder)?.flatten() {
            let path = entry.path().join(FILE);
            if !path.exists() {
                continue;
            }
            let account = Account::read(&path).with_context(|| format!("reading {}", path.display()))?;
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
        let path = self.folder_of(&account.resource.id).join(FILE);
        let content = to_json(&account);
        let writing = tokio::task::spawn_blocking(move || files::write_private(&path, content));
        let written = writing.await.map_err(ApiError::internal)?;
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
        let own = self.accounts.get(id.key());
        let would_move =
            own.is_some_and(|own| own.applied.is_some() && place_of_state(&own.inputs) != place_of_state(inputs));
        if would_move {
            return Err(ApiError::conflict(
                "StateWouldMove",
                "This would change where the resource's state is kept, and so lose track of what it has made.",
            ));
        }
        let Some(key) = comparable_state_key(inputs) else { return Ok(()) };
        for other in self.accounts.values() {
            let Some(other_key) = comparable_state_key(&other.inputs) else { continue };
            if other.resource.id != *id && share_a_state(&key, &other_key) {
                let message = format!("Another resource, or data that was kept, has the state key '{key}'.");
                return Err(ApiError::conflict("StateKeyTaken", message));
            }
        }
        Ok(())
    }
}

/// The state key and the other backend settings, less the credentials, which may change.
fn place_of_state(inputs: &Inputs) -> (&Option<String>, Vec<(&String, &Value)>) {
    let names_place = |name: &str| matches!(name, "conn_str" | "secret_suffix") || !is_secret_setting(name);
    (&inputs.state_key, inputs.backend.iter().filter(|(name, _)| names_place(name)).collect())
}

fn comparable_state_key(inputs: &Inputs) -> Option<String> {
    let key = inputs.state_key.as_deref()?;
    Some(key.trim_start_matches('/').to_lowercase())
}

/// Each key also claims the state of its `acl` folder.
fn share_a_state(one: &str, other: &str) -> bool {
    one == other || one.strip_suffix(ACL_SUFFIX) == Some(other) || other.strip_suffix(ACL_SUFFIX) == Some(one)
}
