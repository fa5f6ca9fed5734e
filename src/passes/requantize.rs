//! Keeping a statically quantized graph in bytes from layer to layer, on the CPU.
//!
//! An integer product whose result is only quantized stores those bytes itself. And what only moves
//! or picks elements, between a DequantizeLinear and the QuantizeLinear that undoes it, takes the bytes.

use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operator, Program, Role, ValueId};
use crate::ops::{
    Binary, Cast, ConvInteger, Granularity, Linear, MatMulInteger, Pool, Pooling, Transpose,
};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, uses) = (program.producers(), program.use_counts());
    for index in 0..program.nodes.len() {
        let last = &program.nodes[index];
        if program.sites[last.site].executes() != Executes::HostTasks {
            continue;
        }
        let search = Search { program, producers: &producers, uses: &uses, last };
        let Some((mut node, lists)) = search.product().or_else(|| search.movement()) else {
            continue;
        };
        program.options.log(2, format_args!("{} gives bytes", node.label));
        node.outputs = last.outputs.clone();
        node.inputs.extend(lists.into_iter().map(|it| program.add_constant(it)));
        program.nodes[index] = node;
    }
    Ok(())
}

/// A look backwards from the node `last`. What it finds is that node's replacement, and constants
/// that are its further inputs.
struct Search<'a> {
    program: &'a Program,
    producers: &'a [Option<usize>],
    uses: &'a [usize],
    last: &'a Node,
}

impl<'a> Search<'a> {
    /// `quantize(product + bias)` as in a QDQ file, or `quantize(f32(product + bias) × factor)` as
    /// the QLinear operators are imported.
    fn product(&self) -> Option<(Node, Vec<Tensor>)> {
        let (scale, zero) = self.quantization(self.last, true)?;
        let (mut id, mut factors) = (self.last.inputs[0], None);
        if let Some((sums, constant)) = self.with_constant(id, Binary::Mul) {
            let cast = self.only_for_us(sums).filter(|it| it.operator.is::<Cast>())?;
            (id, factors) = (cast.inputs[0], Some(constant));
        }
        let bias = self.with_constant(id, Binary::Add);
        let product = self.only_for_us(bias.map_or(id, |it| it.0))?;
        let filters = self.program.values[*product.inputs.get(1)?].known.as_ref()?.shape();
        // The result's channels, and the axes that follow them.
        let (channels, inner) = match (product.operator.downcast(), filters) {
            (Some(ConvInteger(conv)), [len, _, window @ ..]) if conv.groups == 1 => {
                (*len, window.len())
            }
            (_, &[_, len]) if product.operator.is::<MatMulInteger>() => (len, 0),
            _ => return None,
        };
        let per_channel = |list: &Tensor| {
            let (len, shape) = (list.len(), list.shape());
            let is_along = shape.len() == inner + 1 && shape[0] == channels && len == channels;
            (is_along || len == 1 && shape.len() <= inner + 1)
                .then(|| Vec::from_iter((0..channels).map(|it| list.number(it % len))))
        };
        let (zeros, given) =
            (vec![0.0; channels], |at: usize| self.program.constant(product.inputs[at]));
        let bias = bias.map_or(Some(zeros.clone()), |it| per_channel(it.1))?;

        let (offsets, factors, terms) = match (factors, product.inputs.len()) {
            (Some(factors), 4) => (bias, per_channel(factors)?, zeros),
            (None, 7) => {
                let (factors, terms) = (given(5)?, given(6)?);
                let factors = (0..channels).map(|it| factors.number(it)).collect();
                (zeros, factors, (0..channels).map(|it| terms.number(it) + bias[it]).collect())
            }
            _ => return None,
        };
        let in_steps = |list: Vec<f64>| {
            let list = Vec::from_iter(list.into_iter().map(|it| (it / scale) as f32));
            list.iter().all(|it| it.is_finite()).then(|| Tensor::from_vec([channels], list).ok())?
        };
        let offsets = Vec::from_iter(offsets.into_iter().map(|it| it as i32));
        let offsets = Tensor::from_vec([channels], offsets).ok()?;
        let lists = vec![offsets, in_steps(factors)?, in_steps(terms)?, zero.clone()];
        Some((Node { inputs: product.inputs[..4].into(), ..product.clone() }, lists))
    }

    /// `narrow(move(widen(bytes)))`.
    fn movement(&self) -> Option<(Node, Vec<Tensor>)> {
        let (narrow, dtype) = (self.last, self.program.values[self.last.outputs[0]].dtype);
        let movement =
            self.only_for_us(*narrow.inputs.first()?).filter(|it| moves(&*it.operator))?;
        let widen = self.producer(movement.inputs[0])?;
        let is_undone = match (self.quantization(widen, false), self.quantization(narrow, true)) {
            (Some(one), Some(other)) => one == other,
            _ => {
                widen.operator.is::<Cast>()
                    && narrow.operator.is::<Cast>()
                    && self.program.values[widen.outputs[0]].dtype == DType::F32
            }
        };
        let bytes = *widen.inputs.first()?;
        (is_undone
            && matches!(dtype, DType::U8 | DType::I8)
            && self.program.values[bytes].dtype == dtype)
            .then(|| {
                (
                    Node { inputs: [&[bytes], &movement.inputs[1..]].concat(), ..movement.clone() },
                    Vec::new(),
                )
            })
    }

    /// The scale and the zero point of a conversion to or from bytes, if it keeps their order and
    /// every one of them apart.
    fn quantization(&self, node: &Node, quantizes: bool) -> Option<(f64, &'a Tensor)> {
        let linear: &Linear = node.operator.downcast()?;
        let [scale, zero] = [1, 2].map(|it| self.program.constant(node.inputs[it]));
        let (&[scale], zero) = (scale?.as_slice::<f32>().ok()?, zero?) else { return None };
        let is_plain = (linear.granularity, linear.divides_in) == (Granularity::Tensor, DType::F32);
        let is_safe = (f32::MIN_POSITIVE..f32::MAX / 256.0).contains(&scale);
        (linear.quantizes == quantizes && is_plain && is_safe && zero.dtype().size() == 1)
            .then_some((scale.into(), zero))
    }

    /// The operands of a `wanted` operator that gives a value, if the second is constant.
    fn with_constant(&self, id: ValueId, wanted: Binary) -> Option<(ValueId, &'a Tensor)> {
        let node = self.only_for_us(id).filter(|it| it.operator.downcast() == Some(&wanted))?;
        Some((node.inputs[0], self.program.constant(node.inputs[1])?))
    }

    /// The producer of a value that has no other use.
    fn only_for_us(&self, id: ValueId) -> Option<&'a Node> {
        self.producer(id).filter(|_| self.uses[id] == 1)
    }

    fn producer(&self, id: ValueId) -> Option<&'a Node> {
        let node = &self.program.nodes[(*self.producers.get(id)?)?];
        Some(node).filter(|it| it.runs_with(self.last))
    }
}

/// Whether each element of its result is one of its first input's, picked by place or by order.
fn moves(operator: &dyn Operator) -> bool {
    operator.is_free() && operator.role(0) == Role::Data
        || operator.is::<Transpose>()
        || matches!(operator.downcast(), Some(Pool { kind: Pooling::Max, .. }))
}
