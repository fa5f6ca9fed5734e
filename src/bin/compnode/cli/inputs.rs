//! The inputs that are given as files.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use compnode::{InputInfo, Sequence, Tensor};

use super::archive::Archive;
use super::tensor_file;
use super::text::some_of;

pub type Inputs = Vec<(String, Tensor)>;

pub fn borrowed(inputs: &Inputs) -> impl Iterator<Item = (&String, &Tensor)> {
    inputs.iter().map(|(name, tensor)| (name, tensor))
}

#[derive(Args)]
pub struct InputFiles {
    /// An input, from a .npy or ONNX .pb file; several may follow
    #[arg(long, value_name = "NAME=FILE", value_parser = InputFile::parser())]
    input: Vec<InputFile>,
    // Taking these apart from `--input` lets the model's path come after that option too.
    #[arg(hide = true, value_name = "NAME=FILE", value_parser = InputFile::parser(), requires = "input")]
    further_inputs: Vec<InputFile>,
    /// Inputs from a NumPy archive, whose keys are their names; --input overrides one
    #[arg(long = "inputs", value_name = "FILE.npz")]
    archive: Option<PathBuf>,
}

impl InputFiles {
    /// Every file that may be read.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.single().flat_map(InputFile::paths).chain(self.archive.as_deref())
    }

    /// As [`read`](Self::read), for the inputs that a sequence needs or has defaults for.
    pub fn read_for(&self, sequence: &Sequence) -> Result<Inputs> {
        self.read(sequence.inputs().chain(sequence.optional_inputs()), sequence.ignored_inputs())
    }

    /// Each tensor, in the dtype that the model declares for it. Those that are `ignored` are not
    /// read, as they may hold any type.
    pub fn read<'a>(
        &self,
        declared: impl Iterator<Item = &'a InputInfo>,
        ignored: impl Iterator<Item = &'a str>,
    ) -> Result<Inputs> {
        let declared: HashMap<_, _> = declared.map(|it| (&*it.name, it)).collect();
        let ignored: HashSet<_> = ignored.collect();
        let names = Vec::from_iter(declared.keys().chain(&ignored).copied());
        let mut inputs = Inputs::new();
        for (name, path) in self.single().map(|it| it.split(&names)) {
            if !ignored.contains(&*name) {
                let tensor = tensor_file::read(path, declared.get(&*name).copied())?;
                inputs.push((name, tensor));
            }
        }
        if let Some(path) = &self.archive {
            let skipped = inputs.iter().map(|(name, _)| &**name).chain(ignored).collect();
            let unpacked = read_archive(path, &declared, &skipped);
            inputs.extend(unpacked.with_context(|| path.display().to_string())?);
        }
        Ok(inputs)
    }

    fn single(&self) -> impl Iterator<Item = &InputFile> {
        self.input.iter().chain(&self.further_inputs)
    }
}

/// Has one note for all the arrays that are converted, of which a decoder may have dozens.
fn read_archive(
    path: &Path,
    declared: &HashMap<&str, &InputInfo>,
    skipped: &HashSet<&str>,
) -> Result<Inputs> {
    let bytes = fs::read(path)?;
    let mut archive = Archive::open(&bytes)?;
    let (mut inputs, mut converted) = (Inputs::new(), Vec::new());
    for (index, key) in archive.keys().to_vec().into_iter().enumerate() {
        if skipped.contains(&*key) {
            continue;
        }
        let input = declared.get(&*key).copied();
        let decoded =
            archive.unpack(index, input).and_then(|it| tensor_file::decode_for(&it, input));
        let (tensor, former) = decoded.with_context(|| format!("the array {key:?}"))?;
        converted.extend(former.map(|it| format!("{key} from {it} to {}", tensor.dtype())));
        inputs.push((key, tensor));
    }
    if !converted.is_empty() {
        log::warn!(
            "{} holds arrays that were converted: {}",
            path.display(),
            some_of(converted, ", ")
        );
    }
    Ok(inputs)
}

/// `NAME=FILE`. Either may have an `=` in it, so only the model's names tell where to split it.
#[derive(Clone)]
struct InputFile(OsString);

impl InputFile {
    fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|text| match text.as_encoded_bytes() {
            [start @ .., _] if start.contains(&b'=') => Ok(Self(text)),
            _ => Err("expected an input's name, then `=`, then its file"),
        })
    }

    /// Each way to split it, from the shortest name to the longest.
    fn splits(&self) -> impl DoubleEndedIterator<Item = (&[u8], &Path)> {
        let text = self.0.as_encoded_bytes();
        (0..text.len()).filter(|&at| text[at] == b'=').map(|at| {
            // SAFETY: the bytes are an `OsStr`'s, split right after an ASCII character.
            let file = unsafe { OsStr::from_encoded_bytes_unchecked(&text[at + 1..]) };
            (&text[..at], Path::new(file))
        })
    }

    /// The files that it could mean.
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.splits().map(|(_, path)| path)
    }

    /// Splits after the longest declared name that fits, or else at the first `=`.
    fn split(&self, declared: &[&str]) -> (String, &Path) {
        let is_declared = |name| declared.iter().any(|it| it.as_bytes() == name);
        let split = self.splits().rfind(|&(name, _)| is_declared(name)).or(self.splits().next());
        let (name, path) = split.expect("the parser has seen one");
        (String::from_utf8_lossy(name).into(), path)
    }
}
