//! Files that are given in place of ONNX's, known by how they start.

use crate::base::error::{Error, invalid, unsupported};

/// How much of a file it takes to know it.
pub(super) const START: usize = 256;

const EXPORT: &str = "; export the model to ONNX";
const UNPACK: &str = "; unpack it first";

/// Where a mark is, the mark, what it is the mark of, and what to do about that.
const MARKS: [(usize, &[u8], &str, &str); 12] = [
    (4, b"\0\0\0\0{", "a safetensors file", "; it holds only weights, so export the model to ONNX"),
    (0, b"GGUF", "a GGUF file", EXPORT),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", "; unpack or export it"),
    (0, b"\x80\x02", "a Python pickle, such as a PyTorch checkpoint", EXPORT),
    (0, b"\x80\x04", "a Python pickle", ""),
    (0, b"\x80\x05", "a Python pickle", ""),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", EXPORT),
    (4, b"TFL3", "a TensorFlow Lite model", EXPORT),
    (0, b"\x1f\x8b", "a gzip file", UNPACK),
    (0, b"\x93NUMPY", "a NumPy array", ""),
    (0, b"\x89PNG", "a PNG image", ""),
    (0, b"\xff\xd8\xff", "a JPEG image", ""),
];

/// The latest of MegEngine's formats has its mark after two sizes.
const MEGENGINE_MARKS: [(usize, &[u8]); 6] =
    [(0, b"mgb000"), (0, b"mgbtest"), (0, b"MGBS"), (0, b"MGBC"), (8, b"mge2"), (8, b"mgv2")];

/// The refusal of a file that starts with `start`, should it fail to decode as `wanted`. The marks
/// are short enough to occur in a sound file.
pub(super) fn refusal(start: &[u8], wanted: &str) -> Option<Error> {
    let has = |at: usize, mark: &[u8]| start.get(at..at + mark.len()) == Some(mark);
    if MEGENGINE_MARKS.iter().any(|&(at, mark)| has(at, mark)) {
        return Some(unsupported!(
            "this is a MegEngine model (.mge), which cannot be loaded; convert it to ONNX"
        ));
    }
    let is_text = start.iter().all(|it| !it.is_ascii_control() || it.is_ascii_whitespace());
    let (what, advice) = match MARKS.iter().find(|it| has(it.0, it.1)) {
        Some(&(_, _, what, advice)) => (what, advice),
        None if start.is_empty() => ("an empty file", "; it may have been cut short"),
        None if !is_text => return None,
        None if matches!(text(start), [b'{' | b'[', ..]) => ("JSON", ""),
        None => placeholder(start).unwrap_or(("text", "")),
    };
    Some(invalid!("this is {what}, not {wanted}{advice}"))
}

/// What a clone or a download left in place of a file, and what to do about it. No file of weights
/// starts as these do.
pub(super) fn placeholder(start: &[u8]) -> Option<(&'static str, &'static str)> {
    let text = text(start);
    let starts = |mark: &str| {
        text.get(..mark.len()).is_some_and(|it| it.eq_ignore_ascii_case(mark.as_bytes()))
    };
    let address = "; check the address that it came from, which must be that of the raw file";
    if starts("version https://git-lfs") {
        Some(("a Git LFS pointer", "; `git lfs pull` fetches the real file"))
    } else if ["<!doctype", "<html", "<head>", "<body", "<script", "<!-- "].into_iter().any(starts)
    {
        Some(("an HTML page", address))
    } else {
        starts("<?xml ").then_some(("an XML document", address))
    }
}

fn text(start: &[u8]) -> &[u8] {
    start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start()
}
