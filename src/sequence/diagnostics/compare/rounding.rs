//! Telling rounding from faults.
//!
//! No bound that is a fraction of a tensor's values can. One of the largest hides every fault
//! beside an attention mask's -3e38, and one of each element's own blames every sum that cancels.
//! So an element that fails the second is excused if the reference's own result moves as far when
//! its inputs are nudged.

use half::{bf16, f16};

use super::Difference;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::Node;

/// The elements of a result that rounding has not explained so far.
pub(super) struct Suspects<'a> {
    actual: &'a Tensor,
    expected: &'a Tensor,
    /// Each one's index, and by how much it exceeds the tolerance. That is infinite if nothing can
    /// excuse it.
    excesses: Vec<(usize, f64)>,
}

impl<'a> Suspects<'a> {
    pub fn new(actual: &'a Tensor, expected: &'a Tensor, tolerance: Option<f64>) -> Self {
        let (dtype, indices) = (expected.dtype(), 0..expected.len());
        let tolerance = tolerance_for(dtype, tolerance);
        let sizes = indices.clone().map(|index| expected.number(index).abs());
        let largest = sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
        // Near zero, functions such as erf have an absolute error, and GPUs drop subnormals.
        let subnormal = match dtype {
            DType::F16 => f16::MIN_POSITIVE.into(),
            _ => f64::from(f32::MIN_POSITIVE),
        };
        let floor = subnormal.max(tolerance / 100.0 * largest.min(1.0));

        let excess = |index: usize| {
            let (a, e) = (actual.number(index), expected.number(index));
            if !dtype.is_float() {
                return (element(actual, index) != element(expected, index))
                    .then_some(f64::INFINITY);
            }
            if a == e || a.is_nan() && e.is_nan() {
                None
            } else if tolerance > 0.0 && a.is_finite() && e.is_finite() {
                Some((a - e).abs() - tolerance * e.abs() - floor).filter(|&excess| excess > 0.0)
            } else {
                Some(f64::INFINITY)
            }
        };
        let excesses = indices.filter_map(|index| Some((index, excess(index)?))).collect();
        Self { actual, expected, excesses }
    }

    pub fn may_be_excused(&self) -> bool {
        self.excesses.iter().any(|(_, excess)| excess.is_finite())
    }

    /// Clears those that moved far enough in the reference's result for nudged inputs.
    pub fn excuse(&mut self, moved: &Tensor) {
        self.excesses.retain(|&(index, excess)| {
            let movement = (moved.number(index) - self.expected.number(index)).abs();
            !movement.is_finite() || movement < excess
        });
    }

    pub fn difference(&self, node: &Node, output: usize) -> Option<Difference> {
        let values = |index| (self.actual.number(index), self.expected.number(index));
        // The absolute value of a NaN is above all others in this order.
        let gap = |&index: &usize| (values(index).0 - values(index).1).abs();
        let indices = self.excesses.iter().rev().map(|&(index, _)| index);
        let worst = indices.max_by(|a, b| gap(a).total_cmp(&gap(b)))?;
        let (mut index, mut rest) = (self.expected.shape().to_vec(), worst);
        for size in index.iter_mut().rev() {
            (*size, rest) = (rest % *size, rest / *size);
        }
        let (value, reference_value) = values(worst);
        Some(Difference {
            operator: node.operator.name().into(),
            label: node.label.to_string(),
            output,
            count: self.excesses.len(),
            index,
            value,
            reference_value,
            result: self.actual.clone(),
            reference_result: self.expected.clone(),
        })
    }
}

/// The tensor with each float changed at random, by up to the tolerance.
pub(super) fn nudged(tensor: &Tensor, tolerance: Option<f64>, seed: &mut u64) -> Result<Tensor> {
    let (tolerance, shape) = (tolerance_for(tensor.dtype(), tolerance), tensor.shape());
    let values = (0..tensor.len()).map(|index| {
        *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        tensor.number(index) * (1.0 + tolerance * *seed as i64 as f64 / i64::MAX as f64)
    });
    match tensor.dtype() {
        DType::F32 => Tensor::from_vec(shape, values.map(|it| it as f32).collect()),
        DType::F16 => Tensor::from_vec(shape, values.map(f16::from_f64).collect()),
        DType::BF16 => Tensor::from_vec(shape, values.map(bf16::from_f64).collect()),
        _ => Ok(tensor.clone()),
    }
}

fn tolerance_for(dtype: DType, given: Option<f64>) -> f64 {
    given.unwrap_or(match dtype {
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 1e-4,
    })
}

fn element(tensor: &Tensor, index: usize) -> &[u8] {
    let size = tensor.dtype().size();
    &tensor.as_bytes()[index * size..][..size]
}
