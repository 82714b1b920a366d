//! Asking before something is lost. `--yes` answers the ordinary question, and never the one about data.

use std::collections::{HashMap, HashSet};
use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{bail, ensure};
use clap::Args;
use ucp::{ErrorDetail, ResourceId};

use super::arguments::{full_name, short};
use super::output::{note, quoted};

#[derive(Args)]
pub struct Consent {
    /// Do not ask; this never covers stateful resources
    #[arg(short, long)]
    yes: bool,
    /// Allow destroying this stateful resource, by name or ID; repeat for each
    #[arg(long, value_name = "NAME")]
    allow_removal: Vec<String>,
}

/// Something stateful that would be destroyed or weakened.
pub struct Loss {
    pub id: ResourceId,
    /// What `--allow-removal` may call it.
    pub name: String,
    pub reason: String,
}

/// A loss that no flag has allowed.
pub struct Unnamed<'a> {
    pub loss: &'a Loss,
    /// What to give `--allow-removal` for it: its name, or its ID if the name fits several.
    pub word: &'a str,
}

/// Whether a refusal is one that `--allow-removal` can lift.
pub fn is_confirmable(detail: &ErrorDetail) -> bool {
    detail.code == "StatefulResourceProtected"
}

/// The losses among the details of a refusal.
pub fn losses(details: &[ErrorDetail]) -> Vec<Loss> {
    let mut losses = Vec::new();
    for detail in details.iter().filter(|detail| is_confirmable(detail)) {
        let Some(target) = &detail.target else { continue };
        let Ok(id) = target.parse::<ResourceId>() else { continue };
        losses.push(Loss { name: id.name().to_owned(), id, reason: detail.message.clone() });
    }
    losses
}

/// A child's `parent/child`, in lower case.
fn name_with_parent(loss: &Loss) -> Option<String> {
    let name = full_name(&loss.id).to_lowercase();
    if name.contains('/') && name != loss.name.to_lowercase() { Some(name) } else { None }
}

fn prompt(question: &str) -> anyhow::Result<String> {
    note(question);
    write!(stderr(), "> ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}

pub fn ask(yes: bool, question: &str) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(stdin().is_terminal(), "there is no terminal to ask on; add --yes to go ahead");
    let answer = prompt(&format!("{question} [y/N]"))?;
    ensure!(answer == "y" || answer == "yes", "canceled; nothing was changed");
    Ok(())
}

impl Consent {
    pub fn is_given(&self) -> bool {
        self.yes
    }

    pub fn ask(&self, question: &str) -> anyhow::Result<()> {
        ask(self.yes, question)
    }

    /// Those that `--allow-removal` does not name. A name that fits several names none.
    pub fn unnamed<'a>(&self, losses: &'a [Loss]) -> Vec<Unnamed<'a>> {
        let mut uses = HashMap::<_, usize>::new();
        for loss in losses {
            *uses.entry(loss.name.to_lowercase()).or_default() += 1;
            if let Some(name) = name_with_parent(loss) {
                *uses.entry(name).or_default() += 1;
            }
        }
        let allowed: HashSet<_> = self.allow_removal.iter().map(|name| name.to_lowercase()).collect();
        let mut unnamed = Vec::new();
        for loss in losses {
            let is_name_unique = uses[&loss.name.to_lowercase()] == 1;
            let word = if is_name_unique { loss.name.as_str() } else { loss.id.as_str() };
            let is_named_with_parent =
                name_with_parent(loss).is_some_and(|name| uses[&name] == 1 && allowed.contains(&name));
            let is_allowed = is_named_with_parent
                || allowed.contains(&word.to_lowercase())
                || allowed.contains(&loss.id.as_str().to_lowercase());
            if !is_allowed {
                unnamed.push(Unnamed { loss, word });
            }
        }
        unnamed
    }

    /// Gets each loss confirmed, by a flag or at the prompt, and returns their IDs.
    pub fn allow(&self, losses: &[Loss]) -> anyhow::Result<Vec<ResourceId>> {
        let unnamed = self.unnamed(losses);
        if !unnamed.is_empty() {
            note("This would destroy data, or its protection:");
            for Unnamed { loss, .. } in &unnamed {
                note(format_args!("  {}: {}", loss.id, loss.reason));
            }
            let may_prompt = !self.yes && stdin().is_terminal();
            if !may_prompt {
                let flag = |unnamed: &Unnamed| format!("--allow-removal {}", quoted(unnamed.word));
                let flags: Vec<_> = unnamed.iter().map(flag).collect();
                bail!("nothing was changed; to go ahead, add {}", flags.join(" "));
            }
        }
        for Unnamed { loss, .. } in unnamed {
            let typed = prompt(&format!("To confirm for {}, type its name, {}:", short(&loss.id), loss.name))?;
            ensure!(typed == loss.name.to_lowercase(), "canceled; nothing was changed");
        }
        Ok(losses.iter().map(|loss| loss.id.clone()).collect())
    }

    /// A write's own resource is confirmed from the start if a flag names it, since its provider may need to know.
    pub fn options(&self, id: &ResourceId, mut allow_removal: Vec<ResourceId>) -> ucp::WriteOptions {
        let own = [Loss { id: id.clone(), name: id.name().to_owned(), reason: String::new() }];
        let is_named = self.unnamed(&own).is_empty();
        if is_named {
            allow_removal.push(id.clone());
        }
        ucp::WriteOptions { allow_removal, ..Default::default() }
    }

    /// Tries a write, and tries again with whatever the server wants confirmed.
    pub async fn attempt<T>(&self, write: impl AsyncFn(Vec<ResourceId>) -> Result<T, ucp::Error>) -> anyhow::Result<T> {
        let mut allowed = Vec::new();
        loop {
            let error = match write(allowed.clone()).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let mut found = losses(error.detail().map_or(&[], |detail| &detail.details));
            found.retain(|loss| !allowed.contains(&loss.id));
            if found.is_empty() {
                return Err(error.into());
            }
            allowed.extend(self.allow(&found)?);
        }
    }
}
