//! The command's `.npz` files.
//!
//! An input is a recipe for an archive, so that a changed array still has the right checksum, and the
//! check knows what should come out.

use std::io::{Cursor, Seek, Write};

use fastrand::Rng;
use prost::Message;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::tensor_files::archive::Archive;
use super::tensor_files::{self, MAGIC, check_tensor, npy, tensor_file};
use super::{Target, accepted, bytes, number, one_of, pick};
use crate::{DType, Dim, InputInfo};

pub const TARGET: Target = Target { name: "archives", seeds, mutate, check };

/// Enough to make a file longer than the first read of it.
const MOST_ZEROS: u32 = 70_000;
const MOST_ENTRIES: usize = 8;

#[derive(Clone, Message)]
struct Recipe {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
    /// Whether sizes follow the data, as when NumPy writes to a pipe.
    #[prost(bool, tag = "2")]
    is_streamed: bool,
    #[prost(message, repeated, tag = "3")]
    damage: Vec<Patch>,
}

#[derive(Clone, Message)]
struct Entry {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    start: Vec<u8>,
    /// How many zeros follow the start.
    #[prost(uint32, tag = "3")]
    zeros: u32,
    #[prost(bool, tag = "4")]
    is_deflated: bool,
    #[prost(bool, tag = "5")]
    is_zip64: bool,
}

/// Bytes to write over the finished archive. Without any, it is cut short there.
#[derive(Clone, Message)]
struct Patch {
    /// Which of the zip format's records the offset counts from.
    #[prost(uint32, tag = "1")]
    record: u32,
    #[prost(uint32, tag = "2")]
    offset: u32,
    #[prost(bytes = "vec", tag = "3")]
    bytes: Vec<u8>,
}

impl Entry {
    fn file(&self) -> Vec<u8> {
        [&self.start[..], &vec![0; self.zeros.min(MOST_ZEROS) as usize]].concat()
    }
}

impl Recipe {
    fn zipped(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.is_streamed {
            true => self.write(ZipWriter::new_stream(&mut bytes))?,
            false => self.write(ZipWriter::new(Cursor::new(&mut bytes)))?,
        }
        self.damage.iter().for_each(|patch| _ = patch.apply(&mut bytes));
        Some(bytes)
    }

    fn write(&self, mut zip: ZipWriter<impl Write + Seek>) -> Option<()> {
        use CompressionMethod::{Deflated, Stored};
        for entry in &self.entries {
            let method = if entry.is_deflated { Deflated } else { Stored };
            let options = SimpleFileOptions::default().compression_method(method);
            zip.start_file(&entry.name, options.large_file(entry.is_zip64)).ok()?;
            zip.write_all(&entry.file()).ok()?;
        }
        zip.finish().ok().map(drop)
    }
}

