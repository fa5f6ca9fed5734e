//! The command's `.npy`, `.npz` and `.pb` files.

#[path = "../../src/bin/compnode/cli/archive.rs"]
pub mod archive;
#[allow(dead_code, unreachable_patterns, reason = "it is written for the command")]
#[path = "../../src/bin/compnode/cli/tensor_file.rs"]
pub mod tensor_file;

use fastrand::Rng;
use prost::Message;

use super::onnx::mutate::{change_tensor, filled};
use super::{Target, accepted, bytes, files};
use crate::DType;
use crate::onnx::proto;

pub const TARGET: Target = Target { name: "tensor_files", seeds, mutate, check };

pub const MAGIC: &[u8] = b"\x93NUMPY";
const ZIP: &[u8] = b"PK";

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = files("tests/data/npy");
    for element in ["<f4", ">f8", "<f2", ">i8", "<i4", ">u4", ">i2", "|i1", "|u1", "|b1"] {
        let size: usize = element[2..].parse().unwrap();
        for (version, order, shape, len) in
            [(1, "False", "(6,)", 6), (2, "True", "(2, 1, 3)", 6), (3, "True", "(0, 2)", 0)]
        {
            let header =
                format!("{{'descr': '{element}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
            let data = Vec::from_iter((0..len * size).map(|index| u8::from(index % 3 == 0)));
            seeds.push(npy(version, header.as_bytes(), &data));
        }
    }
    let mut rng = Rng::with_seed(0);
    seeds.extend((1..13).map(|code| filled(&mut rng, code, vec![2, 3]).encode_to_vec()));
    seeds
}

pub fn npy(version: u8, header: &[u8], data: &[u8]) -> Vec<u8> {
    let len = (header.len() as u32).to_le_bytes();
    [MAGIC, &[version, 0], &len[..if version == 1 { 2 } else { 4 }], header, data].concat()
}

/// A header is changed as text, and keeps its length right.
fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let position = |byte| input.iter().position(|&it| it == byte);
    if rng.u8(..6) == 0 || input.starts_with(ZIP) {
        return bytes::mutate(rng, input, donor, &[]);
    }
    if let (Some(&[version, ..]), Some(start), Some(end)) =
        (input.strip_prefix(MAGIC), position(b'{'), position(b'\n'))
        && start < end
    {
        let words =
            ["True", "False", "<", ">", "=", "|", "f", "i", "u", "U", "(", "[", ", 1", "()"];
        let header = bytes::mutate(rng, &input[start..=end], donor, &words);
        return npy(version, &header, &input[end + 1..]);
    }
    let mut tensor = proto::Tensor::decode(input).unwrap_or_default();
    change_tensor(rng, &mut tensor);
    tensor.encode_to_vec()
}

fn check(input: &[u8]) -> bool {
    if !input.starts_with(ZIP) {
        return check_tensor(input);
    }
    let Some(mut archive) = accepted(archive::Archive::open(input)) else { return false };
    let files = (0..archive.keys().len()).filter_map(|index| accepted(archive.unpack(index, None)));
    let files = Vec::from_iter(files);
    let unpacked: usize = files.iter().map(Vec::len).sum();
    assert!(unpacked <= 1032 * input.len(), "{unpacked} bytes are more than deflate can give");
    files.iter().filter(|file| check_tensor(file)).count() > 0
}

pub fn check_tensor(input: &[u8]) -> bool {
    use DType::*;
    let decode = |bytes: &[u8], wanted| Some(accepted(tensor_file::decode(bytes, wanted))?.0);
    let wanted = [F32, F16, I64, I32, U32, I16, I8, U8, Bool].map(Some);
    let mut shapes = Vec::new();
    for wanted in [None].into_iter().chain(wanted) {
        let Some(tensor) = decode(input, wanted) else { continue };
        assert!(wanted.is_none_or(|it| it == tensor.dtype()));
        assert!(tensor.len() <= input.len(), "{tensor:?} came from nowhere");
        let mut written = Vec::new();
        tensor_file::write(&mut written, &tensor).unwrap();
        assert_eq!(decode(&written, None).as_ref(), Some(&tensor));
        shapes.push(tensor.shape().to_vec());
    }
    assert!(shapes.windows(2).all(|pair| pair[0] == pair[1]));
    !shapes.is_empty()
}
