//! The geometry of a sliding window, for convolution and pooling.

use std::ops::Range;

use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Assumptions, Expr, Spelling, exprs, sizes};

/// How a convolution's or a pool's window moves over 1 to 3 spatial axes.
///
/// ```
/// use compnode::{Padding, Window};
///
/// let window = Window::new().with_strides([2, 2]).with_padding(Padding::Explicit(vec![1, 1, 1, 1]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Window {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    padding: Padding,
    ceil_mode: bool,
}

/// What surrounds the input: zeros for a convolution, nothing for a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// The window stays within the input.
    #[default]
    None,
    /// The amounts before each axis, then the amounts after each.
    Explicit(Vec<usize>),
    /// Enough for `ceil(input / stride)` positions, with an odd element after.
    SameUpper,
    /// The same, with an odd element before.
    SameLower,
}

impl Padding {
    fn share_before(&self, total: usize) -> usize {
        if *self == Self::SameUpper { total / 2 } else { total.div_ceil(2) }
    }
}

impl Window {
    /// Steps of 1, no dilation and no padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step along each axis.
    pub fn with_strides(self, strides: impl Into<Vec<usize>>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// The distance between the window's taps along each axis.
    pub fn with_dilations(self, dilations: impl Into<Vec<usize>>) -> Self {
        Self { dilations: dilations.into(), ..self }
    }

    /// What surrounds the input.
    pub fn with_padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Whether a last window that overhangs the padding still counts.
    pub fn with_ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    pub(crate) fn padding(&self) -> &Padding {
        &self.padding
    }

    /// The strides, the dilations and the padding before each of so many axes.
    #[cfg(feature = "onnx")]
    pub(crate) fn along(&self, rank: usize) -> Result<[Vec<i64>; 3]> {
        let before = match &self.padding {
            Padding::None => &[][..],
            Padding::Explicit(pads) => pads,
            _ => return Err(unsupported!("the attribute \"auto_pad\" is not supported")),
        };
        let list = |given: &[usize], default| {
            (0..rank).map(|axis| given.get(axis).map_or(default, |&it| it as i64)).collect()
        };
        Ok([list(&self.strides, 1), list(&self.dilations, 1), list(before, 0)])
    }

    /// The same positions of a window of `kernel`, with padding where the last would overhang.
    pub(crate) fn without_overhang(self, kernel: &[usize]) -> Self {
        let mut pads = match &self.padding {
            Padding::None if self.ceil_mode => vec![0; 2 * kernel.len()],
            Padding::Explicit(pads) if self.ceil_mode => pads.clone(),
            _ => return self,
        };
        for (axis, (after, taps)) in pads.iter_mut().skip(kernel.len()).zip(kernel).enumerate() {
            let [stride, dilation] = self.steps(axis);
            // A window must still start before the trailing padding.
            let most = taps.saturating_sub(1).saturating_mul(dilation).max(*after);
            *after = after.saturating_add(stride.saturating_sub(1)).min(most);
        }
        self.with_padding(Padding::Explicit(pads)).with_ceil_mode(false)
    }

    pub(crate) fn spell_for_pool(&self, node: &mut Spelling) {
        self.spell(node.flag("ceil_mode", self.ceil_mode));
    }

    pub(crate) fn spell_for_conv(&self, node: &mut Spelling) -> Result<()> {
        if self.ceil_mode {
            return Err(unsupported!("ONNX has no convolution with ceil_mode"));
        }
        self.spell(node);
        Ok(())
    }

    fn spell(&self, node: &mut Spelling) {
        node.sizes("strides", &self.strides).sizes("dilations", &self.dilations);
        match &self.padding {
            Padding::None => node,
            Padding::Explicit(pads) => node.sizes("pads", pads),
            Padding::SameUpper => node.string("auto_pad", "SAME_UPPER"),
            Padding::SameLower => node.string("auto_pad", "SAME_LOWER"),
        };
    }

    /// Places a window of `kernel` on a tensor of batch, channels and spatial axes.
    pub(crate) fn place(&self, shape: &[usize], kernel: &[usize]) -> Result<Geometry> {
        let rank = kernel.len();
        self.place_by(shape, kernel, &|axis| self.extent(axis, rank, shape[axis + 2], kernel[axis]))
    }

    /// Places a window so that its output has `shape`. The input's sizes are `sizes` if there are
    /// any, or else the least that will do, plus any `extra`.
    pub(crate) fn place_transposed(
        &self,
        shape: &[usize],
        kernel: &[usize],
        extra: &[usize],
        sizes: &[usize],
    ) -> Result<Geometry> {
        let rank = kernel.len();
        ensure!(!self.ceil_mode, "a transposed convolution has no ceil_mode");
        for (name, given) in [("output padding", extra), ("output shape", sizes)] {
            ensure!(
                [0, rank].contains(&given.len()),
                "the {name} {given:?} must be {rank} numbers"
            );
        }
        self.place_by(shape, kernel, &|axis| {
            let (output, kernel, [stride, dilation]) =
                (shape[axis + 2], kernel[axis], self.steps(axis));
            let reach = (kernel - 1).checked_mul(dilation)?.checked_add(1)?;
            let covered = output.checked_sub(1)?.checked_mul(stride)?.checked_add(reach)?;
            let full = covered.checked_add(extra.get(axis).map_or(0, |&it| it))?;
            let (input, before) = match (sizes.get(axis), &self.padding) {
                (None, Padding::None) => (full, 0),
                (None, Padding::Explicit(pads)) => {
                    (full.checked_sub(pads[axis])?.checked_sub(pads[axis + rank])?, pads[axis])
                }
                (size, _) => {
                    let input = size.map_or(output.checked_mul(stride)?, |&it| it);
                    (input, self.padding.share_before(full.saturating_sub(input)))
                }
            };
            i32::try_from(full.max(input).checked_add(stride)?.max(dilation)).ok()?;
            let after = full.saturating_sub(before + input);
            Some(Extent { input, output, kernel, stride, dilation, before, after })
        })
    }

    fn place_by(
        &self,
        shape: &[usize],
        kernel: &[usize],
        place: &dyn Fn(usize) -> Option<Extent>,
    ) -> Result<Geometry> {
        let rank = kernel.len();
        ensure!(
            shape.len() == rank + 2,
            "a window of {kernel:?} does not suit an input of {shape:?}"
        );
        self.check(kernel)?;

        let mut axes = [Extent::SINGLE; 3];
        for (axis, extent) in axes[3 - rank..].iter_mut().enumerate() {
            *extent = place(axis).ok_or_else(|| {
                let settings = self.in_words();
                invalid!(
                    "a window of {kernel:?} does not fit an input of {shape:?}, with {settings}"
                )
            })?;
        }
        Ok(Geometry { axes, rank })
    }

    /// Fails unless it suits a window of `kernel`.
    pub(crate) fn check(&self, kernel: &[usize]) -> Result<()> {
        let rank = kernel.len();
        if !(1..=3).contains(&rank) {
            return Err(unsupported!("a window has 1 to 3 axes, not {rank}"));
        }
        for (name, given) in [("strides", &self.strides), ("dilations", &self.dilations)] {
            let valid = given.is_empty() || given.len() == rank && !given.contains(&0);
            ensure!(valid, "the {name} {given:?} must be {rank} positive numbers");
        }
        if let Padding::Explicit(pads) = &self.padding {
            ensure!(pads.len() == 2 * rank, "the pads {pads:?} must be {} numbers", 2 * rank);
        }
        ensure!(!kernel.contains(&0), "the window {kernel:?} is empty");
        Ok(())
    }

    fn in_words(&self) -> String {
        let mut words = match &self.padding {
            Padding::None => "no padding".into(),
            Padding::Explicit(pads) => format!("the pads {pads:?}"),
            Padding::SameUpper | Padding::SameLower => "padding that keeps the size".into(),
        };
        for (name, given) in [("strides", &self.strides), ("dilations", &self.dilations)] {
            if !given.is_empty() {
                words += &format!(" and the {name} {given:?}");
            }
        }
        words
    }

    /// The stride and the dilation.
    pub(crate) fn steps(&self, axis: usize) -> [usize; 2] {
        [&self.strides, &self.dilations].map(|it| it.get(axis).map_or(1, |&n| n))
    }

    /// `None` if the window is larger than the padded axis, or a coordinate would not fit an `i32`.
    fn extent(&self, axis: usize, rank: usize, input: usize, kernel: usize) -> Option<Extent> {
        let [stride, dilation] = self.steps(axis);
        let reach = (kernel - 1).checked_mul(dilation)?.checked_add(1)?;
        let (before, after) = match &self.padding {
            Padding::None => (0, 0),
            Padding::Explicit(pads) => (pads[axis], pads[axis + rank]),
            same => {
                let last_start = input.saturating_sub(1) / stride * stride;
                let total = last_start.checked_add(reach)?.saturating_sub(input);
                let before = same.share_before(total);
                (before, total - before)
            }
        };
        let padded = input.checked_add(before)?.checked_add(after)?;
        i32::try_from(padded.checked_add(stride)?.max(reach)).ok()?;
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        let mut output = (padded + overhang).checked_sub(reach)? / stride + 1;
        // An overhanging window must still start before the trailing padding.
        if self.ceil_mode && (output - 1) * stride >= input + before {
            output -= 1;
        }
        Some(Extent { input, output, kernel, stride, dilation, before, after })
    }
}

/// Gives an output's spatial sizes from an input's sizes and a window's.
type Place<'a> = &'a dyn Fn(&[usize], &[usize]) -> Result<Vec<usize>>;

/// The spatial sizes that `place` gives for an input and a window, if those are numbers.
pub(crate) fn spatial_sizes(
    data: &[Expr],
    window: &[Expr],
    assume: &Assumptions,
    place: Place,
) -> Result<Vec<Expr>> {
    // A window does not depend on the batch or the channels, whose sizes appear only in errors.
    let size = |(axis, len): (usize, &Expr)| len.size().or((axis < 2).then_some(1));
    match (data.iter().enumerate().map(size).collect::<Option<Vec<_>>>(), sizes(window)) {
        (Some(data), Some(window)) => Ok(exprs(&place(&data, &window)?)),
        _ => {
            ensure!(
                data.len() == window.len() + 2 && assume.the_rest(),
                "a window of {window:?} does not suit an input of {data:?}"
            );
            Ok(vec![Expr::Unknown; window.len()])
        }
    }
}

/// A window on an input. Fewer than three spatial axes are led by axes of size 1.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub axes: [Extent; 3],
    rank: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Extent {
    const SINGLE: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// The length of the input with all the padding that windows cover.
    pub fn padded(&self) -> usize {
        let covered =
            self.output.saturating_sub(1) * self.stride + (self.kernel - 1) * self.dilation + 1;
        covered.max(self.before + self.input + self.after)
    }

    /// The same windows, over an input that has its padding in it.
    pub fn including_padding(&self) -> Self {
        Self { input: self.before + self.input + self.after, before: 0, after: 0, ..*self }
    }

    /// The input position of a tap that lies within the input.
    pub fn position(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.before
    }

    /// The input positions under the window at `output`, padding aside.
    pub fn taps(&self, output: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.kernel)
            .filter_map(move |tap| {
                (output * self.stride + tap * self.dilation).checked_sub(self.before)
            })
            .filter(|&position| position < self.input)
    }

    /// The outputs for which `tap` lies within the input.
    pub fn outputs_reached(&self, tap: usize) -> Range<usize> {
        let first_at =
            |bound: usize| bound.saturating_sub(tap * self.dilation).div_ceil(self.stride);
        first_at(self.before).min(self.output)..first_at(self.before + self.input).min(self.output)
    }
}

impl Geometry {
    /// One measure of each spatial axis.
    pub fn sizes(&self, measure: fn(&Extent) -> usize) -> Vec<usize> {
        self.axes[3 - self.rank..].iter().map(measure).collect()
    }

    /// The plane, the depth and the height of a row of the output.
    pub fn output_row(&self, row: usize) -> [usize; 3] {
        let [depth, height, _] = self.axes.map(|axis| axis.output);
        [row / height / depth, row / height % depth, row % height]
    }

    /// The size of the window, or as near as can be counted.
    pub fn taps(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel))
    }

    /// The product of one measure over the axes.
    pub fn volume(&self, measure: impl Fn(&Extent) -> usize) -> usize {
        self.axes.iter().map(measure).product()
    }
}
