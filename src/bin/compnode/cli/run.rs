//! `compnode run`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::inputs::borrowed;
use super::output::{self, Contents};
use super::{Model, Report, trace};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub model: Model,
    /// The folder for the outputs, one NAME.npy each
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Run {
    pub fn execute(&self) -> Result<Report> {
        let node = self.model.setup.node()?;
        let (mut sequence, mut destinations) = self.model.compile(&node)?;
        let files = file_names(sequence.output_names())?;
        let places = files.iter().map(|file| destinations.within(&self.out, file));
        let places = places.collect::<Result<Vec<_>>>()?;
        let trace_file = self.model.trace_file(&mut destinations)?;
        let inputs = self.model.inputs.read_for(&sequence)?;
        if self.model.setup.options()?.fake_next_exec {
            // That run only prepares the real one.
            sequence.run_blocking(borrowed(&inputs))?;
        }
        let outputs = match self.model.freeze(&sequence, &inputs)? {
            Some(mut frozen) => frozen.run_blocking(borrowed(&inputs))?,
            None => sequence.run_blocking(borrowed(&inputs))?,
        };
        let trace = trace::file(trace_file, sequence, &inputs)?;

        let create_folder = || {
            ensure!(!self.out.is_file(), "it is a file, and --out takes a folder");
            Ok(fs::create_dir_all(&self.out)?)
        };
        create_folder().with_context(|| format!("cannot write to {}", self.out.display()))?;
        let tensors = outputs.iter().map(|(_, tensor)| Contents::Npy(tensor.clone()));
        output::write(places.into_iter().zip(tensors).chain(trace))?;

        let (mut lines, mut rows) = (Vec::new(), Vec::new());
        for ((name, tensor), file) in outputs.iter().zip(&files) {
            let (dtype, shape, path) = (tensor.dtype(), tensor.shape(), self.out.join(file));
            lines.push(format!("{name}: {dtype}{shape:?} in {}", path.display()));
            let (dtype, file) = (dtype.to_string(), path.to_string_lossy());
            rows.push(json!({ "name": name, "dtype": dtype, "shape": shape, "file": file }));
        }
        Ok(Report::new(lines, json!({ "node": node.to_string(), "outputs": rows })))
    }
}

/// A file name for each output. None can lead out of the folder, or onto another.
fn file_names<'a>(outputs: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    const LONGEST: usize = 255;
    let (mut files, mut owners) = (Vec::new(), HashMap::new());
    for (index, name) in outputs.enumerate() {
        let stem = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
        let mut file = format!("{stem}.npy");
        if file.len() > LONGEST || cfg!(windows) && is_windows_device(&file) {
            // No other name has a tilde.
            file = format!("{index}~{stem:.200}.npy");
        }
        if let Some(other) = owners.insert(file.clone(), name) {
            bail!("the outputs {other:?} and {name:?} would both be written to {file}");
        }
        files.push(file);
    }
    Ok(files)
}

/// Such a name is a device in every folder, whatever follows its first dot.
fn is_windows_device(file: &str) -> bool {
    let stem = file.split('.').next().unwrap_or_default().to_ascii_uppercase();
    let port = stem.strip_suffix(|c: char| c.is_ascii_digit());
    matches!(&*stem, "CON" | "PRN" | "AUX" | "NUL") || matches!(port, Some("COM" | "LPT"))
}
