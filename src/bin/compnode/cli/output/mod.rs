//! Writing a command's files: all of them or none, and over nothing that the command needs.

mod destinations;
mod interrupts;
mod lock;
mod staged;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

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

    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for (to, contents) in &files {
        let id = lock::folder_id(to.folder()).with_context(|| to.failure())?;
        folders.entry(id).or_default().push((to, contents));
    }
    // These are dropped in reverse order, so nothing is left behind when an interrupt takes effect.
    let interrupts = Interrupts::defer();
    let mut locks = Vec::new();
    let mut staged = Vec::new();
    // Every command locks its folders in the same order, so that two never wait for each other.
    for files in folders.values() {
        let (first, _) = files[0];
        if let Some(lock) = FolderLock::take(first.folder(), &interrupts)? {
            locks.push(lock);
            staged::remove_abandoned(first.folder());
        }
        let mut folder = Staged::new(first.folder()).with_context(|| first.failure())?;
        for (to, contents) in files {
            let name = to.place.file_name().context("this is not a file");
            let write = |file: &mut _| contents.write(interrupts.watch(file));
            name.and_then(|it| folder.add(it.as_ref(), write)).with_context(|| to.failure())?;
        }
        staged.push(folder);
    }
    interrupts.check()?;
    let committed = staged.iter_mut().try_for_each(Staged::commit);
    committed.inspect_err(|_| staged.iter().for_each(Staged::roll_back))
}
