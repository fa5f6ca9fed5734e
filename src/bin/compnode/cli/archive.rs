//! NumPy's `.npz` files, which are zip archives of one `.npy` file for each key.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use compnode::{Dim, InputInfo};
use zip::{CompressionMethod, ZipArchive};

use super::tensor_file::NpyHeader;

pub struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    keys: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        ensure!(
            !bytes.starts_with(NpyHeader::MAGIC),
            "this is one array, not a .npz archive; give it with --input NAME=FILE"
        );
        ensure!(bytes.starts_with(b"PK"), "not a .npz archive, as `numpy.savez` writes");
        let damaged = "this archive is damaged, or cut short";
        let mut zip = ZipArchive::new(Cursor::new(bytes)).context(damaged)?;
        let (mut keys, mut stored) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).context(damaged)?;
            let name = String::from_utf8_lossy(entry.name_raw());
            let Some(key) = name.strip_suffix(".npy") else {
                bail!(
                    "this zip archive is not a .npz: it holds {name:?}, which is not a .npy file"
                );
            };
            ensure!(!entry.encrypted(), "{key:?} is encrypted");
            ensure!(
                matches!(
                    entry.compression(),
                    CompressionMethod::Stored | CompressionMethod::Deflated
                ),
                "{key:?} is compressed by a method that NumPy does not use"
            );
            keys.push(key.to_owned());
            stored = stored.saturating_add(entry.compressed_size());
        }
        // Deflate expands by at most 1,032 times, so an archive could only unpack to more than that
        // by using the same bytes for many entries.
        ensure!(
            stored <= bytes.len() as u64,
            "{damaged}: its entries claim more bytes than it has"
        );
        Ok(Self { zip, keys })
    }

    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The `.npy` file of the key with this number. It is unpacked only if its header accounts for
    /// all of it, and has a shape that `input` takes.
    pub fn unpack(&mut self, index: usize, input: Option<&InputInfo>) -> Result<Vec<u8>> {
        let damaged = "it is damaged";
        let mut entry = self.zip.by_index(index).context(damaged)?;
        let (size, mut bytes) = (entry.size(), Vec::new());
        entry.by_ref().take(NpyHeader::LONGEST).read_to_end(&mut bytes).context(damaged)?;
        let (header, data) = NpyHeader::parse(&bytes)?;
        header.check_data_len(size.saturating_sub((bytes.len() - data.len()) as u64))?;
        if let Some(input @ InputInfo { dims: Some(dims), .. }) = input {
            let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(it) if it != size);
            let shape = &header.shape;
            ensure!(
                dims.len() == shape.len() && dims.iter().zip(shape).all(fits),
                "its shape is {shape:?}, but the model wants {input}"
            );
        }
        // The memory grows with what really arrives. Reading to the very end verifies the checksum.
        let rest = size.saturating_sub(bytes.len() as u64).saturating_add(1);
        entry.take(rest).read_to_end(&mut bytes).context("it cannot be unpacked")?;
        Ok(bytes)
    }
}