impl Patch {
    fn apply(&self, zip: &mut Vec<u8>) -> Option<()> {
        let is_record = |&at: &usize| matches!(zip[at..], [b'P', b'K', 1..=7, 2..=8, ..]);
        let records = Vec::from_iter((0..zip.len()).filter(is_record));
        let start = records[(self.record as usize).checked_rem(records.len())?];
        let at = start.saturating_add(self.offset as usize);
        zip.iter_mut().skip(at).zip(&self.bytes).for_each(|(old, new)| *old = *new);
        self.bytes.is_empty().then(|| zip.truncate(at))
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut files = (tensor_files::TARGET.seeds)();
    files.retain(|file| file.starts_with(MAGIC));
    let mut rng = Rng::with_seed(0);
    let mut entry = |name: &str| {
        let (mut start, mut zeros) = (files[rng.usize(..files.len())].clone(), 0);
        if rng.u8(..24) == 0 {
            zeros = rng.u32(65_000..MOST_ZEROS);
            let header =
                format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({zeros},)}}\n");
            start = npy(1, header.as_bytes(), &[]);
        }
        Entry { name: name.into(), start, zeros, is_deflated: rng.bool(), is_zip64: rng.bool() }
    };
    let recipe = |number: usize| {
        let entries = ["x.npy", "y.npy", "a/é.npy"][..=number % 3].iter().map(|it| entry(it));
        Recipe {
            entries: entries.collect(),
            is_streamed: number.is_multiple_of(4),
            damage: Vec::new(),
        }
    };
    (0..60).map(recipe).map(|it| it.encode_to_vec()).collect()
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let [mut recipe, donor] = [input, donor].map(|it| Recipe::decode(it).unwrap_or_default());
    let other = one_of(rng, donor.entries).unwrap_or_default();
    match (rng.u8(..16), one_of(rng, &mut recipe.entries)) {
        (0, _) | (_, None) => {
            recipe.entries.push(Entry { name: format!("{}.npy", rng.u8(..)), ..other })
        }
        (1, _) => _ = recipe.entries.pop(),
        (2, _) => recipe.is_streamed ^= true,
        (3, _) => _ = recipe.damage.pop(),
        (4, Some(entry)) => (entry.is_deflated, entry.is_zip64) = (rng.bool(), rng.bool()),
        (5, Some(entry)) => entry.zeros = entry.zeros.wrapping_add(number(rng) as u32),
        (6, Some(entry)) => {
            let words = [".npy", "/", "..", "\\", "é", "\0"];
            let name = bytes::mutate(rng, entry.name.as_bytes(), other.name.as_bytes(), &words);
            entry.name = String::from_utf8_lossy(&name).into();
        }
        (7..11, Some(entry)) => {
            entry.start = (tensor_files::TARGET.mutate)(rng, &entry.start, &other.start);
        }
        _ => {
            // The fields of a record are at even offsets. Names and data follow them.
            let offset = if rng.u8(..4) > 0 { 2 * rng.u32(2..24) } else { rng.u32(..256) };
            let value = if rng.bool() { number(rng) } else { rng.i64(-1..400) };
            let bytes = value.to_le_bytes()[..pick(rng, &[0, 1, 1, 2, 2, 4, 4, 8])].into();
            recipe.damage.push(Patch { record: rng.u32(..12), offset, bytes });
        }
    }
    recipe.encode_to_vec()
}

fn check(input: &[u8]) -> bool {
    let recipe = Recipe::decode(input).ok().filter(|it| it.entries.len() <= MOST_ENTRIES);
    let Some((zip, recipe)) = recipe.and_then(|it| Some((it.zipped()?, it))) else { return false };
    let files = Vec::from_iter(recipe.entries.iter().map(Entry::file));
    let keys =
        Option::<Vec<_>>::from_iter(recipe.entries.iter().map(|it| it.name.strip_suffix(".npy")));
    let archive = accepted(Archive::open(&zip));
    let is_whole = recipe.damage.is_empty();
    if is_whole {
        let found = archive.as_ref().map(|it| it.keys().iter().map(String::as_str).collect());
        assert_eq!(found, keys, "the keys are not those that were written");
    }
    let Some(mut archive) = archive else { return false };

    let mut is_accepted = false;
    for index in 0..archive.keys().len() {
        let Some(file) = accepted(archive.unpack(index, None)) else {
            let is_array =
                |file: &[u8]| file.starts_with(MAGIC) && tensor_file::decode(file, None).is_ok();
            assert!(!(is_whole && is_array(&files[index])), "it is refused only in an archive");
            continue;
        };
        assert!(files.contains(&file), "damage has gone unnoticed");
        assert!(!is_whole || file == files[index], "a key has another's array");
        check_shapes(&mut archive, index, &file);
        // The longest would take most of the time, and are only zeros.
        is_accepted |= file.len() > input.len() || check_tensor(&file);
    }
    is_accepted
}

/// An array is unpacked for an input of its own shape, and for no other.
fn check_shapes(archive: &mut Archive<'_>, index: usize, file: &[u8]) {
    let shape = tensor_file::NpyHeader::parse(file).expect("it has been unpacked").0.shape;
    let mut fits = |dims: Vec<Dim>| {
        let input = InputInfo::new("x".into(), DType::F32, Some(dims));
        accepted(archive.unpack(index, Some(&input))).is_some()
    };
    assert!(fits(shape.iter().map(|&len| Dim::Fixed(len)).collect()));
    assert!(!fits(vec![Dim::Any; shape.len() + 1]));
    assert_eq!(fits(shape.iter().map(|&len| Dim::Fixed(len ^ 1)).collect()), shape.is_empty());
}
