//! What a rule knows of its operator, and the shape arithmetic that rules share.

use super::{Backward, GradientRule};
use crate::base::error::{Result, ensure, unsupported};
use crate::graph::{Graph, Var};
use crate::ir::{Expr, Node, Program, TensorInfo};

/// A gradient for each input, or `None` where it is zeros or is not wanted.
pub(super) type Shares = Result<Vec<Option<Var>>>;

/// One operator of the reverse pass.
pub(super) struct Step<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    typed: &'a Program,
    pub inputs: Vec<Var>,
    pub outputs: Vec<Var>,
    wanted: Vec<bool>,
    gradients: Vec<Option<Var>>,
}

impl<'a> Step<'a> {
    pub fn new(
        graph: &'a Graph,
        typed: &'a Program,
        node: &'a Node,
        wanted: Vec<bool>,
        gradients: Vec<Option<Var>>,
    ) -> Self {
        let [inputs, outputs] =
            [&node.inputs, &node.outputs].map(|ids| ids.iter().map(|&id| graph.var(id)).collect());
        Self { graph, node, typed, inputs, outputs, wanted, gradients }
    }

    /// The first input, the first output, and the gradient by that.
    pub fn parts(&self) -> (&Var, &Var, &Var) {
        let gradient = self.gradients[0].as_ref().expect("only the first output is a float");
        (&self.inputs[0], &self.outputs[0], gradient)
    }

    /// Those by all the outputs.
    pub fn gradients(&self) -> Result<Vec<Var>> {
        let pairs = self.gradients.iter().zip(&self.outputs);
        pairs
            .map(|(gradient, output)| gradient.clone().map_or_else(|| output.filled(0), Ok))
            .collect()
    }

    pub fn wants_integers(&self) -> bool {
        self.inputs
            .iter()
            .zip(&self.wanted)
            .any(|(it, &is_wanted)| is_wanted && !it.dtype().is_float())
    }

    /// Calls `share` with the number of each input whose gradient is wanted.
    pub fn each(&self, share: impl Fn(usize) -> Result<Var>) -> Shares {
        let wanted = self.wanted.iter().enumerate();
        wanted.map(|(input, &is_wanted)| is_wanted.then(|| share(input)).transpose()).collect()
    }

    pub fn by_own_rule(&self, rule: GradientRule<'_>) -> Shares {
        let (inputs, outputs) = (self.inputs.clone(), self.outputs.clone());
        let shares = rule(&Backward { inputs, outputs, gradients: self.gradients()? })?;
        let (given, count) = (shares.len(), self.inputs.len());
        ensure!(given == count, "its rule gave {given} gradients for {count} inputs");
        let checked = |(input, share): (usize, Option<Var>)| {
            let (Some(share), x) = (share, &self.inputs[input]) else { return Ok(None) };
            ensure!(
                share.graph().id() == self.graph.id(),
                "its rule gave a value of another graph"
            );
            let shapes = share.static_shape().zip(x.static_shape());
            ensure!(
                share.dtype() == x.dtype() && shapes.is_none_or(|(own, its)| own == its),
                "its rule gave {share:?} for the input {input}, which is {x:?}"
            );
            self.wanted[input].then(|| share.shaped_like(x)).transpose()
        };
        shares.into_iter().enumerate().map(checked).collect()
    }

    /// A value of the forward pass, with the sizes that are predicted for it. Only its rank is certain.
    pub fn info(&self, value: &Var) -> Result<TensorInfo> {
        let info = self.typed.info(value.id());
        info.ok_or_else(|| unsupported!("the number of its dimensions is known only in a run"))
    }

    pub fn shape(&self, input: usize) -> Result<Vec<Expr>> {
        Ok(self.info(&self.inputs[input])?.shape)
    }

    /// The elements of an input that holds axes, or none if the operator has no such input.
    pub fn axes(&self, input: usize) -> Result<Vec<i64>> {
        let Some(axes) = self.inputs.get(input) else { return Ok(Vec::new()) };
        self.info(axes)?.integers()?.ok_or_else(|| unsupported!("its axes are not constant"))
    }

    /// Sums an elementwise operator's share for an input over the axes along which that was broadcast.
    pub fn unbroadcast(&self, input: usize, share: Var) -> Result<Var> {
        let shapes = (0..self.inputs.len()).map(|it| self.shape(it)).collect::<Result<Vec<_>>>()?;
        share.summed_to(&self.inputs[input], &shapes[input], &shapes)
    }
}

impl Var {
    /// Its shape as a list, which is a constant if it can be.
    pub(super) fn sizes_now(&self) -> Result<Var> {
        match self.static_shape() {
            Some(shape) => self.integers(shape.into_iter().map(|it| it as i64).collect()),
            None => self.shape(),
        }
    }

    /// A list of the size of one axis.
    pub(super) fn size_along(&self, axis: usize) -> Result<Var> {
        match self.static_shape().and_then(|shape| shape.get(axis).copied()) {
            Some(len) => self.integers(vec![len as i64]),
            None => self.sizes(axis as i64, axis as i64 + 1),
        }
    }

    /// Another of its dtype and shape, with `value` throughout.
    pub(super) fn filled(&self, value: i32) -> Result<Var> {
        self.graph().scalar(self.dtype(), value)?.expand_to(&self.sizes_now()?)
    }

    /// Its elements in the shape of `other`. A run fails if they differ in number, so this also checks
    /// a prediction that a rule has relied on.
    pub(super) fn shaped_like(&self, other: &Var) -> Result<Var> {
        match self.static_shape() {
            shape @ Some(_) if shape == other.static_shape() => Ok(self.clone()),
            _ => self.resized(&other.sizes_now()?),
        }
    }

    /// Undoes the broadcasting of `x`, whose predicted shape is `own`, with values of the shapes `all`.
    pub(super) fn summed_to(self, x: &Var, own: &[Expr], all: &[Vec<Expr>]) -> Result<Var> {
        let rank = all.iter().map(Vec::len).fold(own.len(), usize::max);
        let size = |shape: &[Expr], axis: usize| {
            (axis + shape.len()).checked_sub(rank).map_or(Expr::ONE, |axis| shape[axis])
        };
        let (mut sum, mut axes) = (self, Vec::new());
        for axis in 0..rank {
            let len = size(own, axis);
            if all.iter().all(|it| [Expr::ONE, len].contains(&size(it, axis))) {
                continue;
            }
            match len.number() {
                Some(1) => axes.push(axis as i64),
                Some(_) => {}
                None => sum = sum.summed_if_one(axis, &x.size_along(axis + own.len() - rank)?)?,
            }
        }
        if !axes.is_empty() {
            sum = sum.sum(axes, true)?;
        }
        sum.shaped_like(x)
    }

    /// Sums along an axis in those runs where `len` is 1. In the others, `len` is its size.
    fn summed_if_one(&self, axis: usize, len: &Var) -> Result<Var> {
        let (terms, axis) = (len.equal(1)?.select(&self.size_along(axis)?, 1)?, axis as i64);
        let sizes = [&self.sizes(0, axis)?, &terms, len, &self.sizes(axis + 1, i64::MAX)?];
        self.resized(&Var::concat(sizes, 0)?)?.sum([axis], false)
    }

    /// The same with two axes exchanged.
    pub(super) fn swapped(&self, rank: usize, a: usize, b: usize) -> Result<Var> {
        let mut order = Vec::from_iter(0..rank as i64);
        order.swap(a, b);
        if a == b { Ok(self.clone()) } else { self.transpose(order) }
    }
}
