//! Convolutions, pools and resizing.

use super::movement::{added_up, by_tracing};
use crate::base::dtype::DType::I64;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::ir::{Expr, exprs, sizes};
use crate::ops::{
    Aspect, Conv, ConvTranspose, Count, PadMode, Padding, Pool, Pooling, Resize, Slice, Window,
};
use crate::training::step::{Shares, Step};

pub(super) fn conv(operator: &Conv, step: &Step<'_>) -> Shares {
    let (x, y, g) = step.parts();
    let sweep =
        Sweep::new(&operator.window, operator.groups, [x, &step.inputs[1], y], &step.shape(1)?)?;
    step.each(|input| match input {
        0 => sweep.by_image(g),
        1 => sweep.by_filters(x, g),
        _ => sweep.by_bias(g),
    })
}

/// Its output is the image of a convolution, and its input that one's result.
pub(super) fn conv_transpose(operator: &ConvTranspose, step: &Step<'_>) -> Shares {
    let (x, y, g) = step.parts();
    let mut sweep =
        Sweep::new(&operator.window, operator.groups, [y, &step.inputs[1], x], &step.shape(1)?)?;
    if !operator.output_shape.is_empty() || sweep.margins.is_none() {
        let extra =
            (0..sweep.axes()).map(|axis| operator.output_padding.get(axis).map_or(0, |&it| it));
        sweep.margins = None;
        sweep.extra = extra.collect();
    }
    step.each(|input| match input {
        0 => {
            let (filters, covered) = (&step.inputs[1], sweep.covered_part(g)?);
            covered.conv(filters, None, &sweep.unpadded(), sweep.groups)?.shaped_like(x)
        }
        1 => sweep.by_filters(g, x),
        _ => sweep.by_bias(g),
    })
}

/// How a convolution's window moves over an image. Lists have an entry for each spatial axis.
struct Sweep<'a> {
    image: &'a Var,
    filters: &'a Var,
    result: &'a Var,
    window: &'a Window,
    groups: usize,
    /// The size of the filters, if it is fixed.
    kernel: Option<Vec<usize>>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    /// The padding before the axes and then after them, unless it follows from the sizes.
    margins: Option<Vec<usize>>,
    /// A transposed convolution's output padding, where it bears on that.
    extra: Vec<usize>,
}

