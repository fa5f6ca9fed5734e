//! Writing a command's files: all of them or none, and over nothing that the command needs.

mod destinations;
mod interrupts;
mod lock;
mod staged;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use compnode::Tensor;
pub use destinations::{Destination, Destinations};
use interrupts::Interrupts;
use lock::FolderLock;
use staged::Staged;

use super::tensor_file;

pub enum Contents {
    Text(String),
    Npy(Tensor),
}

impl Contents {
    fn write(&self, mut to: impl Write) -> Result<()> {
        match self {
            Self::Text(text) => Ok(to.write_all(text.as_bytes())?),
            Self::Npy(tensor) => tensor_file::write(to, tensor),
        }
    }
}

/// Replaces the files together. A failure or an interrupt leaves the former ones, and commands that
/// write to the same folder take turns.
pub fn write(files: impl IntoIterator<Item = (Destination, Contents)>) -> Result<()> {
    let (streams, files): (Vec<_>, Vec<_>) = files.into_iter().partition(|(to, _)| to.is_stream);
    for (to, contents) in &streams {
        let write = || contents.write(File::create(&to.given)?);
        write().with_context(|| to.failure())?;
    }

    // Every command locks its folders in the same order, so that two never wait for each other.
    let folders = BTreeMap::from_iter(files.iter().map(|(to, _)| (to.folder(), to)));
    let locks = Vec::from_iter(folders.keys().filter_map(|&it| Some((it, FolderLock::take(it)?))));
    // The staged files are dropped first, so they are gone when an interrupt takes effect.
    let interrupts = Interrupts::defer();
    let mut staged = BTreeMap::<&Path, Staged>::new();
    for (folder, to) in folders {
        if locks.iter().any(|(locked, _)| *locked == folder) {
            staged::remove_abandoned(folder);
        }
        staged.insert(folder, Staged::new(folder).with_context(|| to.failure())?);
    }
    for (to, contents) in &files {
        let folder = staged.get_mut(to.folder()).expect("each folder was added above");
        let added = folder.add(&to.place, |file| contents.write(interrupts.watch(file)));
        added.with_context(|| to.failure())?;
    }
    interrupts.check()?;
    let committed = staged.values_mut().try_for_each(Staged::commit);
    committed.inspect_err(|_| staged.values().for_each(Staged::roll_back))
}
