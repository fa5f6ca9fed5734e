//! The importer of Where, which mends PyTorch's export of `atan2` and `angle`.
//!
//! That is `atan(y / x)`, moved by π where `x` is negative. At the origin it is NaN, though the
//! function that was exported gives 0. Vocoders take the angle of each bin of an STFT, and there one
//! NaN spoils all the sound. They get by only where an FFT's rounding never leaves a bin exactly 0.

use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops::{Binary, Comparison, Unary};

pub(super) fn select(n: &mut Node<'_>) -> Result<Var> {
    let (condition, if_true, mut if_false) = (n.input(0)?, n.input(1)?, n.input(2)?);
    if let Some([ratio]) = if_false.operands_of(&Unary::Atan)
        && let Some([y, x]) = ratio.operands_of(&Binary::Div)
        && let Some([compared, _]) = condition.operands_of(&Comparison::Less)
        && compared.id() == x.id()
    {
        let is_origin = x.equal(0.0)?.and(&y.equal(0.0)?)?;
        if_false = y.div(&is_origin.select(1.0, &x)?)?.atan()?;
    }
    condition.select(&if_true, &if_false)
}
