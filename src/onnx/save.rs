//! Writing a model to a path, so that the path always holds a whole one.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use super::export::Export;
use super::writer;
use crate::error::{Result, ensure, invalid};

/// Where weights start in a separate file, as ONNX advises for readers that map them.
const ALIGNMENT: u64 = 4096;

/// Smaller weights stay in the model, where other readers' shape inference looks for them.
const LEAST_APART: usize = 1024;

pub(super) fn save(export: &Export, path: &Path) -> Result<()> {
    let saved = match export.pieces(&mut |_, _| None) {
        Ok(pieces) => replace(path, |file| pieces.write(file)),
        Err(_) => save_in_two(export, path),
    };
    saved.map_err(|error| error.within(path.display()))
}

/// Two files cannot be replaced at once. So the weights go first, under a name that follows from
/// them, and a former model keeps its own until the new one has taken its place.
fn save_in_two(export: &Export, path: &Path) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    for (_, tensor) in &export.weights {
        hasher.write_usize(tensor.as_bytes().len());
        hasher.write(tensor.as_bytes());
    }
    let name = path.file_name().ok_or_else(|| invalid!("this is not a file"))?.to_string_lossy();
    let location = format!("{}.{:016x}.data", name.replace([':', '\\'], "_"), hasher.finish());

    let (mut apart, mut end) = (Vec::new(), 0u64);
    let pieces = export.pieces(&mut |name, tensor| {
        let len = Some(tensor.as_bytes().len()).filter(|&len| len >= LEAST_APART)?;
        let offset = end.next_multiple_of(ALIGNMENT);
        end = offset + len as u64;
        apart.push((offset, tensor.clone()));
        Some(writer::external_tensor(name, tensor, &location, offset))
    })?;
    replace(&path.with_file_name(location), |file| {
        for (offset, tensor) in apart {
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(tensor.as_bytes())?;
        }
        Ok(())
    })?;
    replace(path, |file| pieces.write(file))
}

/// Writes a file beside `path`, and then moves it there.
fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let former = fs::metadata(path).ok();
    ensure!(former.as_ref().is_none_or(fs::Metadata::is_file), "this is not a file");
    let folder = path.parent().unwrap_or(path);
    // The library's own way of creating one would hide it from other users.
    let aside = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(former) = former {
        aside.as_file().set_permissions(former.permissions())?;
    }
    let mut file = BufWriter::new(aside.as_file());
    write(&mut file)?;
    file.into_inner().map_err(io::Error::from)?.sync_all()?;
    aside.persist(path).map_err(io::Error::from)?;
    Ok(())
}
