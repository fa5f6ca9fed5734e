//! Resampling a tensor to other sizes.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{
    Assumptions, Expr, Operand, Operator, Precision, Role, Shapes, Source, Spelling, TensorInfo,
};
use crate::ops::{
    Aspect, Interpolation, Keyword, ResizedAxis, Sampling, all_floats, concrete, data_and_integers,
    distinct_axes,
};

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

    pub fn named_axes(&self, rank: usize) -> Result<Vec<usize>> {
        match &self.axes {
            Some(axes) => distinct_axes(axes, rank),
            None => Ok((0..rank).collect()),
        }
    }

    pub fn axes(&self, inputs: &[Operand]) -> Result<Vec<ResizedAxis>> {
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
        let mut axes: Vec<_> = shape.iter().map(|&len| ResizedAxis::sized(len, len)).collect();
        for (index, &axis) in named.iter().enumerate() {
            let (input, axis) = (shape[axis], &mut axes[axis]);
            *axis = match (scales.get(index), common) {
                (Some(&scale), _) => ResizedAxis::scaled(input, scale),
                (None, Some(ratio)) => ResizedAxis::in_ratio(input, ratio),
                (None, None) => ResizedAxis::sized(input, sizes[index]),
            };
            if !region.is_empty() {
                axis.crop([region[index], region[index + count]]);
            }
            ensure!(input > 0 || axis.output == 0, "an empty axis of {shape:?} cannot grow");
        }
        Ok(axes)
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

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        if let Some(operands) = concrete(self, inputs) {
            return Ok(vec![self.axes(&operands)?.iter().map(|axis| axis.output.into()).collect()]);
        }
        assume.the_rest();
        let (mut shape, sizes) = (inputs[0].shape.clone(), inputs[1].list()?);
        let scale = |index| {
            inputs[1].constant().filter(|it| index < it.len()).map(|it| it.number(index) as f32)
        };
        for (index, axis) in self.named_axes(shape.len())?.into_iter().enumerate() {
            shape[axis] = match (scale(index).filter(|&it| it > 0.0), shape[axis].size()) {
                _ if self.is_sized => sizes
                    .get(index)
                    .copied()
                    .filter(|_| self.aspect == Aspect::Any)
                    .unwrap_or(Expr::Unknown),
                (Some(scale), Some(len)) => ResizedAxis::scaled(len, scale).output.into(),
                (Some(scale), None) if scale.fract() == 0.0 => {
                    shape[axis] * Expr::Number(scale as i64)
                }
                _ => Expr::Unknown,
            };
        }
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        if self.sampling.blends() { Precision::Wide } else { Precision::Either }
    }
}
