//! The operators that normalise by a value's own statistics.

use super::node::Node;
use super::tensor;
use crate::dtype::DType;
use crate::error::{Result, unsupported};
use crate::graph::Var;

pub(super) fn instance(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.instance_norm(&n.input(1)?, &n.input(2)?, n.float("epsilon")?.unwrap_or(1e-5))
}

pub(super) fn layer(n: &mut Node<'_>) -> Result<Var> {
    if n.int("stash_type")?.map(tensor::dtype).transpose()?.is_some_and(|it| it != DType::F32) {
        return Err(unsupported!("the statistics can only be taken in f32"));
    }
    let (x, axis) = (n.input(0)?, n.int("axis")?.unwrap_or(-1));
    let standardised = x.standardised(axis, n.float("epsilon")?.unwrap_or(1e-5))?;
    let result = x.weighted(&standardised.values, &n.input(1)?, n.optional_input(2).as_ref());
    n.further_outputs = vec![standardised.mean, standardised.deviation.reciprocal()?];
    result
}
