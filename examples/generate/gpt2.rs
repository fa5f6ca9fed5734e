//! GPT-2 as a graph from `tokens` and their `positions` to the likeliest `next` token.

use anyhow::{Result, bail, ensure};
use compnode::{CompNode, DType, Graph, Sequence, Tensor, Var};

use crate::weights::Weights;

const HEAD_WIDTH: usize = 64;

/// The vocabulary is cut into parts of this size, which every WebGPU device can bind.
const PART_BYTES: usize = 128 << 20;

/// Gives the sequence for texts of up to `capacity` tokens, and the bytes of weights and cache that
/// it must read for each token.
pub fn compile(node: &CompNode, weights: &Weights, capacity: usize) -> Result<(Sequence, usize)> {
    let (vocabulary, places) =
        (weights.read("transformer.wte.weight")?, weights.read("transformer.wpe.weight")?);
    let (&[_, width @ (1..)], &[longest, _]) = (vocabulary.shape(), places.shape()) else {
        bail!("the embeddings are not matrices");
    };
    ensure!(capacity <= longest, "the model takes {longest} tokens in all, not {capacity}");

    let graph = Graph::new(node);
    let tokens = graph.input("tokens", DType::I32, ["n"])?;
    let positions = graph.input("positions", DType::I32, ["n"])?;
    let slots = graph.constant(Tensor::from_vec([capacity], (0..capacity as i32).collect())?)?;
    let mut model = Builder {
        graph: &graph,
        weights,
        cache: [capacity, width / HEAD_WIDTH, HEAD_WIDTH],
        start: positions.slice(0, 0, 1, 1)?,
        mask: slots.less_or_equal(&positions.unsqueeze([1])?)?.select(0.0, f32::NEG_INFINITY)?,
        bytes_read: vocabulary.as_bytes().len(),
    };

    let parts = model.cut(vocabulary)?;
    let mut x =
        model.embed(&parts, &tokens)?.add(&graph.constant(places)?.gather(&positions, 0)?)?;
    let layers = (0..).map(|layer| format!("transformer.h.{layer}"));
    for layer in layers.take_while(|layer| weights.has(&format!("{layer}.ln_1.weight"))) {
        x = model.layer(&x, &layer)?;
    }
    let last = model.normalise(&x.slice(0, -1, i64::MAX, 1)?, "transformer.ln_f")?;
    let logits = parts.iter().map(|(_, part)| last.matmul(&part.transpose([1, 0])?));
    let next = Var::concat(&logits.collect::<Result<Vec<_>, _>>()?, 1)?.arg_max(1, false)?;
    Ok((graph.compile([("next", next)])?, model.bytes_read))
}

struct Builder<'a> {
    graph: &'a Graph,
    weights: &'a Weights,
    /// The shape of a layer's keys, and of its values.
    cache: [usize; 3],
    /// The position of the run's first token.
    start: Var,
    /// What each token adds to its score for each slot of the cache.
    mask: Var,
    bytes_read: usize,
}

impl Builder<'_> {
    /// Each part of the vocabulary, after the number of its first token.
    fn cut(&self, vocabulary: Tensor) -> Result<Vec<(i32, Var)>> {
        let width = vocabulary.shape()[1];
        let rows = (PART_BYTES / size_of::<f32>()).div_euclid(width).max(1);
        let parts = (0..).step_by(rows).zip(vocabulary.as_slice::<f32>()?.chunks(rows * width));
        let constant = |part: &[f32]| {
            self.graph.constant(Tensor::from_slice([part.len() / width, width], part)?)
        };
        parts.map(|(first, part)| Ok((first, constant(part)?))).collect()
    }

    fn embed(&self, parts: &[(i32, Var)], tokens: &Var) -> Result<Var> {
        let mut rows = self.graph.scalar(DType::F32, 0.0)?;
        for (first, part) in parts {
            let index = tokens.sub(*first)?;
            let last = part.static_shape().map_or(0, |shape| shape[0] - 1);
            let nearest = part.gather(&index.clamp(0, last)?, 0)?;
            rows = index.greater_or_equal(0)?.unsqueeze([1])?.select(&nearest, &rows)?;
        }
        Ok(rows)
    }

    fn layer(&mut self, x: &Var, name: &str) -> Result<Var> {
        let normal = self.normalise(x, &format!("{name}.ln_1"))?;
        let mixed = self.attend(&normal, name)?;
        let x = self.linear(&mixed, &format!("{name}.attn.c_proj"))?.add(x)?;
        let normal = self.normalise(&x, &format!("{name}.ln_2"))?;
        let hidden = self.linear(&normal, &format!("{name}.mlp.c_fc"))?.gelu_tanh()?;
        Ok(self.linear(&hidden, &format!("{name}.mlp.c_proj"))?.add(&x)?)
    }

    fn attend(&mut self, x: &Var, name: &str) -> Result<Var> {
        // Compiling cuts the weights in three, so no run has a result to cut.
        let [weight, bias] = self.parameters(&format!("{name}.attn.c_attn"))?;
        let [_, heads, depth] = self.cache.map(|size| size as i64);
        let project = |third: i64| {
            let columns =
                |all: &Var| all.slice(-1, third * heads * depth, (third + 1) * heads * depth, 1);
            x.matmul(&columns(&weight)?)?.add(&columns(&bias)?)?.reshape([0, heads, depth])
        };
        let queries = project(0)?.transpose([1, 0, 2])?;
        let keys = self.remember(&project(1)?, &format!("{name}.keys"))?.transpose([1, 2, 0])?;
        let values =
            self.remember(&project(2)?, &format!("{name}.values"))?.transpose([1, 0, 2])?;

        let scale = (depth as f32).sqrt().recip();
        let shares = queries.matmul(&keys)?.mul(scale)?.add(&self.mask)?.softmax(-1)?;
        Ok(shares.matmul(&values)?.transpose([1, 0, 2])?.reshape([0, -1])?)
    }

    /// Writes the run's rows into a cache, and gives all of it.
    fn remember(&mut self, rows: &Var, name: &str) -> Result<Var> {
        let empty = Tensor::zeros(DType::F32, self.cache)?;
        self.bytes_read += empty.as_bytes().len();
        Ok(self.graph.state(name, empty)?.assign_slice(0, &self.start, rows)?)
    }

    fn linear(&mut self, x: &Var, name: &str) -> Result<Var> {
        let [weight, bias] = self.parameters(name)?;
        Ok(x.matmul(&weight)?.add(&bias)?)
    }

    fn normalise(&mut self, x: &Var, name: &str) -> Result<Var> {
        let [scale, bias] = self.parameters(name)?;
        Ok(x.layer_norm(&scale, Some(&bias), -1, 1e-5)?)
    }

    fn parameters(&mut self, name: &str) -> Result<[Var; 2]> {
        let mut constant = |kind: &str| {
            let tensor = self.weights.read(&format!("{name}.{kind}"))?;
            self.bytes_read += tensor.as_bytes().len();
            anyhow::Ok(self.graph.constant(tensor)?)
        };
        Ok([constant("weight")?, constant("bias")?])
    }
}
