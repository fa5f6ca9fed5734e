//! Which files a model on disk may read as its weights.
//!
//! A model can give any weight as an output, so one from a stranger must not reach the user's other
//! files, by a link or by their names.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::base::error::{Result, ensure};

/// Opens `path`, which the model in the file `model` names, if it leads to a file in that model's
/// folder that is not hidden.
pub(super) fn open_weights(model: &Path, path: &Path) -> Result<File> {
    let resolved = fs::canonicalize(path)?;
    let is_hidden = |part: &OsStr| part.as_encoded_bytes().starts_with(b".");
    let is_shown_in =
        |folder| resolved.strip_prefix(folder).is_ok_and(|rest| !rest.iter().any(is_hidden));
    ensure!(
        folders(model).into_iter().flatten().any(is_shown_in),
        "it leads to {}, which is hidden or outside the model's folder",
        resolved.display()
    );
    // Opening a pipe would wait for ever.
    ensure!(fs::metadata(&resolved)?.is_file(), "this is not a file");
    Ok(File::open(resolved)?)
}

/// The folder that a model was named in, and the one that it really is in. They differ in a model
/// hub's cache, where each file is a link into a folder of blobs.
fn folders(model: &Path) -> [Option<PathBuf>; 2] {
    let named = fs::canonicalize(model.with_file_name(".")).ok();
    [named, fs::canonicalize(model).ok().and_then(|file| Some(file.parent()?.into()))]
}
