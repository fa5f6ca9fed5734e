//! Branches and loops, as methods of [`Graph`].

use super::{Graph, Var};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, listed};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Dim, Operand};
use crate::ops::{Enter, If, Loop};

/// What one iteration of a [loop](Graph::repeat) gives.
#[derive(Clone, Debug, Default)]
#[expect(clippy::exhaustive_structs, reason = "a body writes it as a literal")]
pub struct Iteration {
    /// What the next iteration starts with, in the order and the dtypes of the initial values.
    /// Their shapes may change.
    pub carried: Vec<Var>,
    /// Values to keep from every iteration, each of which must keep its shape.
    pub stacked: Vec<Var>,
    /// One `bool` that says whether to go on. Without it, the loop runs to its limit.
    pub condition: Option<Var>,
}

/// Each function is called once, to add operators. These may read any earlier value of the graph.
/// As with a scope, they are all that is added while it runs, by any thread.
impl Graph {
    /// The results of `if_true` if `condition`, which is one `bool`, and otherwise those of
    /// `if_false`. A run computes only one arm, and a shape that is wrong fails only in that one.
    /// The arms give the same dtypes, in any shapes.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Tensor};
    ///
    /// let graph = Graph::new(&CompNode::load_blocking("auto")?);
    /// let x = graph.input("x", DType::F32, ["n"])?;
    /// let is_positive = x.sum([], false)?.greater(0.0)?;
    /// let y = graph.branch(&is_positive, || Ok(vec![x.relu()?]), || Ok(vec![x.tile([2])?]))?;
    ///
    /// let x = Tensor::from_slice([1], &[-1.0f32])?;
    /// let outputs = graph.compile([("y", y[0].clone())])?.run_blocking([("x", x)])?;
    /// assert_eq!(outputs["y"].as_slice::<f32>()?, [-1.0, -1.0]);
    /// # Ok::<(), compnode::Error>(())
    /// ```
    #[track_caller]
    pub fn branch(
        &self,
        condition: &Var,
        if_true: impl FnOnce() -> Result<Vec<Var>>,
        if_false: impl FnOnce() -> Result<Vec<Var>>,
    ) -> Result<Vec<Var>> {
        let region = self.region()?;
        let entry = self.apply(Enter::Branch, &[])?;
        let (if_true, if_false) = (if_true()?, if_false()?);
        drop(region);
        let counts = (if_true.len(), if_false.len());
        ensure!(
            counts.0 == counts.1,
            "If: one arm has {} results, the other {}",
            counts.0,
            counts.1
        );
        ensure!(counts.0 > 0, "If: the arms have no results");
        let inputs = [&entry, condition].into_iter().chain(&if_false).chain(&if_true);
        self.apply_all(If, &Vec::from_iter(inputs))
    }

    /// Repeats `body` at most `limit` times, which is one `i64`, and for as long as its
    /// [`condition`](Iteration::condition) holds. `condition` here says whether to start at all.
    ///
    /// `body` gets the number of the iteration, from 0, and the values that are carried, which at
    /// first are `initial`. The results are the last of those, and then each stacked value with a
    /// new first axis for the iterations.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Iteration, Tensor};
    ///
    /// let graph = Graph::new(&CompNode::load_blocking("auto")?);
    /// let x = graph.input("x", DType::I32, [0; 0])?;
    /// let results = graph.repeat(None, Some(&x.less(20)?), &[x], |_, carried| {
    ///     let doubled = carried[0].mul(2)?;
    ///     let condition = Some(doubled.less(20)?);
    ///     Ok(Iteration { carried: vec![doubled.clone()], stacked: vec![doubled], condition })
    /// })?;
    ///
    /// let mut sequence = graph.compile([("all", results[1].clone())])?;
    /// let outputs = sequence.run_blocking([("x", Tensor::scalar(3))])?;
    /// assert_eq!(outputs["all"].as_slice::<i32>()?, [6, 12, 24]);
    /// # Ok::<(), compnode::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat(
        &self,
        limit: Option<&Var>,
        condition: Option<&Var>,
        initial: &[Var],
        body: impl FnOnce(&Var, &[Var]) -> Result<Iteration>,
    ) -> Result<Vec<Var>> {
        self.repeat_declared(limit, condition, initial, &[], body)
    }

    /// Applies `body` to each slice of the `sequences` along their first axes, which are equally
    /// long. It gets the carried values and then the slices. The results are as for
    /// [`repeat`](Self::repeat).
    #[track_caller]
    pub fn scan(
        &self,
        initial: &[Var],
        sequences: &[Var],
        body: impl FnOnce(&[Var], &[Var]) -> Result<Iteration>,
    ) -> Result<Vec<Var>> {
        self.scan_declared(initial, sequences, &[], body)
    }

    /// With what a model has `declared` of the stacked values' dimensions.
    #[track_caller]
    pub(crate) fn repeat_declared(
        &self,
        limit: Option<&Var>,
        condition: Option<&Var>,
        initial: &[Var],
        declared: &[Option<Vec<Dim>>],
        body: impl FnOnce(&Var, &[Var]) -> Result<Iteration>,
    ) -> Result<Vec<Var>> {
        let (endless, always) =
            (self.constant(Tensor::scalar(i64::MAX))?, self.constant(Tensor::scalar(true))?);
        let region = self.region()?;
        let entry = self.apply_all(Enter::Loop, &Vec::from_iter(initial))?;
        let scalar = Operand::unknown(TensorType::new(DType::I64, &[])?);
        self.0.program.lock().values[entry[0].id].known = Some(scalar);
        let Iteration { carried, stacked, condition: next } = body(&entry[0], &entry[1..])?;
        drop(region);

        let [before, after] = [initial, &carried].map(|all| listed(all.iter().map(Var::dtype)));
        ensure!(before == after, "Loop: it starts with [{before}], but carries [{after}]");
        ensure!(!(carried.is_empty() && stacked.is_empty()), "Loop: its body has no results");
        ensure!(limit.is_some() || next.is_some(), "Loop: it needs a limit or a condition");
        let dims = |(index, var): (usize, &Var)| match var.static_shape() {
            Some(shape) => Some(shape.into_iter().map(Dim::Fixed).collect()),
            None => declared.get(index)?.clone(),
        };
        let operator = Loop { stacked: stacked.iter().enumerate().map(dims).collect() };
        let [first, next] = [condition, next.as_ref()].map(|it| it.unwrap_or(&always));
        let inputs = [&entry[0], limit.unwrap_or(&endless), first, next];
        self.apply_all(
            operator,
            &Vec::from_iter(inputs.into_iter().chain(&carried).chain(&stacked)),
        )
    }

    #[track_caller]
    pub(crate) fn scan_declared(
        &self,
        initial: &[Var],
        sequences: &[Var],
        declared: &[Option<Vec<Dim>>],
        body: impl FnOnce(&[Var], &[Var]) -> Result<Iteration>,
    ) -> Result<Vec<Var>> {
        ensure!(!sequences.is_empty(), "Scan: there is nothing to scan");
        // Going to the end of the longest makes a shorter one fail.
        let length = |it: &Var| it.shape()?.gather(&self.constant(Tensor::scalar(0i64))?, 0);
        let mut longest = length(&sequences[0])?;
        for sequence in &sequences[1..] {
            longest = longest.maximum(&length(sequence)?)?;
        }
        self.repeat_declared(Some(&longest), None, initial, declared, |index, carried| {
            let slices = sequences.iter().map(|it| it.gather(index, 0));
            body(carried, &slices.collect::<Result<Vec<_>>>()?)
        })
    }
}
