//! Valid models of one quantized layer, in sizes that leave blocks, bytes and tiles part filled.

use fastrand::Rng;

use crate::f16;
use crate::fuzz::onnx::parts::{
    FLOAT, FLOAT16, INT4, INT8, INT64, UINT4, UINT8, feed, int, node, tensor, untyped,
};
use crate::fuzz::{one_of, pick};
use crate::onnx::proto::{Graph, Model, Node, Opset, Tensor};

const MICROSOFT: &str = "com.microsoft";

pub fn any(rng: &mut Rng) -> Model {
    let mut layer =
        Layer { float: pick(rng, &[FLOAT, FLOAT, FLOAT16]), graph: Graph::default(), rng };
    match layer.rng.u8(..4) {
        0 => layer.matmul_n_bits(),
        1 => layer.gather_blocks(),
        _ => layer.dequantize(),
    }
    let graph = Some(Graph { outputs: vec![untyped("y")], ..layer.graph });
    let opsets =
        [("", 23), (MICROSOFT, 1)].map(|(it, version)| Opset { domain: it.into(), version });
    Model { ir_version: 10, graph, opsets: opsets.into(), ..Model::default() }
}

/// Has a node read one of its inputs through an operator that only moves elements.
pub fn insert_mover(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let moved = format!("moved{}", graph.nodes.len());
    let input = one_of(rng, graph.nodes.iter_mut().flat_map(|it| &mut it.inputs))?;
    let source = std::mem::replace(input, moved.clone());
    let (op_type, list): (_, &[i64]) = match rng.u8(..6) {
        0 => ("Reshape", &[0, -1]),
        1 => ("Expand", &[1, 1]),
        2 => ("Unsqueeze", &[0]),
        _ => (pick(rng, &["Identity", "Transpose", "Transpose", "Flatten"]), &[]),
    };
    let mut mover = node(op_type, &[&source], &[&moved], Vec::new());
    if !list.is_empty() {
        let name = format!("{moved}.list");
        let raw = bytemuck::cast_slice(list).to_vec();
        graph.initializers.push(tensor(&name, INT64, &[list.len() as i64], raw));
        mover.inputs.push(name);
    }
    graph.nodes.insert(0, mover);
    Some(())
}

struct Layer<'a> {
    rng: &'a mut Rng,
    graph: Graph,
    /// The element type of the activations and the scales.
    float: i32,
}

