//! Files that are written aside, and then put into their folder together or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

/// What the name of a staging folder starts with. No output's file has an `@` in its name.
const PREFIX: &str = ".compnode-staged@";

/// The new files of one folder. A link that is in a file's place is replaced, not followed.
pub struct Staged {
    folder: PathBuf,
    /// Unlike a temporary file, one in a temporary folder has the usual permissions.
    aside: TempDir,
    /// Where each file is, and where it is to go.
    files: Vec<(PathBuf, PathBuf)>,
    /// How many of them are in their places.
    committed: usize,
}

impl Staged {
    pub fn new(folder: &Path) -> Result<Self> {
        // The library's message would name the temporary folder, which means nothing to the user.
        let aside = tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder);
        let aside = aside.map_err(|it| io::Error::from(it.kind()))?;
        fs::create_dir(aside.path().join("new"))?;
        Ok(Self { folder: folder.into(), aside, files: Vec::new(), committed: 0 })
    }

    pub fn add(
        &mut self,
        name: &Path,
        write: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<()> {
        let place = self.folder.join(name);
        let new = self.aside.path().join("new").join(name);
        // Only the file system knows whether it tells capitals apart.
        let file = match File::create_new(&new) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("this file system takes {} for another of the files", name.display())
            }
            created => created?,
        };
        if let Ok(former) = fs::symlink_metadata(&place) {
            ensure!(!former.is_dir(), "{} is a folder", name.display());
            if former.is_file() {
                file.set_permissions(former.permissions())?;
            }
        }
        let mut file = BufWriter::new(file);
        write(&mut file)?;
        file.into_inner()?.sync_all()?;
        self.files.push((new, place));
        Ok(())
    }

    /// Moves the files into their places. A failure calls for [`roll_back`](Self::roll_back).
    pub fn commit(&mut self) -> Result<()> {
        for (index, (new, place)) in self.files.iter().enumerate() {
            // A second link leaves the place occupied, but not every file system has links.
            let kept = fs::hard_link(place, self.former(index));
            let replaced = match kept.or_else(|_| fs::rename(place, self.former(index))) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => fs::rename(new, place),
            };
            replaced.with_context(|| format!("cannot write {}", place.display()))?;
            self.committed += 1;
        }
        Ok(())
    }

    /// Puts back what [`commit`](Self::commit) has replaced.
    pub fn roll_back(&self) {
        for (index, (_, place)) in self.files.iter().enumerate() {
            if fs::symlink_metadata(self.former(index)).is_ok() {
                _ = fs::rename(self.former(index), place);
            } else if index < self.committed {
                _ = fs::remove_file(place);
            }
        }
    }

    fn former(&self, index: usize) -> PathBuf {
        self.aside.path().join(index.to_string())
    }
}

/// Removes what commands that were killed outright had staged in a folder. The caller holds the
/// folder's lock, so no other command is still at work there.
pub fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
