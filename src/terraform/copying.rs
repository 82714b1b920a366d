//! Renewing a copy of modules' files, in which runs may have written files of their own.

use std::fs;
use std::io::Result;
use std::path::{Path, PathBuf};

use super::declarations::{is_source, is_variable_file};

/// Each *place* is a path within `from`, `to` and the operator's own `root` alike. Nothing is written through a link,
/// since those lead into `root`.
pub struct Copying<'a> {
    pub root: &'a Path,
    pub from: &'a Path,
    pub to: &'a Path,
    /// The place in which Terraform runs.
    pub working_place: &'a Path,
    pub left_out: &'a Path,
}

impl Copying<'_> {
    /// Copies the `modules`, links to what is around them, and then copies the `downloads`.
    pub fn run(&self, modules: &[&Path], downloads: Option<&Path>) -> Result<()> {
        let list = self.to.with_extension("copied");
        make_folder(self.to)?;
        self.remove(serde_json::from_slice(&fs::read(&list).unwrap_or_default()).unwrap_or_default())?;
        self.link_around(Path::new(""), modules)?;
        let mut copied = Vec::new();
        for place in modules.iter().copied().chain(downloads.filter(|place| self.from.join(place).is_dir())) {
            self.copy_tree(place, &mut copied)?;
        }
        let copied: Vec<_> = copied.iter().filter_map(|place| place.to_str()).collect();
        fs::write(list, serde_json::to_vec(&copied)?)
    }

    /// Removes the files that were copied last time, since some may have gone from the original.
    fn remove(&self, places: Vec<PathBuf>) -> Result<()> {
        let own = self.to.canonicalize()?;
        for file in places.into_iter().map(|place| own.join(place)) {
            let is_own = file.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
            if is_own {
                let _ = fs::remove_file(file);
            }
        }
        Ok(())
    }

    /// Links to all that `root` has at `place`, but for the `modules` and the folders that lead to them.
    fn link_around(&self, place: &Path, modules: &[&Path]) -> Result<()> {
        if modules.contains(&place) {
            return Ok(());
        }
        make_folder(&self.to.join(place))?;
        for entry in fs::read_dir(self.root.join(place))?.flatten().filter(|entry| entry.path() != self.left_out) {
            let inner = place.join(entry.file_name());
            let link = self.to.join(&inner);
            let leads_to_module = modules.iter().any(|module| module.starts_with(&inner));
            let was_copied = entry.path().is_dir() && link.is_dir() && !link.is_symlink();
            if leads_to_module || was_copied {
                self.link_around(&inner, modules)?;
            } else {
                relink(&entry.path(), &link)?;
            }
        }
        Ok(())
    }

    fn copy_tree(&self, place: &Path, copied: &mut Vec<PathBuf>) -> Result<()> {
        let folder = self.to.join(place);
        make_folder(&folder)?;
        for old in fs::read_dir(&folder)?.flatten() {
            let name = old.file_name().to_string_lossy().into_owned();
            let is_read_unasked = (is_source(&name) || is_variable_file(&name)) && !old.path().is_dir();
            // The folder may have been around a module, before it became part of one.
            let is_old_link = old.path().read_link().is_ok_and(|target| target.starts_with(self.root));
            if is_read_unasked || is_old_link {
                fs::remove_file(old.path())?;
            }
        }
        for entry in fs::read_dir(self.from.join(place))?.flatten() {
            let source = entry.path();
            let name = entry.file_name();
            let is_state = place == self.working_place && name.to_string_lossy().contains(".tfstate");
            let is_working_data = name == ".terraform" || name == ".git" || is_state;
            // An editor's lock file is a link to nothing.
            let is_dangling = !source.exists();
            if is_working_data || is_dangling || source == self.left_out {
                continue;
            }
            let inner = place.join(name);
            let destination = self.to.join(&inner);
            if source.is_dir() && !source.is_symlink() {
                self.copy_tree(&inner, copied)?;
                continue;
            }
            // An old copy may be read-only, as its original was, or a folder.
            let _ = fs::remove_file(&destination).or_else(|_| fs::remove_dir_all(&destination));
            if source.is_dir() {
                relink(&source.canonicalize()?, &destination)?;
            } else {
                fs::copy(&source, &destination)?;
            }
            copied.push(inner);
        }
        Ok(())
    }
}

/// A link in its place is removed first, or the original would be written to.
fn make_folder(folder: &Path) -> Result<()> {
    if folder.is_symlink() {
        fs::remove_file(folder)?;
    }
    fs::create_dir_all(folder)
}

/// Links to `target` if it exists. Whatever a run has made in the link's place stays.
fn relink(target: &Path, link: &Path) -> Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    if target.exists() && !link.exists() { std::os::unix::fs::symlink(target, link) } else { Ok(()) }
}
