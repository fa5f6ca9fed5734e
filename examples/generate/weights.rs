//! Reading a safetensors file: the length of a JSON header, the header, and the tensors' bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use compnode::{DType, Tensor};
use serde_json::{Value, from_value};

pub struct Weights {
    file: File,
    header: Value,
    data_start: u64,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut file, mut len) = (File::open(path)?, [0; 8]);
        file.read_exact(&mut len)?;
        let header = read_up_to(&file, u64::from_le_bytes(len))?;
        let header = serde_json::from_slice(&header).context("this is not a safetensors file")?;
        Ok(Self { data_start: file.stream_position()?, file, header })
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.get(name).is_some()
    }

    pub fn read(&self, name: &str) -> Result<Tensor> {
        let entry = self.header.get(name).with_context(|| format!("there is no tensor {name}"))?;
        ensure!(entry["dtype"] == "F32", "{name} is {}, not F32", entry["dtype"]);
        let shape: Vec<usize> = from_value(entry["shape"].clone())?;
        let [start, end]: [u64; 2] = from_value(entry["data_offsets"].clone())?;
        (&self.file).seek(SeekFrom::Start(self.data_start.saturating_add(start)))?;
        let bytes = read_up_to(&self.file, end.saturating_sub(start))?;
        Tensor::from_bytes(DType::F32, shape, &bytes).with_context(|| name.to_owned())
    }
}

/// Takes no more memory than the file has bytes, whatever its header says.
fn read_up_to(file: &File, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len.min(file.metadata()?.len()) as usize);
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
