//! A Terraform module: what it declares, and copies of it to run in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;

/// The variable that is given a resource's owners.
pub const OWNERS_VARIABLE: &str = "ownerPrincipals";
const SOURCES: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

#[derive(Default)]
pub struct Variable {
    pub has_default: bool,
    pub is_sensitive: bool,
    /// As written, without spaces.
    pub type_name: String,
}

impl Variable {
    /// Takes in one `variable` block. An override file may give a second.
    fn read(&mut self, block: &Value) {
        self.has_default |= block.get("default").is_some();
        self.is_sensitive |= block["sensitive"] == true;
        let implied_type = if block["default"].is_array() { "list(any)" } else { "" };
        let type_name = block["type"].as_str().unwrap_or(implied_type);
        self.type_name.extend(type_name.trim_start_matches("${").split_whitespace());
    }
}

pub struct Module {
    /// The folder that relative `source`s may reach into.
    root: PathBuf,
    /// The module's place in `root`.
    inside: PathBuf,
    /// The provider's own data, which may lie in `root` too.
    data_dir: PathBuf,
    /// A copy in which providers and modules have been installed, once, for all resources.
    pub installed: PathBuf,
    pub variables: BTreeMap<String, Variable>,
    pub has_variable_files: bool,
    pub backend: Option<String>,
}

fn is_source(path: &Path) -> bool {
    SOURCES.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

/// HCL as JSON may give a block as an object or as a list of them.
fn blocks(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

fn labeled(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    blocks(value).filter_map(Value::as_object).flatten()
}

impl Module {
    pub fn load(path: &Path, config_folder: &Path, data_dir: &Path, install_into: &Path) -> anyhow::Result<Self> {
        let path = path.canonicalize().with_context(|| format!("reading the module {}", path.display()))?;
        let shared_with_config = path.ancestors().skip(1).find(|folder| config_folder.starts_with(folder));
        let root = shared_with_config.unwrap_or(&path).to_owned();
        let inside = path.strip_prefix(&root)?.to_owned();
        let data_dir = data_dir.canonicalize()?;
        let entries: Vec<_> = fs::read_dir(&path)?.flatten().collect();
        let has_variable_files = entries.iter().any(|entry| entry.file_name().to_string_lossy().contains(".tfvars"));
        let mut module = Self {
            installed: install_into.join(&inside),
            root,
            inside,
            data_dir,
            variables: BTreeMap::new(),
            has_variable_files,
            backend: None,
        };
        let files: Vec<_> = entries.iter().map(|entry| entry.path()).filter(|file| is_source(file)).collect();
        ensure!(!files.is_empty(), "{} has no .tf file", path.display());
        for file in files {
            module.read(&file).with_context(|| format!("reading {}", file.display()))?;
        }
        module.copy(&path, install_into)?;
        Ok(module)
    }

    fn read(&mut self, file: &Path) -> anyhow::Result<()> {
        let text = fs::read_to_string(file)?;
        let text = text.trim_start_matches('\u{feff}');
        let is_json = file.extension().is_some_and(|ending| ending == "json");
        let body: Value = if is_json { serde_json::from_str(text)? } else { hcl::from_str(text)? };
        for (name, declared) in labeled(&body["variable"]) {
            for block in blocks(declared) {
                self.variables.entry(name.clone()).or_default().read(block);
            }
        }
        let backend = blocks(&body["terraform"]).flat_map(|block| labeled(&block["backend"])).next();
        if let Some((name, _)) = backend {
            self.backend = Some(name.clone());
        }
        Ok(())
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
            if is_source(&old.path()) {
                fs::remove_file(old.path())?;
            }
        }
        for entry in fs::read_dir(from)?.flatten() {
            let source = entry.path();
            let name = entry.file_name();
            let is_working_data = name == ".terraform" || name == ".git" || name.to_string_lossy().contains(".tfstate");
            if is_working_data || source == self.data_dir {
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
