//! The importer of Where, which mends PyTorch's export of the phase of a spectrum.
//!
//! `angle` is exported as `atan(y / x)`, moved by π where `x` is negative. Where `y` is exactly 0 that
//! gives -π in place of π, or NaN in place of 0, and in a vocoder one NaN spoils all the sound.
//! Such models get by where an FFT's rounding leaves no bin at exactly 0, but ours leaves many.

use std::f32::consts::PI;

use crate::base::error::Result;
use crate::graph::Var;
use crate::ir::Operator;
use crate::onnx::node::Node;
use crate::ops::{
    Binary, Cast, Comparison, Dft, Gather, Logic, Slice, Split, Stft, Transpose, Unary,
};

/// More operators than an exporter puts between a transform and one of its two parts.
const MAX_MOVES: usize = 16;

pub(super) fn select(n: &mut Node<'_>) -> Result<Var> {
    let (condition, if_true, if_false) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let selected = condition.select(&if_true, &if_false)?;
    if let Some([ratio]) = operands(&if_false, &Unary::Atan)
        && let Some([y, x]) = operands(&ratio, &Binary::Div)
        && let Some([compared, _]) = operands(&condition, &Comparison::Less)
        && compared.id() == x.id()
        && let Some([is_above, _, _]) = operands(&if_true, &Logic::Where)
        && let Some([compared, _]) = operands(&is_above, &Comparison::Greater)
        && compared.id() == y.id()
        && is_part_of_spectrum(y.clone())
    {
        let on_real_axis = condition.select(PI, 0.0)?.cast(selected.dtype())?;
        return y.equal(0.0)?.select(&on_real_axis, &selected);
    }
    Ok(selected)
}

/// What a value is computed from, if that is by `wanted`.
fn operands<const N: usize>(var: &Var, wanted: &dyn Operator) -> Option<[Var; N]> {
    var.producer().filter(|(operator, _)| **operator == *wanted)?.1.try_into().ok()
}

fn is_part_of_spectrum(mut var: Var) -> bool {
    for _ in 0..MAX_MOVES {
        let Some((it, mut inputs)) = var.producer() else { break };
        let selects = it.is::<Gather>() || it.is::<Slice>() || it.is::<Split>();
        if !(selects || it.is::<Transpose>() || it.is::<Cast>() || it.is_free()) {
            return it.is::<Stft>() || it.is::<Dft>();
        }
        var = inputs.swap_remove(0);
    }
    false
}
