//! Resampling a tensor to other sizes, one axis at a time, through tables made when planning.

mod blend;
mod sampling;

use blend::Blend;
pub use sampling::Interpolation;
pub(crate) use sampling::Sampling;
use sampling::{Aspect, Axis};
#[cfg(feature = "onnx")]
pub(crate) use sampling::{Coordinates, Rounding};

use super::layout::{self, ChannelsLast, in_memory};
use super::remap::Remap;
use super::{
    Keyword, Lowering, Operand, Operator, Precision, Role, Slot, Source, Spelling, all_floats,
    around, converted, data_and_integers, distinct_axes,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::{Tensor, TensorType};

/// Takes the data, the sizes or the scales, and optionally the region to crop.
pub(crate) struct Resize {
    /// Whether the second input has sizes.
    pub is_sized: bool,
    pub sampling: Sampling,
    /// Those that the parameters are for. All, if absent.
    pub axes: Option<Vec<i64>>,
    pub aspect: Aspect,
    /// The value of what is cropped from outside the data.
    pub outside: f32,
}

impl Resize {
    /// To sizes, with ONNX's defaults.
    pub fn new(interpolation: Interpolation) -> Self {
        Self {
            is_sized: true,
            sampling: Sampling::new(interpolation),
            axes: None,
            aspect: Aspect::Any,
            outside: 0.0,
        }
    }

    fn named_axes(&self, rank: usize) -> Result<Vec<usize>> {
        match &self.axes {
            Some(axes) => distinct_axes(axes, rank),
            None => Ok((0..rank).collect()),
        }
    }

    fn axes(&self, inputs: &[Operand]) -> Result<Vec<Axis>> {
        let shape = inputs[0].shape();
        let (sizes, scales) = match self.is_sized {
            true => (inputs[1].sizes()?, Vec::new()),
            false => (Vec::new(), inputs[1].floats()?),
        };
        let named = self.named_axes(shape.len())?;
        let count = named.len();
        ensure!(
            inputs[1].ty.len() == count,
            "expected {count} sizes or scales, not {}",
            inputs[1].ty
        );
        ensure!(scales.iter().all(|&it| it > 0.0), "the scales must be positive");
        let region = inputs.get(2).map_or(Ok(Vec::new()), Operand::floats)?;
        ensure!(
            [0, 2 * count].contains(&region.len()),
            "the region must be {} numbers, not {}",
            2 * count,
            region.len()
        );

        let ratios =
            sizes.iter().zip(&named).map(|(&size, &axis)| [size as f64, shape[axis] as f64]);
        let common = self.aspect.choose(ratios);
        let mut axes: Vec<_> = shape.iter().map(|&len| Axis::sized(len, len)).collect();
        for (index, &axis) in named.iter().enumerate() {
            let (input, axis) = (shape[axis], &mut axes[axis]);
            *axis = match (scales.get(index), common) {
                (Some(&scale), _) => Axis::scaled(input, scale),
                (None, Some(ratio)) => Axis::in_ratio(input, ratio),
                (None, None) => Axis::sized(input, sizes[index]),
            };
            if !region.is_empty() {
                axis.crop([region[index], region[index + count]]);
            }
            ensure!(input > 0 || axis.output == 0, "an empty axis of {shape:?} cannot grow");
        }
        Ok(axes)
    }

    /// Emits a pass for each axis that changes, and says where the result is.
    fn blend(&self, cx: &mut Lowering<'_>, axes: &[Axis], is_final: bool) -> Result<Slot> {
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
            Blend::new(&self.sampling, &axes[index])?.lower(cx, [outer, inner], from, to)?;
            from = to;
        }
        Ok(from)
    }
}

impl Operator for Resize {
    fn name(&self) -> &'static str {
        "Resize"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.sampling.spell(node)?;
        node.string("keep_aspect_ratio_policy", self.aspect.word())
            .float("extrapolation_value", self.outside);
        if let Some(axes) = &self.axes {
            node.ints("axes", axes);
        }
        let region = if node.inputs.len() > 2 { node.inputs.remove(2) } else { Source::Omitted };
        node.inputs.insert(1, region);
        if self.is_sized {
            node.omit(2);
        }
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        if self.sampling.blends() {
            all_floats(&inputs[..1])?;
        }
        match self.is_sized {
            true => data_and_integers(&inputs[..2]),
            false => all_floats(&inputs[1..2]).map(|_| vec![inputs[0]]),
        }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![self.axes(inputs)?.iter().map(|axis| axis.output).collect()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        if self.sampling.blends() { Precision::Wide } else { Precision::Either }
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        Some(self)
    }

    /// Picking the nearest is one copy. After blending, the same copy fills what is outside.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (axes, sampling, mut remap) = (self.axes(cx.inputs)?, &self.sampling, Remap::default());
        for axis in &axes {
            let input = if sampling.blends() { axis.output } else { axis.input };
            remap.push([input, axis.output], &|at| match sampling.locate(axis, at)? {
                _ if sampling.blends() || axis.is_unchanged() => Some(at),
                position => Some(sampling.nearest(axis, position)),
            })?;
        }
        let from = match sampling.blends() {
            true => self.blend(cx, &axes, remap.changes_nothing())?,
            false => Slot::Input(0),
        };
        if !remap.changes_nothing() {
            let filler =
                cx.constant(&converted(&Tensor::scalar(self.outside), cx.output().dtype())?);
            remap.lower(cx, from, filler)?;
        } else if from == Slot::Input(0) {
            cx.view();
        }
        Ok(())
    }
}

impl ChannelsLast for Resize {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (mut inputs, rank) = (cx.inputs.to_vec(), cx.output().rank());
        inputs[0] = Operand::unknown(in_memory(&inputs[0].ty)?);
        let named = self.named_axes(rank)?.into_iter();
        let moved = Self { axes: Some(named.map(|it| layout::axis(it, rank)).collect()), ..*self };
        let (data, output) = (layout::data(cx)?, (Slot::Output(0), &in_memory(cx.output())?));
        cx.redirected(&inputs, &[data], output, &|cx| moved.lower(cx))
    }
}
