//! A Terraform module, and copies of it to run in.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use super::copying::Copying;
use super::declarations::Declarations;
use super::process::Tool;

/// The variable that is given a resource's owners.
pub const OWNERS_VARIABLE: &str = "ownerPrincipals";
const DOWNLOADS: &str = ".terraform/modules";

pub struct Module {
    /// The folder that relative `source`s may reach into.
    root: PathBuf,
    /// The module's place in `root`.
    inside: PathBuf,
    /// The places in `root` of the modules that it calls, outside its own folder.
    neighbors: Vec<PathBuf>,
    /// The provider's own data, which may lie in `root` too.
    data_dir: PathBuf,
    /// What stands for `root` in the installed copy.
    installed_root: PathBuf,
    /// A copy in which providers and modules have been installed, once, for all resources.
    pub installed: PathBuf,
    pub declared: Declarations,
}

impl Module {
    /// Copies the module into the tool's folder, and reads it.
    pub async fn load(path: &Path, config_folder: &Path, data_dir: &Path, tool: &Tool) -> anyhow::Result<Self> {
        let path = path.canonicalize().with_context(|| format!("reading the module {}", path.display()))?;
        let shared_with_config = path.ancestors().skip(1).find(|folder| config_folder.starts_with(folder));
        let root = shared_with_config.unwrap_or(&path).to_owned();
        let inside = path.strip_prefix(&root)?.to_owned();
        let installed_root = tool.folder.join("copy");
        let mut module = Self {
            installed: installed_root.join(&inside),
            installed_root,
            root,
            inside,
            neighbors: Vec::new(),
            data_dir: data_dir.canonicalize()?,
            declared: Declarations::default(),
        };
        module.copy(&module.root, &module.installed_root, None)?;
        module.declared = Declarations::of(&module.installed, tool).await?;
        Ok(module)
    }

    /// Copies the modules outside its folder that `init` found it to call. Returns whether there are any.
    pub fn take_in_neighbors(&mut self) -> anyhow::Result<bool> {
        let file = self.installed.join(DOWNLOADS).join("modules.json");
        let Ok(list) = fs::read(&file) else { return Ok(false) };
        let mut list: Value = serde_json::from_slice(&list)?;
        let Some(called) = list["Modules"].as_array_mut() else { return Ok(false) };
        let folder_of = |module: &Value| PathBuf::from(module["Dir"].as_str().unwrap_or_default());
        self.neighbors = called.iter().filter_map(|module| self.place_of(&folder_of(module))).collect();
        self.neighbors.retain(|place| !place.starts_with(&self.inside) && self.root.join(place).is_dir());
        // One within another is copied with that, and a link may lie on the way to it.
        let all = self.neighbors.clone();
        self.neighbors.retain(|place| !all.iter().any(|outer| outer != place && place.starts_with(outer)));
        self.neighbors.sort();
        self.neighbors.dedup();
        if self.neighbors.is_empty() {
            return Ok(false);
        }
        self.copy(&self.root, &self.installed_root, None)?;
        // The next `init` then looks for them again, and finds the copies.
        called.retain(|module| folder_of(module).is_relative());
        fs::write(file, list.to_string())?;
        Ok(true)
    }

    /// Where in `root` a folder is that Terraform names. It gives the whole path of one that it reached by a link.
    fn place_of(&self, folder: &Path) -> Option<PathBuf> {
        if folder.is_absolute() {
            return folder.strip_prefix(&self.root).ok().map(Path::to_owned);
        }
        let mut place = self.inside.clone();
        for component in folder.components() {
            match component {
                Component::Normal(name) => place.push(name),
                Component::CurDir => {}
                Component::ParentDir if place.pop() => {}
                _ => return None,
            }
        }
        Some(place)
    }

    /// The directory to run in, of a working copy in `folder`.
    pub fn directory_in(&self, folder: &Path) -> PathBuf {
        folder.join(&self.inside)
    }

    /// Makes or renews a working copy in `folder`, and returns the directory to run in.
    pub fn copy_into(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        self.copy(&self.installed_root, folder, Some(&self.inside.join(DOWNLOADS)))?;
        let directory = self.directory_in(folder);
        fs::create_dir_all(directory.join(".terraform"))?;
        Ok(directory)
    }

    /// Modules are copied, since a run may write beside their files. What is around them is linked.
    fn copy(&self, from: &Path, to: &Path, downloads: Option<&Path>) -> anyhow::Result<()> {
        let modules: Vec<_> = self.neighbors.iter().chain([&self.inside]).map(PathBuf::as_path).collect();
        let copying = Copying { root: &self.root, from, to, working_place: &self.inside, left_out: &self.data_dir };
        copying.run(&modules, downloads).with_context(|| format!("copying {}", from.join(&self.inside).display()))
    }
}

/// Those of one type.
pub struct Modules {
    pub main: Module,
    pub acl: Option<Module>,
}
