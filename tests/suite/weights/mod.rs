//! Weights stay in the width that the file gave them, and are in memory once.

mod four_bit;
#[cfg(not(target_family = "wasm"))]
mod memory;
mod narrow;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
mod split;

use crate::harness::*;
use crate::protobuf::{Message, graph, message, model, node};

/// How a weight is stored.
#[derive(Clone, Copy, Debug)]
enum Storage {
    /// In this float, and cast.
    Float(DType),
    /// Behind a DequantizeLinear, which has zero points if the flag is set.
    Quantized(DType, Sharing, bool),
    /// The same in int4 or uint4.
    FourBit(DType, Sharing, bool),
}

/// Which elements share a scale.
#[derive(Clone, Copy, Debug)]
enum Sharing {
    All,
    Axis(usize),
    Block(usize, usize),
}

/// A model with the `f32` input `x`, the output `y`, and one large constant, `stored`.
#[derive(Clone)]
struct Net {
    nodes: Vec<Message>,
    constants: Vec<(&'static str, Tensor)>,
    stored: Tensor,
    /// Whether that and the zero points are bytes that fit four bits, and are written in four.
    has_four_bits: bool,
}

fn code(dtype: DType) -> i64 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::I64 => 7,
        DType::F16 => 10,
        DType::BF16 => 16,
        other => unreachable!("no case has {other}"),
    }
}

fn noise(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let wide = random(shape, seed);
    let values = wide.as_slice::<f32>().unwrap().iter().copied();
    match dtype {
        DType::F32 => wide.clone(),
        DType::F16 => tensor(shape, &Vec::from_iter(values.map(f16::from_f32))),
        DType::BF16 => tensor(shape, &Vec::from_iter(values.map(bf16::from_f32))),
        _ => Tensor::from_bytes(dtype, shape, &pattern(wide.len(), seed)).unwrap(),
    }
}

fn header(name: &str, shape: &[usize], code: i64) -> Message {
    let dims = Vec::from_iter(shape.iter().map(|&dim| dim as i64));
    message().ints(1, &dims).int(2, code).bytes(8, name)
}

fn initializer(name: &str, tensor: &Tensor) -> Message {
    header(name, tensor.shape(), code(tensor.dtype())).bytes(9, tensor.as_bytes())
}

/// The high half of each byte.
fn in_four_bits(bytes: Tensor) -> Tensor {
    let is_signed = bytes.dtype() == DType::I8;
    let high = |&byte: &u8| if is_signed { (byte as i8 >> 4) as u8 } else { byte >> 4 };
    let halves = Vec::from_iter(bytes.as_bytes().iter().map(high));
    Tensor::from_bytes(bytes.dtype(), bytes.shape(), &halves).unwrap()
}

fn four_bit_initializer(name: &str, tensor: &Tensor) -> Message {
    let byte = |pair: &[u8]| pair[0] & 15 | pair.get(1).map_or(0, |high| high << 4);
    let bytes = Vec::from_iter(tensor.as_bytes().chunks(2).map(byte));
    header(name, tensor.shape(), if tensor.dtype() == DType::I8 { 22 } else { 21 }).bytes(9, bytes)
}

fn cast(from: &str, dtype: DType, to: &str) -> Message {
    node("Cast", &[from], to).with_int("to", code(dtype))
}

impl Net {
    /// Starts with the nodes that give the weight in `f32`, as `w`.
    fn new(storage: Storage, shape: &[usize]) -> Self {
        Self::with_scales_in(DType::F32, storage, shape)
    }

