//! Resizing one axis at a time, through tables.

use super::remap::Remap;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::lower::context::{Lowering, Slot};
use crate::lower::evaluate::converted;
use crate::lower::table::{Lazy, table};
use crate::ops::{Resize, ResizedAxis, Sampling, around};

/// Picking the nearest is one copy. After blending, the same copy fills what is outside.
pub(crate) fn resize(operator: &Resize, cx: &mut Lowering<'_>) -> Result<()> {
    let (axes, sampling, mut remap) =
        (operator.axes(cx.inputs)?, operator.sampling, Remap::default());
    for &axis in &axes {
        // Positions are in order, so if any is cropped from outside, one of the ends is.
        let is_inside = [0, axis.output - 1].iter().all(|&at| sampling.locate(&axis, at).is_some());
        if is_inside && (sampling.blends() || axis.is_unchanged()) {
            remap.keep(axis.output);
            continue;
        }
        let source = move |at| match sampling.locate(&axis, at)? {
            _ if sampling.blends() => Some(at),
            position => Some(sampling.nearest(&axis, position)),
        };
        let input = if sampling.blends() { axis.output } else { axis.input };
        remap.push([input, axis.output], Box::new(source))?;
    }
    let from = match sampling.blends() {
        true => blend_all(cx, sampling, &axes, remap.changes_nothing())?,
        false => Slot::Input(0),
    };
    if !remap.changes_nothing() {
        let (outside, dtype) = (operator.outside, cx.output().dtype());
        let filler = cx.table(dtype.size(), move || converted(&Tensor::scalar(outside), dtype));
        cx.target().remap(cx, remap, from, filler);
    } else if from == Slot::Input(0) {
        cx.view();
    }
    Ok(())
}

/// Emits a pass for each axis that changes, and says where the result is.
fn blend_all(
    cx: &mut Lowering<'_>,
    sampling: Sampling,
    axes: &[ResizedAxis],
    is_final: bool,
) -> Result<Slot> {
    // The last axis does not vectorise, so it goes when the tensor is at its smallest.
    let stage = |index: usize| match axes[index] {
        axis if axis.is_unchanged() => None,
        _ if index + 1 == axes.len() => Some(1),
        axis => Some(if axis.output < axis.input { 0 } else { 2 }),
    };
    let in_stage = |wanted| (0..axes.len()).filter(move |&index| stage(index) == Some(wanted));
    let order: Vec<_> = (0..3).flat_map(in_stage).collect();

    let (mut from, mut shape) = (Slot::Input(0), cx.inputs[0].shape().to_vec());
    for &index in &order {
        shape[index] = axes[index].output;
        let to = match is_final && order.last() == Some(&index) {
            true => Slot::Output(0),
            false => cx.scratch(TensorType::new(DType::F32, &shape)?.bytes()),
        };
        let [outer, _, inner] = around(&shape, index..index + 1);
        cx.target().blend(cx, Blend::new(sampling, axes[index], outer, inner), from, to);
        from = to;
    }
    Ok(from)
}

/// One pass: along the middle axis of `[outer, len, inner]`, each output is a weighted sum of
/// `taps` neighbouring inputs.
pub(crate) struct Blend {
    pub axis: ResizedAxis,
    pub outer: usize,
    pub inner: usize,
    pub taps: usize,
    pub filters: Lazy<BlendWeights>,
}

impl Blend {
    fn new(sampling: Sampling, axis: ResizedAxis, outer: usize, inner: usize) -> Self {
        let taps = sampling.filter(&axis).1.saturating_mul(2).min(axis.input);
        let filters = Lazy::new(move || BlendWeights::new(&sampling, &axis, taps));
        Self { axis, outer, inner, taps, filters }
    }
}

pub(crate) struct BlendWeights {
    pub input: usize,
    pub taps: usize,
    /// For each output, the first of its inputs.
    pub starts: Vec<usize>,
    /// For each output, `taps` of them.
    pub weights: Vec<f32>,
}

impl BlendWeights {
    /// A neighbour beyond the edge gives its weight to the edge, so that every tap is inside.
    fn new(sampling: &Sampling, axis: &ResizedAxis, taps: usize) -> Result<Self> {
        let ((stretch, reach), input) = (sampling.filter(axis), axis.input);

        let mut starts = table(axis.output, |_| 0)?;
        let mut weights = table(axis.output.saturating_mul(taps), |_| 0.0)?;
        for (at, (start, weights)) in starts.iter_mut().zip(weights.chunks_mut(taps)).enumerate() {
            let position = sampling.locate(axis, at).unwrap_or_default();
            let first = position.floor() as i64 + 1 - reach as i64;
            *start = first.clamp(0, (input - taps) as i64) as usize;
            let mut total = 0.0;
            for neighbour in first..first + 2 * reach as i64 {
                let inside = neighbour.clamp(0, input as i64 - 1);
                if inside == neighbour || !sampling.excludes_outside {
                    let weight = sampling.weight((neighbour as f64 - position) / stretch);
                    weights[inside as usize - *start] += weight as f32;
                    total += weight;
                }
            }
            weights.iter_mut().for_each(|weight| *weight /= total as f32);
        }
        Ok(Self { input, taps, starts, weights })
    }
}
