//! The rule of each operator. In a rule, `x` is the first input, `y` the output and `g` the gradient by that.

mod elementwise;
mod linalg;
mod movement;
mod reduce;
mod spatial;

use super::step::{Shares, Step};
use crate::base::error::unsupported;
use crate::ops::*;

macro_rules! rules {
    ($($($operator:ty),+ => $rule:path;)*) => {
        pub(super) fn apply(step: &Step<'_>) -> Shares {
            if step.wants_integers() {
                return Err(unsupported!("its input has been quantized, and that has no rule"));
            }
            $($(if let Some(operator) = step.node.operator.downcast::<$operator>() {
                return $rule(operator, step);
            })+)*
            no_rule()
        }
    };
}

rules! {
    Unary => elementwise::unary;
    Binary => elementwise::binary;
    Weighting => elementwise::weighting;
    Logic => elementwise::select;
    Cast, Narrow => elementwise::cast;

    MatMul => linalg::matmul;
    Einsum => linalg::einsum;

    Reduce => reduce::reduce;
    Cumulative => reduce::cumulative;
    Softmax => reduce::softmax;
    BatchNorm => reduce::batch_norm;

    Conv => spatial::conv;
    ConvTranspose => spatial::conv_transpose;
    Pool => spatial::pool;
    Resize => spatial::resize;

    Reshape, Flatten, Squeeze, Unsqueeze, Dropout => movement::reshape;
    Transpose => movement::transpose;
    Concat => movement::concat;
    Split => movement::split;
    Slice => movement::slice;
    Pad => movement::pad;
    Repeat => movement::repeat;
    Range => movement::range;
    Trilu => movement::triangle;
    Gather => movement::gather;
    Scatter => movement::scatter;
    DepthToSpace, ReplaceSlice => movement::by_tracing;
}

fn no_rule() -> Shares {
    Err(unsupported!("this operator has no rule; give it one, or stop the gradient after it"))
}
