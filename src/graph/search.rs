//! The operators that sort and select, as methods of [`Var`].

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;
use crate::ops::{NonZero, Prefix, Suppression, TopK, Unique};

/// What [`Var::unique`] gives. All but the first are lists of `i64`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Distinct {
    /// The distinct slices, along the same axis.
    pub values: Var,
    /// Where each of them first comes.
    pub indices: Var,
    /// For each slice of the input, which of them it is.
    pub inverse: Var,
    /// How often each of them comes.
    pub counts: Var,
}

/// Where a size depends on what the device computes, a run waits for it there.
impl Var {
    /// The coordinates of the elements that are not zero, as `i64` of `[rank, count]`.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Tensor};
    ///
    /// let graph = Graph::new(&CompNode::load_blocking("auto")?);
    /// let x = graph.input("x", DType::F32, ["n"])?;
    /// let mut sequence = graph.compile([("where", x.relu()?.non_zero()?)])?;
    ///
    /// let outputs = sequence.run_blocking([("x", Tensor::from_slice([3], &[2f32, -1.0, 5.0])?)])?;
    /// assert_eq!(outputs["where"].as_slice::<i64>()?, [0, 2]);
    /// # Ok::<(), compnode::Error>(())
    /// ```
    #[track_caller]
    pub fn non_zero(&self) -> Result<Var> {
        let _call = self.graph.one_call();
        let flags = self.cast(DType::Bool)?.cast(DType::I64)?.reshape([-1])?;
        self.graph.apply(NonZero, &[self, &flags.cumsum(0)?, &flags.sum([], false)?])
    }

    /// The slices along `axis` for which `condition`, a list of `bool`, is true. It may be shorter
    /// than the axis.
    #[track_caller]
    pub fn compress(&self, condition: &Var, axis: i64) -> Result<Var> {
        let (_call, dtype) = (self.graph.one_call(), condition.dtype());
        ensure!(dtype == DType::Bool, "Compress: the condition must be bool, not {dtype}");
        self.gather(&condition.non_zero()?.squeeze([0])?, axis)
    }

    /// The `k` largest along `axis`, or else the smallest, in order, and their indices. `k` is one
    /// `i64`. Of equal elements the first comes first, and a NaN is above every number.
    #[track_caller]
    pub fn top_k(&self, k: &Var, axis: i64, largest: bool) -> Result<(Var, Var)> {
        let _call = self.graph.one_call();
        let indices = self.graph.apply(TopK { axis, largest }, &[self, &k.reshape([1])?])?;
        Ok((self.gather_elements(&indices, axis)?, indices))
    }

    /// The distinct slices along `axis`, ascending if `sorted`, or else as they first come. The
    /// host finds them.
    #[track_caller]
    pub fn unique(&self, axis: i64, sorted: bool) -> Result<Distinct> {
        let _call = self.graph.one_call();
        let padded = self.graph.apply_all(Unique { axis, sorted }, &[self])?;
        let count = padded[2].greater(0)?.count()?;
        let indices = self.graph.apply(Prefix, &[&padded[0], &count])?;
        let counts = self.graph.apply(Prefix, &[&padded[2], &count])?;
        let (values, inverse) = (self.gather(&indices, axis)?, padded[1].clone());
        Ok(Distinct { values, indices, inverse, counts })
    }

    /// Of these boxes, `[batch, count, 4]` by two opposite corners, keeps at most `limit` for each
    /// class of the `scores`, `[batch, classes, count]`. It takes them best first, and drops any
    /// whose intersection over union with one that it has kept is above `max_overlap`, or whose
    /// score is not above `min_score`. Each row of the result is a batch, a class and a box, as
    /// `i64`. The host finds them.
    #[track_caller]
    pub fn non_max_suppression(
        &self,
        scores: &Var,
        limit: usize,
        max_overlap: f32,
        min_score: Option<f32>,
    ) -> Result<Var> {
        let limit = self.graph.constant(Tensor::scalar(limit.try_into().unwrap_or(i64::MAX)))?;
        let mut inputs = vec![self.clone(), scores.clone(), limit, self.float(max_overlap)?];
        inputs.extend(min_score.map(|it| self.float(it)).transpose()?);
        Self::suppressed(Suppression { is_centred: false }, &Vec::from_iter(&inputs))
    }

    #[track_caller]
    pub(crate) fn suppressed(operator: Suppression, inputs: &[&Var]) -> Result<Var> {
        let graph = &inputs[0].graph;
        let _call = graph.one_call();
        let padded = graph.apply(operator, inputs)?;
        let count = padded.slice(1, 0, 1, 1)?.greater_or_equal(0)?.count()?;
        graph.apply(Prefix, &[&padded, &count])
    }

    /// How many of these flags are set.
    #[track_caller]
    fn count(&self) -> Result<Var> {
        self.cast(DType::I64)?.sum([], false)
    }
}
