//! Where a command may write.

use std::collections::HashSet;
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// A file that a command is to write.
pub struct Destination {
    /// As the user would name it.
    pub(super) given: PathBuf,
    /// The entry that is replaced, in a folder whose path is absolute and has no links.
    pub(super) place: PathBuf,
    /// A pipe or a device is written to where it is.
    pub(super) is_stream: bool,
}

impl Destination {
    pub(super) fn folder(&self) -> &Path {
        self.place.parent().unwrap_or(&self.place)
    }

    pub(super) fn failure(&self) -> String {
        format!("cannot write {}", self.given.display())
    }
}

/// Gives out destinations, and refuses one that would replace a file that the command reads or also
/// writes. A slip of the hand, or the name of a model's output, can ask for that.
pub struct Destinations {
    /// Each as it was given, and with its links resolved.
    sources: Vec<(PathBuf, PathBuf)>,
    places: HashSet<PathBuf>,
}

impl Destinations {
    pub fn sparing<'a>(sources: impl IntoIterator<Item = &'a Path>) -> Self {
        let resolved = |source: &Path| Some((source.into(), fs::canonicalize(source).ok()?));
        Self { sources: sources.into_iter().filter_map(resolved).collect(), places: HashSet::new() }
    }

    /// A file that the user named. A link there is followed.
    pub fn named(&mut self, path: &Path) -> Result<Destination> {
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return Ok(Destination { given: path.into(), place: path.into(), is_stream: true });
        }
        self.claim(path.into(), resolve(path)?)
    }

    /// A file that the model named. A link there is replaced, so that nothing leaves the folder.
    pub fn within(&mut self, folder: &Path, name: &str) -> Result<Destination> {
        self.claim(folder.join(name), resolve(folder)?.join(name))
    }

    fn claim(&mut self, given: PathBuf, place: PathBuf) -> Result<Destination> {
        if let Ok(target) = fs::canonicalize(&place) {
            for (source, resolved) in &self.sources {
                // A link to a folder may be on the way to the source.
                ensure!(
                    !resolved.starts_with(&target) && !is_same_file(resolved, &target),
                    "{} is to be read, so it will not be replaced",
                    source.display()
                );
            }
        }
        if is_printed_to(&place) || !self.places.insert(place.clone()) {
            bail!("{} would be written twice", given.display());
        }
        Ok(Destination { given, place, is_stream: false })
    }
}

/// Where `path` leads, or will once the folders on the way have been created.
fn resolve(path: &Path) -> Result<PathBuf> {
    let absolute = path::absolute(path).with_context(|| format!("cannot write {path:?}"))?;
    let mut resolved = PathBuf::new();
    for component in absolute.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(name) => {
                resolved.push(name);
                resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
            }
            root => resolved.push(root),
        }
    }
    Ok(resolved)
}

#[cfg(unix)]
pub(super) fn identity(metadata: std::io::Result<fs::Metadata>) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    metadata.ok().map(|it| (it.dev(), it.ino()))
}

/// Hard links and mounts give one file several resolved paths.
#[cfg(unix)]
fn is_same_file(a: &Path, b: &Path) -> bool {
    identity(fs::metadata(a)).is_some_and(|a| Some(a) == identity(fs::metadata(b)))
}

/// Whether standard output or standard error has been redirected to the file.
#[cfg(unix)]
fn is_printed_to(place: &Path) -> bool {
    use std::io::{stderr, stdout};
    use std::os::fd::AsFd;
    let file = fs::symlink_metadata(place).ok().filter(fs::Metadata::is_file);
    let Some(file) = file.and_then(|it| identity(Ok(it))) else { return false };
    let streams = [stdout().as_fd().try_clone_to_owned(), stderr().as_fd().try_clone_to_owned()];
    streams.into_iter().flatten().any(|it| identity(fs::File::from(it).metadata()) == Some(file))
}

#[cfg(not(unix))]
fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b
}

#[cfg(not(unix))]
fn is_printed_to(_: &Path) -> bool {
    false
}
