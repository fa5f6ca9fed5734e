//! The arguments of every command that takes a model.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use compnode::{CompNode, FrozenSequence, InputInfo, Options, Sequence};

use super::made_up::{Inputs, borrowed};
use super::output::{Destination, Destinations};
use super::{Plugins, named, tensor_file};

#[derive(Args)]
pub struct Model {
    /// An ONNX file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// Where to run it, such as cpu, gpu0 or wgpu0; `compnode devices` lists them
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// An input, from a .npy or ONNX .pb file; several may follow
    #[arg(long, value_name = "NAME=FILE", value_parser = InputFile::parser())]
    input: Vec<InputFile>,
    // Taking these apart from `--input` lets the model's path come after that option too.
    #[arg(hide = true, value_name = "NAME=FILE", value_parser = InputFile::parser(), requires = "input")]
    further_inputs: Vec<InputFile>,
    /// An option for compiling, such as graph_opt.jit=0; giving log_level shows that log
    #[arg(long, value_name = "NAME=INTEGER", value_parser = named::<i64>)]
    option: Vec<(String, i64)>,
    #[command(flatten)]
    pub plugins: Plugins,
    /// Also run it with each command timed, and write a Chrome trace of that
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Model {
    pub fn node(&self) -> Result<CompNode> {
        Ok(CompNode::load_blocking(&self.on)?)
    }

    pub fn wants_log(&self) -> bool {
        let level = self.option.iter().rfind(|(name, _)| name == "log_level");
        level.is_some_and(|&(_, level)| level > 0)
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        for (name, value) in &self.option {
            options.set(name, *value)?;
        }
        Ok(options)
    }

    /// Loads the model, and says where the command may write.
    pub fn load(&self, node: &CompNode) -> Result<(compnode::Model, Destinations)> {
        let options = self.options()?;
        let model = compnode::Model::from_onnx_file(node, &self.path)?;
        model.graph().set_options(options)?;
        let inputs = self.input.iter().chain(&self.further_inputs).flat_map(InputFile::paths);
        let sources = model.files().chain(inputs).chain(self.plugins.libraries());
        let destinations = Destinations::sparing(sources);
        Ok((model, destinations))
    }

    pub fn compile(&self, node: &CompNode) -> Result<(Sequence, Destinations)> {
        let (model, destinations) = self.load(node)?;
        Ok((model.compile().with_context(|| self.path.display().to_string())?, destinations))
    }

    /// What is to run in the sequence's place, if the options ask for it to be frozen.
    pub fn freeze(&self, sequence: &Sequence, inputs: &Inputs) -> Result<Option<FrozenSequence>> {
        let freezes = self.options()?.comp_node_seq_record_level == 2;
        Ok(freezes.then(|| sequence.freeze_for(borrowed(inputs))).transpose()?)
    }

    /// Where the trace goes, if one is asked for.
    pub fn trace_file(&self, destinations: &mut Destinations) -> Result<Option<Destination>> {
        self.trace.as_deref().map(|path| destinations.named(path)).transpose()
    }

    /// As [`inputs`](Self::inputs), for those that a sequence needs or has defaults for.
    pub fn inputs_of(&self, sequence: &Sequence) -> Result<Inputs> {
        self.inputs(sequence.inputs().chain(sequence.optional_inputs()), sequence.ignored_inputs())
    }

    /// The inputs that were given as files, each in the dtype that the model declares for it. The
    /// files of those that are `ignored` are not read, as they may hold any type.
    pub fn inputs<'a>(
        &self,
        declared: impl Iterator<Item = &'a InputInfo>,
        ignored: impl Iterator<Item = &'a str>,
    ) -> Result<Inputs> {
        let (declared, ignored) = (Vec::from_iter(declared), Vec::from_iter(ignored));
        let names = Vec::from_iter(declared.iter().map(|it| &*it.name).chain(ignored.clone()));
        let read = |(name, path): (String, &Path)| {
            let input = declared.iter().copied().find(|it| it.name == name);
            Ok((name, tensor_file::read(path, input)?))
        };
        let files = self.input.iter().chain(&self.further_inputs).map(|it| it.split(&names));
        files.filter(|(name, _)| !ignored.contains(&name.as_str())).map(read).collect()
    }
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
