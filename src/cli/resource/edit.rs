//! `ucp resource edit`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use serde_json::json;
use ucp::Versioned;

use super::subject::Subject;
use super::writing::{Revision, Writing, Written};
use crate::cli::context::Context;
use crate::cli::output::note;
use crate::cli::replacing::unless_changed;
use crate::cli::target::Target;

#[derive(clap::Args)]
pub struct Edit {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    writing: Writing,
}

impl Edit {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let subject = Subject::find(&context.client, &self.target).await?;
        let original = subject.read(&context.client).await?;
        let mut file = tempfile::Builder::new().prefix("ucp-edit-").suffix(".yaml").tempfile()?;
        file.write_all(serde_saphyr::to_string(&subject.writable(&original.body))?.as_bytes())?;
        open_editor(file.path()).await?;
        let written = self.save(context, &subject, original, file.path()).await;
        if written.is_err() {
            let (_, path) = file.keep()?;
            note(format_args!("Your version is kept in {}", path.display()));
        }
        written?.print(context, &subject)
    }

    async fn save(
        &self,
        context: &Context,
        subject: &Subject,
        original: Versioned,
        file: &Path,
    ) -> anyhow::Result<Written> {
        let before = subject.writable(&original.body);
        let mut after = subject.load(file)?;
        ensure!(after["properties"].is_object(), "the file has no 'properties'; write `properties: {{}}` for none");
        if after["tags"].is_null() {
            after["tags"] = json!({});
        }
        if after == before {
            return Ok(Written::unchanged(original.body));
        }
        // Comparing covers a provider that has no ETags, and lets a status move on meanwhile.
        let current = subject.read(&context.client).await?;
        ensure!(subject.writable(&current.body) == before, "conflict: {} changed while it was edited", subject.id);
        let revision = Revision { before, after, condition: unless_changed(Some(&current)), removes_secret: false };
        self.writing.revise(context, subject, revision).await
    }
}

async fn open_editor(file: &Path) -> anyhow::Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let editor = variable("VISUAL").or(variable("EDITOR")).unwrap_or("vi".into());
    // The variable may hold arguments too, as in `code --wait`.
    let mut shell = tokio::process::Command::new("sh");
    shell.arg("-c").arg(format!("{editor} \"$1\"")).arg("sh").arg(file);
    let status = shell.status().await.with_context(|| format!("running {editor}"))?;
    if !status.success() {
        bail!("{editor} ended with {status}; nothing was changed");
    }
    Ok(())
}
