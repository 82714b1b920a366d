//! Renewing a copy of modules' files, in which runs may have written files of their own.

use std::fs;
use std::io::Result;
use std::path::{Path, PathBuf};

use super::declarations::{is_source, is_variable_file};

/// Each *place* is a path within both `from` and `to`.
pub struct Copying<'a> {
    from: &'a Path,
    to: &'a Path,
    left_out: &'a Path,
    copied: Vec<PathBuf>,
}

impl<'a> Copying<'a> {
    /// Removes what was copied last time, since some of it may have gone from the original.
    pub fn begin(from: &'a Path, to: &'a Path, left_out: &'a Path) -> Self {
        let copying = Self { from, to, left_out, copied: Vec::new() };
        let list = fs::read(copying.list()).unwrap_or_default();
        for place in serde_json::from_slice::<Vec<PathBuf>>(&list).unwrap_or_default() {
            let _ = fs::remove_file(to.join(place));
        }
        copying
    }

    pub fn end(self) -> Result<()> {
        let places: Vec<_> = self.copied.iter().filter_map(|place| place.to_str()).collect();
        fs::write(self.list(), serde_json::to_vec(&places)?)
    }

    fn list(&self) -> PathBuf {
        self.to.with_extension("copied")
    }

    /// Links to all that `root` has at `place`, but for the `modules` and the folders that lead to them.
    pub fn link_around(&self, root: &Path, place: &Path, modules: &[&Path]) -> Result<()> {
        if modules.contains(&place) {
            return Ok(());
        }
        make_folder(&self.to.join(place))?;
        for entry in fs::read_dir(root.join(place))?.flatten().filter(|entry| entry.path() != self.left_out) {
            let inner = place.join(entry.file_name());
            let link = self.to.join(&inner);
            let leads_to_module = modules.iter().any(|module| module.starts_with(&inner));
            let was_copied = entry.path().is_dir() && link.is_dir() && !link.is_symlink();
            if leads_to_module || was_copied {
                self.link_around(root, &inner, modules)?;
            } else {
                relink(&entry.path(), &link)?;
            }
        }
        Ok(())
    }

    pub fn copy_tree(&mut self, place: &Path) -> Result<()> {
        let folder = self.to.join(place);
        make_folder(&folder)?;
        for old in fs::read_dir(&folder)?.flatten() {
            let name = old.file_name().to_string_lossy().into_owned();
            let is_read_unasked = is_source(&name) || is_variable_file(&name);
            if is_read_unasked && !old.path().is_dir() {
                fs::remove_file(old.path())?;
            }
        }
        for entry in fs::read_dir(self.from.join(place))?.flatten() {
            let source = entry.path();
            let name = entry.file_name();
            let is_working_data = name == ".terraform" || name == ".git" || name.to_string_lossy().contains(".tfstate");
            // An editor's lock file is a link to nothing.
            let is_dangling = !source.exists();
            if is_working_data || is_dangling || source == self.left_out {
                continue;
            }
            let inner = place.join(name);
            let destination = self.to.join(&inner);
            if !source.is_dir() {
                // An old copy may be read-only, as its original was.
                let _ = fs::remove_file(&destination);
                fs::copy(&source, &destination)?;
            } else if source.is_symlink() {
                relink(&source.canonicalize()?, &destination)?;
            } else {
                self.copy_tree(&inner)?;
            }
            self.copied.push(inner);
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