impl<'a> Sweep<'a> {
    /// `shape` is that of the filters.
    fn new(
        window: &'a Window,
        groups: usize,
        [image, filters, result]: [&'a Var; 3],
        shape: &[Expr],
    ) -> Result<Self> {
        let kernel = shape.get(2..).unwrap_or_default();
        let (axes, kernel) = (kernel.len(), sizes(kernel));
        window.check(&vec![1; axes])?;
        let (strides, dilations) =
            (0..axes).map(|it| window.steps(it)).map(|[a, b]| (a, b)).unzip();
        let margins = match window.padding() {
            Padding::None => Some(vec![0; 2 * axes]),
            Padding::Explicit(pads) => Some(pads.clone()),
            Padding::SameUpper | Padding::SameLower => None,
        };
        let extra = vec![0; axes];
        Ok(Self {
            image,
            filters,
            result,
            window,
            groups,
            kernel,
            strides,
            dilations,
            margins,
            extra,
        })
    }

    fn axes(&self) -> usize {
        self.strides.len()
    }

    fn unpadded(&self) -> Window {
        Window::new().with_strides(self.strides.clone()).with_dilations(self.dilations.clone())
    }

    /// What pads and crops the image to just the part that the windows cover.
    fn amounts(&self) -> Result<Var> {
        let list = |entry: &dyn Fn(usize) -> usize| {
            self.image.integers((0..self.axes()).map(|axis| entry(axis) as i64).collect())
        };
        let spatial = |it: &Var| it.sizes_now()?.slice(0, 2, i64::MAX, 1);
        let starts = spatial(self.result)?.sub(1)?.mul(&list(&|axis| self.strides[axis])?)?;
        let reach = spatial(self.filters)?.sub(1)?.mul(&list(&|axis| self.dilations[axis])?)?;
        let total = starts.add(&reach)?.add(1)?.sub(&spatial(self.image)?)?;
        let before = match &self.margins {
            Some(margins) => list(&|axis| margins[axis])?,
            None => {
                let odd = u8::from(*self.window.padding() != Padding::SameUpper);
                total.add(&list(&|axis| self.extra[axis])?)?.maximum(0)?.add(odd)?.div(2)?
            }
        };
        let none = self.image.integers(vec![0; 2])?;
        Var::concat([&none, &before, &none, &total.sub(&before)?], 0)
    }

    fn covered_part(&self, image: &Var) -> Result<Var> {
        image.pad_by(&self.amounts()?, PadMode::Constant, None, None)
    }

    /// The gradient by the image.
    fn by_image(&self, g: &Var) -> Result<Var> {
        let (axes, filters) = (self.axes(), self.filters);
        let rest = |(side, &margin): (usize, &usize)| {
            let (taps, dilation) =
                (self.kernel.as_ref()?[side % axes], self.dilations[side % axes]);
            taps.checked_sub(1)?.checked_mul(dilation)?.checked_sub(margin)
        };
        let pads = self.margins.as_ref().and_then(|it| it.iter().enumerate().map(rest).collect());
        // Without strides it is a convolution too, and those are quicker.
        if let Some(pads) = pads.filter(|_| self.groups == 1 && self.strides == vec![1; axes]) {
            let (spatial, all) = (Vec::from_iter(2..2 + axes as i64), |it| vec![it; axes]);
            let [starts, ends, spatial, steps] =
                [all(-1), all(i64::MIN), spatial, all(-1)].map(|it| g.integers(it));
            let backwards =
                [&filters.swapped(axes + 2, 0, 1)?, &starts?, &ends?, &spatial?, &steps?];
            let filters = g.graph().apply(Slice { has_axes: true }, &backwards)?;
            let window = self.unpadded().with_padding(Padding::Explicit(pads));
            return g.conv(&filters, None, &window, 1)?.shaped_like(self.image);
        }
        let covered = g.conv_transpose(filters, None, &self.unpadded(), self.groups, [])?;
        self.uncovered(&covered)
    }

    fn uncovered(&self, covered: &Var) -> Result<Var> {
        let whole = covered.pad_by(&self.amounts()?.neg()?, PadMode::Constant, None, None)?;
        whole.shaped_like(self.image)
    }

    /// A convolution of the image by the result, in which the batch and the channels change places, and
    /// so do the strides and the dilations.
    fn by_filters(&self, image: &Var, result: &Var) -> Result<Var> {
        let (rank, groups) = (self.axes() + 2, self.groups as i64);
        let mut image = self.covered_part(image)?;
        if groups == 1 {
            image = image.swapped(rank, 0, 1)?;
        } else {
            let (batch, spatial) = (image.size_along(0)?, image.sizes(2, i64::MAX)?);
            let (channels, count) =
                (image.size_along(1)?.div(groups)?, image.integers(vec![groups])?);
            let apart = image.resized(&Var::concat([&batch, &count, &channels, &spatial], 0)?)?;
            let joined = Var::concat([&channels, &batch.mul(groups)?, &spatial], 0)?;
            image = apart.swapped(rank + 1, 0, 2)?.resized(&joined)?;
        }
        let window =
            Window::new().with_strides(self.dilations.clone()).with_dilations(self.strides.clone());
        image.conv(&result.swapped(rank, 0, 1)?, None, &window, self.groups)?.swapped(rank, 0, 1)
    }

    fn by_bias(&self, g: &Var) -> Result<Var> {
        g.sum(Vec::from_iter((0..2 + self.axes() as i64).filter(|&axis| axis != 1)), false)
    }
}

pub(super) fn pool(operator: &Pool, step: &Step<'_>) -> Shares {
    let (x, y, g) = step.parts();
    let (kernel, window) = (&operator.kernel, &operator.window);
    if !matches!(operator.kind, Pooling::Average { .. }) {
        let (_, winners) = x.max_pool_with_indices(kernel.clone(), window)?;
        let terms = winners.less(0)?.select(0.0, g)?;
        return step.each(|_| added_up(&terms, &winners, &x.unary(Count)?)?.shaped_like(x));
    }

    // Each channel is an image of its own, convolved with ones and divided by its windows' counts.
    let (one, first) = (step.graph.scalar(x.dtype(), 1)?, x.integers(vec![1])?);
    let filter = one.expand(Vec::from_iter([1, 1].iter().chain(kernel).map(|&it| it as i64)))?;
    let ones = one.expand_to(&Var::concat([&first, &first, &x.sizes(2, i64::MAX)?], 0)?)?;
    let inside = ones.conv(&filter, None, &window.clone().without_overhang(kernel), 1)?;
    let means = step.graph.apply_again(step.node, &[&ones])?.remove(0);
    // The convolution may have further windows, which lie wholly in the padding.
    let (starts, ends) = (x.integers(vec![0; kernel.len() + 2])?, means.sizes_now()?);
    let inside = step.graph.apply(Slice { has_axes: false }, &[&inside, &starts, &ends])?;
    let weights = means.div(&inside.maximum(1.0)?)?;
    let planes = g.size_along(0)?.mul(&g.size_along(1)?)?;
    let terms =
        g.mul(&weights)?.resized(&Var::concat([&planes, &first, &g.sizes(2, i64::MAX)?], 0)?)?;

    let sweep = Sweep::new(window, 1, [x, &filter, y], &exprs(&[&[1, 1], &kernel[..]].concat()))?;
    step.each(|_| {
        sweep.uncovered(&terms.conv_transpose(&filter, None, &sweep.unpadded(), 1, [])?)
    })
}

/// Along each axis it is a product with a matrix, which resizing the identity gives.
pub(super) fn resize(operator: &Resize, step: &Step<'_>) -> Shares {
    let ((x, y, g), region) = (step.parts(), step.inputs.get(2));
    if !operator.sampling.blends() && region.is_none() {
        return by_tracing(operator, step);
    }
    if operator.aspect != Aspect::Any {
        return Err(unsupported!("keeping the aspect ratio has no rule"));
    }
    let (before, after, targets) =
        (step.shape(0)?, step.info(y)?.shape, step.info(&step.inputs[1])?);
    let (rank, axes) = (before.len(), operator.named_axes(before.len())?);
    let is_one = |it: &Tensor, index| index < it.len() && it.number(index) == 1.0;

    let mut share = g.clone();
    for (index, &axis) in axes.iter().enumerate() {
        let is_kept = match operator.is_sized {
            true => before[axis] == after[axis],
            false => targets.constant().is_some_and(|it| is_one(it, index)),
        };
        if is_kept && region.is_none() {
            continue;
        }
        let pick = |list: &Var, places: &[usize]| {
            list.gather(&list.integers(places.iter().map(|&it| it as i64).collect())?, 0)
        };
        let [zero, one] = [0, 1].map(|it| step.graph.scalar(I64, it));
        let places = Var::range(&zero?, &x.size_along(axis)?.squeeze([0])?, &one?)?;
        let identity = places.unsqueeze([1])?.equal(&places)?.cast(x.dtype())?;
        let region = region.map(|it| pick(it, &[index, index + axes.len()])).transpose()?;
        let along_columns = Resize { axes: Some(vec![0]), outside: 0.0, ..*operator };
        let matrix =
            identity.resample(along_columns, &pick(&step.inputs[1], &[index])?, region.as_ref())?;
        share =
            share.swapped(rank, axis, rank - 1)?.matmul(&matrix)?.swapped(rank, axis, rank - 1)?;
    }
    step.each(|_| share.shaped_like(x))
}
