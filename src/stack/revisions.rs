//! What each apply deployed, and deploying that again.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::definition::Definition;
use super::deployment::{Deployment, Inheritance};
use super::handle::Stack;
use super::packing::{PLAIN_BYTES, pack, unpack};
use super::resolve::Resolved;
use super::withholding::{strip_schema, take_out};
use crate::Pages;
use crate::arm::pointer::{self, covers};
use crate::sdk::stack_record::{Revision, StackStatus};

/// How many revisions are read at once in search of the last that succeeded.
const NEWEST: usize = 2;

/// What one apply deployed, without its secrets.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// Its number, status and author.
    #[serde(skip)]
    pub revision: Revision,
    /// A write-only field that was typed into it reads `${withheld}`, and its schema has no defaults.
    pub definition: Definition,
    /// The optional components that were deployed.
    pub components: BTreeSet<String>,
    /// The values that were given.
    pub values: Value,
    /// The same, with the schema's defaults.
    pub completed_values: Value,
    /// By JSON pointer, how values such as `1.10` were typed.
    pub spellings: BTreeMap<String, String>,
    /// The JSON pointers of the values that are not recorded, and whether each was given rather than a default.
    pub withheld: BTreeMap<String, bool>,
    /// By key.
    pub api_versions: BTreeMap<String, String>,
    /// With the sensitive ones hidden; `null` if the apply failed.
    pub outputs: Value,
}

/// The revision that a plan would add.
pub(super) struct Draft {
    pub snapshot: Snapshot,
    /// The last that succeeded.
    pub last: Option<Snapshot>,
    /// The deployment's own digest. The revision has another if a secret in the file could be guessed from this.
    own_digest: String,
}

impl Draft {
    pub fn new(deployment: &Deployment, resolved: &mut Resolved, last: Option<Snapshot>) -> anyhow::Result<Self> {
        let mut definition = resolved.public_definition.take().context("there is no definition to record")?;
        let reveals_secrets =
            definition != deployment.definition && deployment.digest == deployment.definition.digest();
        let digest = if reveals_secrets { definition.digest() } else { deployment.digest.clone() };
        strip_schema(&mut definition, &["default", "examples"], |_| true);

        // A secret that the file no longer uses may still be in use at its resource.
        let used = deployment.used_values();
        let earlier_secrets = last.iter().flat_map(Snapshot::given_secrets);
        let unused = earlier_secrets.filter(|secret| deployment.is_given(secret) && !pointer::touches(&used, secret));
        resolved.secret_pointers.extend(unused);

        let mut completed_values = resolved.values.values.clone();
        let missing = take_out(&mut completed_values, &resolved.secret_pointers);
        let mut values = deployment.values.clone();
        for secret in &missing {
            pointer::remove(&mut values, secret);
        }
        let mut spellings = deployment.spellings.clone();
        spellings.retain(|pointer, _| !covers(&missing, pointer));
        // One that stays as it is was given if it was given then.
        let was_given = |secret: &String| deployment.is_given(secret) || deployment.inheritance.given.contains(secret);
        let withheld = missing.iter().map(|secret| (secret.clone(), was_given(secret))).collect();

        let description = match deployment.repeated_revision() {
            Some(number) => format!("Based on revision {number}"),
            None => "Apply".into(),
        };
        let source = deployment.source.clone();
        let snapshot = Snapshot {
            revision: Revision { source, digest, description, ..Revision::default() },
            definition,
            components: deployment.components.iter().cloned().collect(),
            values,
            completed_values,
            spellings,
            withheld,
            api_versions: resolved.resources.iter().map(|it| (it.key.clone(), it.version.clone())).collect(),
            outputs: Value::Null,
        };
        Ok(Self { snapshot, last, own_digest: deployment.digest.clone() })
    }

    /// Whether a stack's record with this digest has the same definition. Release 0.1.0 recorded the deployment's own.
    pub fn has_digest(&self, digest: &str) -> bool {
        self.snapshot.revision.digest == digest || self.own_digest == digest
    }

    /// Whether it has the values and components of the last revision. A stack of release 0.1.0 has none to differ from.
    pub fn keeps_inputs(&self) -> bool {
        let new = &self.snapshot;
        self.last.as_ref().is_none_or(|last| last.values == new.values && last.components == new.components)
    }
}

impl Snapshot {
    fn read(mut revision: Revision) -> anyhow::Result<Self> {
        let content = revision.content.take().context("it is empty")?;
        let snapshot: Self = match serde_json::from_str::<String>(content.get()) {
            Ok(packed) => unpack(&packed)?,
            Err(_) => serde_json::from_str(content.get())?,
        };
        anyhow::ensure!(
            snapshot.values.is_object() && snapshot.completed_values.is_object(),
            "its values are no object"
        );
        Ok(Self { revision, ..snapshot })
    }

    fn content(&self) -> anyhow::Result<Box<RawValue>> {
        let plain = to_raw_value(self)?;
        Ok(if plain.get().len() <= PLAIN_BYTES { plain } else { to_raw_value(&pack(plain.get())?)? })
    }

