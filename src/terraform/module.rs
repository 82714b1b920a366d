//! A Terraform module, and copies of it to run in.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::declarations::{Declarations, is_source, is_variable_file};
use super::process::Tool;

/// The variable that is given a resource's owners.
pub const OWNERS_VARIABLE: &str = "ownerPrincipals";

pub struct Module {
    /// The folder that relative `source`s may reach into.
    root: PathBuf,
    /// The module's place in `root`.
    inside: PathBuf,
    /// The provider's own data, which may lie in `root` too.
    data_dir: PathBuf,
    /// A copy in which providers and modules have been installed, once, for all resources.
    pub installed: PathBuf,
    pub declared: Declarations,
}

impl Module {
    /// Copies the module into the tool's folder, and reads it.
    pub async fn load(path: &Path, config_folder: &Path, data_dir: &Path, tool: &Tool) -> anyhow::Result<Self> {
        let install_into = tool.folder.join("copy");
        let path = path.canonicalize().with_context(|| format!("reading the module {}", path.display()))?;
        let shared_with_config = path.ancestors().skip(1).find(|folder| config_folder.starts_with(folder));
        let root = shared_with_config.unwrap_or(&path).to_owned();
        let inside = path.strip_prefix(&root)?.to_owned();
        let data_dir = data_dir.canonicalize()?;
        let installed = install_into.join(&inside);
        let mut module = Self { installed, root, inside, data_dir, declared: Declarations::default() };
        module.copy(&path, &install_into)?;
        module.declared = Declarations::of(&module.installed, tool).await?;
        Ok(module)
    }

    /// The directory to run in, of a working copy in `folder`.
    pub fn directory_in(&self, folder: &Path) -> PathBuf {
        folder.join(&self.inside)
    }

    /// Makes or renews a working copy in `folder`, and returns the directory to run in.
    pub fn copy_into(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let directory = self.copy(&self.installed, folder)?;
        let shared = self.installed.join(".terraform/modules");
        let link = directory.join(".terraform/modules");
        fs::create_dir_all(directory.join(".terraform"))?;
        relink(&shared, &link)?;
        Ok(directory)
    }

    /// The module's own files are copied, since a run may write beside them. What is around it is linked.
    fn copy(&self, from: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
        let mut original = self.root.clone();
        let mut directory = folder.to_owned();
        for step in &self.inside {
            fs::create_dir_all(&directory)?;
            for entry in fs::read_dir(&original)?.flatten() {
                let leads_to_module = entry.file_name() == step;
                if !leads_to_module && entry.path() != self.data_dir {
                    relink(&entry.path(), &directory.join(entry.file_name()))?;
                }
            }
            original.push(step);
            directory.push(step);
            // The module may have moved, into what was a neighbor.
            if directory.is_symlink() {
                fs::remove_file(&directory)?;
            }
        }
        self.copy_tree(from, &directory).with_context(|| format!("copying {}", from.display()))?;
        Ok(directory)
    }

    fn copy_tree(&self, from: &Path, to: &Path) -> std::io::Result<()> {
        fs::create_dir_all(to)?;
        for old in fs::read_dir(to)?.flatten() {
            let name = old.file_name().to_string_lossy().into_owned();
            let is_read_unasked = is_source(&name) || is_variable_file(&name);
            if is_read_unasked && !old.path().is_dir() {
                fs::remove_file(old.path())?;
            }
        }
        for entry in fs::read_dir(from)?.flatten() {
            let source = entry.path();
            let name = entry.file_name();
            let is_working_data = name == ".terraform" || name == ".git" || name.to_string_lossy().contains(".tfstate");
            // An editor's lock file is a link to nothing.
            let is_dangling = !source.exists();
            if is_working_data || is_dangling || source == self.data_dir {
                continue;
            }
            let destination = to.join(name);
            if !source.is_dir() {
                // An old copy may be read-only, as its original was.
                let _ = fs::remove_file(&destination);
                fs::copy(&source, &destination)?;
            } else if source.is_symlink() {
                relink(&source.canonicalize()?, &destination)?;
            } else {
                self.copy_tree(&source, &destination)?;
            }
        }
        Ok(())
    }
}

/// Links to `target` if it exists. Whatever a run has made in the link's place stays.
fn relink(target: &Path, link: &Path) -> std::io::Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    if target.exists() && !link.exists() { std::os::unix::fs::symlink(target, link) } else { Ok(()) }
}

/// Those of one type.
pub struct Modules {
    pub main: Module,
    pub acl: Option<Module>,
}