    fn with_scales_in(precision: DType, storage: Storage, shape: &[usize]) -> Self {
        let (dtype, sharing, has_zeros) = match storage {
            Storage::Float(dtype) => {
                let (nodes, stored) =
                    (vec![cast("stored", DType::F32, "w")], noise(dtype, shape, 1));
                return Self { nodes, constants: Vec::new(), stored, has_four_bits: false };
            }
            Storage::Quantized(dtype, sharing, has_zeros)
            | Storage::FourBit(dtype, sharing, has_zeros) => (dtype, sharing, has_zeros),
        };
        let has_four_bits = matches!(storage, Storage::FourBit(..));
        let elements = |shape: &[usize], seed| match noise(dtype, shape, seed) {
            bytes if has_four_bits => in_four_bits(bytes),
            bytes => bytes,
        };
        let inputs = &["stored", "scales", "zeros"][..2 + usize::from(has_zeros)];
        let plain = node("DequantizeLinear", inputs, "real");
        let (dequantize, grid) = match sharing {
            Sharing::All => (plain, Vec::new()),
            Sharing::Axis(axis) => (plain.with_int("axis", axis as i64), vec![shape[axis]]),
            Sharing::Block(axis, size) => {
                let mut grid = shape.to_vec();
                grid[axis] = grid[axis].div_ceil(size);
                (plain.with_int("axis", axis as i64).with_int("block_size", size as i64), grid)
            }
        };
        let mut constants = vec![("scales", noise(precision, &grid, 2))];
        constants.extend(has_zeros.then(|| ("zeros", elements(&grid, 3))));
        let nodes = vec![dequantize, cast("real", DType::F32, "w")];
        Self { nodes, constants, stored: elements(shape, 1), has_four_bits }
    }

    fn then(mut self, node: Message) -> Self {
        self.nodes.push(node);
        self
    }

    fn with(mut self, name: &'static str, constant: Tensor) -> Self {
        self.constants.push((name, constant));
        self
    }

    /// What the constants take in the file.
    fn bytes(&self) -> usize {
        let others: usize = self.constants.iter().map(|(_, it)| it.as_bytes().len()).sum();
        others + (self.stored.as_bytes().len() >> u8::from(self.has_four_bits))
    }

    /// If `stored` is an input, nothing can be made of it ahead of a run. It then has whole bytes.
    fn file(&self, is_input: bool) -> Vec<u8> {
        let initializer = |name: &str, tensor: &Tensor| match name {
            "stored" | "zeros" if self.has_four_bits && !is_input => {
                four_bit_initializer(name, tensor)
            }
            _ => initializer(name, tensor),
        };
        let constants =
            Vec::from_iter(self.constants.iter().map(|(name, it)| initializer(name, it)));
        let body = graph(&self.nodes, &["y"]).each(5, &constants);
        let ty = message().bytes(1, message().int(1, code(self.stored.dtype())));
        match is_input {
            true => model(21, body.bytes(11, message().bytes(1, "stored").bytes(2, ty))),
            false => model(21, body.bytes(5, initializer("stored", &self.stored))),
        }
    }

    /// What the CPU gives when it widens the weight in the run, by the plain operators.
    async fn expected(&self, x: &Tensor) -> Result<Vec<f64>> {
        let mut sequence =
            Sequence::from_onnx(&CompNode::load("cpu:default").await?, &self.file(true))?;
        Ok(floats(&sequence.run([("x", x), ("stored", &self.stored)]).await?["y"]))
    }

    /// A matmul whose weights are also the table that its rows are gathered from. `x` has the indices.
    fn tied(storage: Storage, shape: &[usize], gathers_first: bool) -> Self {
        let mut net = Self::new(storage, shape).then(cast("x", DType::I64, "ids"));
        let turn = |from, to| node("Transpose", &[from], to).with_ints("perm", &[1, 0]);
        if gathers_first {
            // As ONNX Runtime's tools write it. The scale must be single.
            let widen = |from, to| match storage {
                Storage::Float(_) => cast(from, DType::F32, to),
                Storage::Quantized(..) | Storage::FourBit(..) => {
                    node("DequantizeLinear", &[from, "scales", "zeros"], to)
                }
            };
            net.nodes
                .extend([node("Gather", &["stored", "ids"], "picked"), widen("picked", "rows")]);
            net.nodes.extend([turn("stored", "turned"), widen("turned", "head")]);
        } else {
            net.nodes.extend([node("Gather", &["w", "ids"], "rows"), turn("w", "head")]);
        }
        net.then(node("MatMul", &["rows", "head"], "y"))
    }
}