impl Layer<'_> {
    fn matmul_n_bits(&mut self) {
        let (bits, size) = (pick(self.rng, &[4, 4, 8]), pick(self.rng, &[16, 32, 64, 128]));
        let (depth, columns) = (self.size(128), self.size(40));
        let blocks = div_ceil(depth, size);
        self.activations(depth);
        let weight = self.constant("w", UINT8, &[columns, blocks, size * bits / 8]);
        let scales = self.constant("scales", self.float, &[columns, blocks]);
        let zeros = match self.rng.u8(..4) {
            0 => self.constant("zeros", self.float, &[columns, blocks]),
            _ => self.optional("zeros", UINT8, &[columns, div_ceil(blocks * bits, 8)]),
        };
        let bias = self.optional("bias", self.float, &[columns]);
        let level = pick(self.rng, &[0, 4]);
        let attributes = [
            ("K", depth),
            ("N", columns),
            ("bits", bits),
            ("block_size", size),
            ("accuracy_level", level),
        ];
        self.add(
            MICROSOFT,
            "MatMulNBits",
            &["x", weight, scales, zeros, "", bias],
            "y",
            &attributes,
        );
    }

    fn gather_blocks(&mut self) {
        let (code, bits) = pick(self.rng, &[(INT4, 4), (UINT4, 4), (UINT8, 4), (UINT8, 8)]);
        let per_element = if code == UINT8 { 8 / bits } else { 1 };
        let (size, axis) = (pick(self.rng, &[16, 32]), pick(self.rng, &[1, 1, 1, 0]));
        let dims = [self.size(40), self.size(70)];
        let mut grid = [dims[0], dims[1] * per_element];
        grid[axis] = div_ceil(grid[axis], size);
        let table = self.constant("w", code, &dims);
        let scales = self.constant("scales", self.float, &grid);
        let zeros = self.optional("zeros", code, &[grid[0], div_ceil(grid[1], per_element)]);
        let along = pick(self.rng, &[0, 0, 0, 1]);
        self.indices(dims[along]);
        let attributes = [
            ("bits", bits),
            ("block_size", size),
            ("quantize_axis", axis as i64),
            ("gather_axis", along as i64),
        ];
        self.add(MICROSOFT, "GatherBlockQuantized", &[table, "x", scales, zeros], "y", &attributes);
    }

    /// DequantizeLinear by the tensor, an axis or blocks, and then an operator that reads weights.
    fn dequantize(&mut self) {
        let code = pick(self.rng, &[INT4, INT4, UINT4, UINT4, INT8, UINT8]);
        let (dims, axis) = ([self.size(70), self.size(70)], self.rng.usize(..2));
        let size = pick(self.rng, &[0, 0, 1, 2, 3, 8, 16, 16, 32, 32, 64]);
        let mut grid = dims.to_vec();
        match size {
            0 if self.rng.bool() => grid.clear(),
            0 => grid = vec![dims[axis]],
            _ => grid[axis] = div_ceil(dims[axis], size),
        }
        let weight = self.constant("w", code, &dims);
        let scales = self.constant("scales", self.float, &grid);
        let zeros = self.optional("zeros", code, &grid);
        let attributes = [("axis", axis as i64), ("block_size", size)];
        self.add("", "DequantizeLinear", &[weight, scales, zeros], "real", &attributes);

        let side = self.rng.usize(..2);
        match self.rng.u8(..4) {
            0 => {
                self.indices(dims[side]);
                self.add("", "Gather", &["real", "x"], "y", &[("axis", side as i64)]);
            }
            1 => {
                self.activations(dims[side]);
                self.add("", "Gemm", &["x", "real"], "y", &[("transB", side as i64)]);
            }
            _ => {
                self.activations(dims[side]);
                self.add("", ["Identity", "Transpose"][side], &["real"], "laid", &[]);
                self.add("", "MatMul", &["x", "laid"], "y", &[]);
            }
        }
    }

    /// As often a multiple of 16 as not.
    fn size(&mut self, most: i64) -> i64 {
        if self.rng.bool() { 16 * self.rng.i64(1..=most / 16) } else { self.rng.i64(1..=most) }
    }

    fn activations(&mut self, depth: i64) {
        let rows = pick(self.rng, &[1, 1, 2, 3, 5, 9, 17]);
        let x = self.random("x", self.float, &[rows, depth]);
        feed(&mut self.graph, x);
    }

    fn indices(&mut self, len: i64) {
        let count = self.rng.i64(0..5);
        let raw = (0..count).flat_map(|_| self.rng.i64(-len..len).to_le_bytes()).collect();
        feed(&mut self.graph, tensor("x", INT64, &[count], raw));
    }

    fn constant(&mut self, name: &'static str, code: i32, dims: &[i64]) -> &'static str {
        let tensor = self.random(name, code, dims);
        self.graph.initializers.push(tensor);
        name
    }

    fn optional(&mut self, name: &'static str, code: i32, dims: &[i64]) -> &'static str {
        if self.rng.bool() { self.constant(name, code, dims) } else { "" }
    }

    fn random(&mut self, name: &str, code: i32, dims: &[i64]) -> Tensor {
        let len = dims.iter().product();
        let mut real = |_| self.rng.f32() * 2.0 - 1.0;
        let raw = match code {
            FLOAT => (0..len).map(real).flat_map(f32::to_le_bytes).collect(),
            FLOAT16 => (0..len).flat_map(|it| f16::from_f32(real(it)).to_le_bytes()).collect(),
            INT4 | UINT4 => (0..div_ceil(len, 2)).map(|_| self.rng.u8(..)).collect(),
            _ => (0..len).map(|_| self.rng.u8(..)).collect(),
        };
        tensor(name, code, dims, raw)
    }

    fn add(
        &mut self,
        domain: &str,
        op_type: &str,
        inputs: &[&str],
        output: &str,
        attributes: &[(&str, i64)],
    ) {
        let attributes = attributes.iter().map(|&(name, value)| int(name, value)).collect();
        let node = node(op_type, inputs, &[output], attributes);
        self.graph.nodes.push(Node { domain: domain.into(), ..node });
    }
}

fn div_ceil(len: i64, size: i64) -> i64 {
    (len + size - 1) / size
}