    pub(super) fn given_secrets(&self) -> Vec<String> {
        self.withheld.iter().filter(|(_, was_given)| **was_given).map(|(pointer, _)| pointer.clone()).collect()
    }

    /// The deployment that brings the stack back to this. What was not recorded stays as it is, unless it is given.
    pub fn into_deployment(self) -> Deployment {
        let given = self.given_secrets();
        let mut deployment = Deployment::new(self.definition, &self.revision.source);
        deployment.digest.clone_from(&self.revision.digest);
        deployment.values = self.values;
        deployment.spellings = self.spellings;
        deployment.components = self.components.into_iter().collect();
        deployment.api_versions = self.api_versions;
        deployment.inheritance = Inheritance {
            revision: Some(self.revision),
            is_whole: true,
            defaults: self.completed_values,
            withheld: self.withheld.into_keys().collect(),
            given,
        };
        deployment
    }
}

impl Deployment {
    /// Starts from the values that a revision was given, and from those of its components that still exist.
    pub fn reuse(&mut self, earlier: Snapshot) {
        let withheld = earlier.given_secrets();
        self.values = earlier.values;
        self.spellings = earlier.spellings;
        self.components = earlier.components.into_iter().collect();
        self.components.retain(|name| self.definition.components.contains_key(name));
        self.inheritance = Inheritance { revision: Some(earlier.revision), withheld, ..Inheritance::default() };
    }
}

impl Stack {
    fn revisions_url(&self) -> String {
        format!("{}/revisions", self.id.url_path())
    }

    /// Its revisions, newest first. The server keeps the last 100.
    pub async fn history(&self) -> anyhow::Result<Vec<Revision>> {
        self.existing_record().await?;
        Ok(self.client.pages(self.revisions_url()).all().await?)
    }

    /// What one of them deployed.
    pub async fn revision(&self, number: u32) -> anyhow::Result<Snapshot> {
        let reply = match self.client.send(Method::GET, &format!("{}/{number}", self.revisions_url()), None).await {
            Err(error) if error.status() == Some(404) => {
                bail!("the stack '{}' has no revision {number}; see `ucp stack history`", self.id.name())
            }
            other => other?,
        };
        Snapshot::read(serde_json::from_slice(reply.body())?).with_context(|| format!("reading revision {number}"))
    }

    /// The first page of revisions, and the rest. A server without them also knows no `dryRun`.
    pub(super) async fn newest_revisions(&self) -> anyhow::Result<(Vec<Revision>, Pages<Revision>)> {
        let mut pages = self.client.pages(format!("{}?$top={NEWEST}", self.revisions_url()));
        match pages.next().await {
            Err(error) if error.status() == Some(404) => {
                bail!("the server is older than this client; upgrade it first")
            }
            page => Ok((page?.unwrap_or_default(), pages)),
        }
    }

    /// The last revision that succeeded.
    pub async fn last_success(&self) -> anyhow::Result<Option<Snapshot>> {
        let (mut page, mut rest) = self.newest_revisions().await?;
        loop {
            if let Some(found) = page.iter().find(|revision| revision.status == StackStatus::Succeeded) {
                return self.revision(found.number).await.map(Some);
            }
            let Some(next) = rest.next().await? else { return Ok(None) };
            page = next;
        }
    }

    /// The same, where there must be one.
    pub async fn current(&self) -> anyhow::Result<Snapshot> {
        self.existing_record().await?;
        let last = self.last_success().await?;
        last.with_context(|| format!("the stack '{}' has no revision that succeeded; apply it once", self.id.name()))
    }

    /// The revision whose values to reuse: the last that succeeded, or else the latest. A new stack has none.
    pub async fn reusable(&self) -> anyhow::Result<Option<Snapshot>> {
        let has_ever_succeeded = self.record().await?.is_some_and(|record| !record.digest.is_empty());
        if has_ever_succeeded {
            return self.current().await.map(Some);
        }
        let (newest, _) = self.newest_revisions().await?;
        let Some(latest) = newest.first() else { return Ok(None) };
        self.revision(latest.number).await.map(Some)
    }

    /// What a rollback returns to: the last revision that succeeded before the latest apply.
    pub async fn previous(&self) -> anyhow::Result<Snapshot> {
        // An apply that was killed has left no revision.
        let was_killed = self.existing_record().await?.status == StackStatus::Running;
        let mut earlier = self.history().await?.into_iter().skip(usize::from(!was_killed));
        let found = earlier.find(|revision| revision.status == StackStatus::Succeeded);
        self.revision(found.context("there is no earlier revision that succeeded; see `ucp stack history`")?.number)
            .await
    }

    pub(super) async fn add_revision(&self, draft: &Draft, status: StackStatus, outputs: Value) -> anyhow::Result<()> {
        let snapshot = Snapshot { outputs, ..draft.snapshot.clone() };
        let revision = Revision { status, content: Some(snapshot.content()?), ..snapshot.revision };
        let added = self.client.send(Method::POST, &self.revisions_url(), Some(&json!(revision))).await;
        added.map(drop).context("the apply has ended, but its revision was not recorded")
    }
}
