//! Writing files so that a failure leaves the former ones.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

/// Replaces a file that the user named.
pub fn replace_file(path: &Path, contents: &str) -> Result<()> {
    let replace = || {
        // A link is followed, and a pipe or a device is written to where it is.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        if fs::metadata(&target).is_ok_and(|it| !it.is_file()) {
            return Ok(fs::write(&target, contents)?);
        }
        let folder = target.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let mut staged = Staged::new(folder)?;
        let name = target.file_name().context("this is not a file")?;
        staged.add(name, |file| Ok(file.write_all(contents.as_bytes())?))?;
        staged.commit()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Files that are written aside, and then put into a folder together or not at all. A link that is
/// in a file's place is replaced, not followed.
pub struct Staged<'a> {
    folder: &'a Path,
    /// Unlike a temporary file, one in a temporary folder has the usual permissions.
    aside: TempDir,
    names: Vec<PathBuf>,
}

impl<'a> Staged<'a> {
    pub fn new(folder: &'a Path) -> Result<Self> {
        // The library's message would name the temporary folder, which means nothing to the user.
        let aside = tempfile::tempdir_in(folder).map_err(|it| io::Error::from(it.kind()))?;
        fs::create_dir(aside.path().join("new"))?;
        Ok(Self { folder, aside, names: Vec::new() })
    }

    pub fn add(
        &mut self,
        name: impl AsRef<OsStr>,
        write: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<()> {
        let name = Path::new(&name);
        // Only the file system knows whether it tells capitals apart.
        let file = match File::create_new(self.aside.path().join("new").join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("this file system takes {} for another of the files", name.display())
            }
            created => created?,
        };
        if let Ok(former) = fs::symlink_metadata(self.folder.join(name)) {
            ensure!(!former.is_dir(), "{} is a folder", name.display());
            if former.is_file() {
                file.set_permissions(former.permissions())?;
            }
        }
        let mut file = BufWriter::new(file);
        write(&mut file)?;
        file.into_inner()?.sync_all()?;
        self.names.push(name.into());
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        let former = |index: usize| self.aside.path().join(index.to_string());
        for (index, name) in self.names.iter().enumerate() {
            let (new, place) = (self.aside.path().join("new").join(name), self.folder.join(name));
            // A second link leaves the place occupied, but not every file system has links.
            let kept = fs::hard_link(&place, former(index));
            let replaced = match kept.or_else(|_| fs::rename(&place, former(index))) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => fs::rename(new, &place),
            };
            let Err(error) = replaced else { continue };
            for (undone, name) in self.names[..=index].iter().enumerate() {
                let place = self.folder.join(name);
                if fs::symlink_metadata(former(undone)).is_ok() {
                    _ = fs::rename(former(undone), place);
                } else if undone < index {
                    _ = fs::remove_file(place);
                }
            }
            return Err(error).with_context(|| name.display().to_string());
        }
        Ok(())
    }
}
