//! Writing a model to a path, so that the path always holds a whole one.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use super::export::Export;
use super::writer;
use crate::base::error::{Result, ensure, invalid};

/// Where weights start in a separate file, as ONNX advises for readers that map them.
const ALIGNMENT: u64 = 4096;

/// Smaller weights stay in the model, where other readers' shape inference looks for them.
const LEAST_APART: usize = 1024;

pub(super) fn save(export: &Export, path: &Path) -> Result<()> {
    let saved = match export.pieces(&mut |_, _| None) {
        Ok(pieces) => replace(path, permissions(path), |file| pieces.write(file)),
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
    // Loading refuses a location that is hidden, or that Windows would read as a longer path.
    let name = name.trim_start_matches('.').replace([':', '\\'], "_");
    let location = format!("{name}.{:016x}.data", hasher.finish());

    let (mut apart, mut end) = (Vec::new(), 0u64);
    let pieces = export.pieces(&mut |ty, tensor| {
        let len = Some(tensor.as_bytes().len()).filter(|&len| len >= LEAST_APART)?;
        let offset = end.next_multiple_of(ALIGNMENT);
        end = offset + len as u64;
        apart.push((offset, tensor.clone()));
        Some(writer::external_tensor(ty, tensor, &location, offset))
    })?;
    // The weights are as private as the model that they replace.
    let beside = path.with_file_name(location);
    replace(&beside, permissions(path).or_else(|| permissions(&beside)), |file| {
        for (offset, tensor) in apart {
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(tensor.as_bytes())?;
        }
        Ok(())
    })?;
    replace(path, permissions(path), |file| pieces.write(file))
}

fn permissions(path: &Path) -> Option<Permissions> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|it| it.permissions())
}

/// Writes a file beside `path`, and then moves it there. It gets the usual permissions, or `kept`.
fn replace(
    path: &Path,
    kept: Option<Permissions>,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    ensure!(!fs::metadata(path).is_ok_and(|it| !it.is_file()), "this is not a file");
    let (folder, builder) = (path.parent().unwrap_or(path), tempfile::Builder::new());
    // The library creates a file that only its owner can open, so nobody else ever has it open.
    let aside = match kept {
        Some(kept) => {
            let aside = builder.tempfile_in(folder)?;
            aside.as_file().set_permissions(kept)?;
            aside
        }
        None => builder.make_in(folder, |path| File::create_new(path))?,
    };
    let mut file = BufWriter::new(aside.as_file());
    write(&mut file)?;
    file.into_inner().map_err(io::Error::from)?.sync_all()?;
    aside.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// Through the public API, only a model of over 2 GB is saved in two files.
#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{CompNode, DType, Graph, Model, Tensor};

    #[test]
    fn separate_weights_are_as_private_as_their_model() -> Result<()> {
        let cpu = CompNode::host()?;
        let graph = Graph::new(&cpu);
        let weights = graph.constant(Tensor::zeros(DType::U8, [LEAST_APART])?)?;
        let export = graph.export([("y", weights)])?;
        for (name, mode) in [("model.onnx", 0o600), (".hidden.onnx", 0o640)] {
            let folder = tempfile::tempdir()?;
            let path = folder.path().join(name);
            fs::write(&path, "former")?;
            fs::set_permissions(&path, Permissions::from_mode(mode))?;
            save_in_two(&export, &path)?;

            let model = Model::from_onnx_file(&cpu, &path)?;
            let modes = model.files().map(|file| permissions(file).unwrap().mode() & 0o777);
            assert_eq!(Vec::from_iter(modes), [mode; 2]);
        }
        Ok(())
    }
}
