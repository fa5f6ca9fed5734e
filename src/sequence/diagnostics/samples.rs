//! What a [self-test](crate::CompNode::check) computes. No size fills a tile, a workgroup or a subgroup.

use crate::base::dtype::DType::{self, BF16, Bool, F16, F32, I8, U8};
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::graph::{Graph, Var};
use crate::ops::{Granularity, Padding, Unpack, Window};
use crate::sequence::tuner::made_up;

pub(super) struct Sample {
    pub name: &'static str,
    pub build: fn(&Graph) -> Result<Var>,
}

macro_rules! samples {
    ($($name:literal => $build:expr,)*) => { &[$(Sample { name: $name, build: $build },)*] };
}

pub(super) static SAMPLES: &[Sample] = samples! {
    "1×300 by f32" => |it| product(it, 1, &floats(it, F32, [300, 148])?),
    "3×300 by transposed f32" => |it| product(it, 3, &floats(it, F32, [77, 300])?.transpose([1, 0])?),
    "70×37 by f32" => |it| product(it, 70, &floats(it, F32, [37, 131])?),
    "5×100 by f16" => |it| product(it, 5, &floats(it, F16, [100, 136])?),
    "67×72 by transposed f16" => |it| product(it, 67, &floats(it, F16, [131, 72])?.transpose([1, 0])?),
    "2×72 by transposed bf16" => |it| product(it, 2, &floats(it, BF16, [35, 72])?.transpose([1, 0])?),
    "3×50 by int8" => |it| product(it, 3, &bytes(it)?),
    "1×160 by 4-bit blocks" => |it| product(it, 1, &nibbles(it, F32)?),
    "19×160 by 4-bit blocks, rounded to f16" => |it| product(it, 19, &nibbles(it, F16)?),
    "33×50 by f32, and a bias" => |it| biased(it, 33, &floats(it, F32, [50, 45])?),
    "67×150 by int8, in integers" => integers,
    "Three products of one input" => projections,
    "Convolution 3×3, by 2" => |it| convolution(it, [19, 6, 3, 3], 1),
    "Depthwise convolution" => |it| convolution(it, [6, 1, 3, 3], 6),
    "Attention, 37 queries" => |it| attention(it, [3, 37, 70, 24]),
    "Attention, 9 queries, heads of 70" => |it| attention(it, [2, 9, 131, 70]),
    "Attention, 1 query on 2,100 keys" => |it| attention(it, [2, 1, 2100, 32]),
    "Softmax" => |it| it.input("x", F32, [7, 777])?.mul(9.0)?.softmax(-1),
    "Mean" => |it| it.input("x", F32, [7, 777])?.mean([-1], false),
    "Elementwise, by 16 bytes" => |it| it.input("x", F32, [1001, 131])?.mul(&constant(it, F32, &[131])?)?.abs(),
    "Layer normalisation" => normalisation,
};

fn constant(graph: &Graph, dtype: DType, shape: &[usize]) -> Result<Var> {
    let seed = shape.iter().sum::<usize>() as u32;
    graph.constant(made_up(&TensorType::new(dtype, shape)?, seed)?)
}

fn floats(graph: &Graph, dtype: DType, shape: [usize; 2]) -> Result<Var> {
    constant(graph, dtype, &shape)?.cast(F32)
}

/// Every byte, in no order.
fn noise(graph: &Graph, dtype: DType, shape: [usize; 2]) -> Result<Var> {
    let bytes = Vec::from_iter((0..shape[0] * shape[1]).map(|at| (at * at / 7 + at) as u8));
    graph.constant(Tensor::from_bytes(dtype, shape, &bytes)?)
}

fn bytes(graph: &Graph) -> Result<Var> {
    let (scales, zeros) = (constant(graph, F32, &[176])?, constant(graph, I8, &[176])?);
    noise(graph, I8, [50, 176])?.dequantize(&scales, &zeros, 1)
}

/// As MatMulNBits has them.
fn nibbles(graph: &Graph, rounding: DType) -> Result<Var> {
    let elements = noise(graph, U8, [133, 80])?.unary(Unpack(TensorType::new(U8, &[133, 160])?))?;
    let (scales, zeros) = (constant(graph, F32, &[133, 5])?, constant(graph, U8, &[133, 5])?);
    let weights = elements.convert(false, &scales, Ok(&zeros), Granularity::Block(1, 32))?;
    weights.cast(rounding)?.cast(F32)?.transpose([1, 0])
}

fn product(graph: &Graph, rows: usize, weights: &Var) -> Result<Var> {
    biased(graph, rows, weights)?.abs()
}

fn biased(graph: &Graph, rows: usize, weights: &Var) -> Result<Var> {
    let shape = weights.static_shape().expect("it is a constant");
    let x = graph.input("x", F32, [rows, shape[0]])?;
    x.matmul(weights)?.add(&constant(graph, F32, &shape[1..])?)
}

fn integers(graph: &Graph) -> Result<Var> {
    let x = graph.input("x", U8, [67, 150])?.mul(35)?;
    let zeros = (constant(graph, U8, &[67])?, constant(graph, I8, &[71])?);
    x.matmul_integer(&noise(graph, I8, [150, 71])?, Some(&zeros.0), Some(&zeros.1))
}

fn projections(graph: &Graph) -> Result<Var> {
    let x = graph.input("x", F32, [2, 3, 40])?;
    let project =
        |width| x.matmul(&floats(graph, F16, [40, width])?)?.add(&constant(graph, F32, &[width])?);
    let [q, k, v] = [72, 24, 40].map(project);
    Var::concat([&v?, &q?, &k?], -1)
}

fn convolution(graph: &Graph, filters: [usize; 4], groups: usize) -> Result<Var> {
    let window =
        Window::new().with_padding(Padding::Explicit(vec![1, 0, 2, 1])).with_strides([2, 2]);
    let (bias, filters) = (constant(graph, F32, &filters[..1])?, constant(graph, F32, &filters)?);
    graph.input("x", F32, [1, 6, 23, 29])?.conv(&filters, Some(&bias), &window, groups)?.relu()
}

fn attention(graph: &Graph, [heads, queries, keys, depth]: [usize; 4]) -> Result<Var> {
    let input = |name, len| graph.input(name, F32, [1, heads, len, depth]);
    let scores =
        input("q", queries)?.matmul(&input("k", keys)?.transpose([0, 1, 3, 2])?)?.mul(0.7)?;
    let masked = graph.input("mask", Bool, [queries, keys])?.select(&scores, f32::NEG_INFINITY)?;
    masked.softmax(-1)?.matmul(&input("v", keys)?)
}

fn normalisation(graph: &Graph) -> Result<Var> {
    let x = graph.input("x", F32, [11, 391])?;
    let centred = x.sub(&x.mean([-1], true)?)?;
    let deviation = centred.pow(2.0)?.mean([-1], true)?.add(1e-5)?.sqrt()?;
    centred.div(&deviation)?.mul(&constant(graph, F32, &[391])?)?.add(&constant(
        graph,
        F32,
        &[391],
    )?)
}
