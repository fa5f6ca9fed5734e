//! Where each position of a resized axis lies in the original, and what its neighbours weigh.

use crate::base::error::{Result, unsupported};
use crate::ir::Spelling;
use crate::ops::Keyword;

/// How [`Var::resize`](crate::Var::resize) finds a value between elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest element, or the earlier of two.
    Nearest,
    /// From two elements along each axis.
    Linear,
    /// From four elements along each axis.
    Cubic,
}

impl Keyword for Interpolation {
    const ALL: &[(&str, Self)] =
        &[("nearest", Self::Nearest), ("linear", Self::Linear), ("cubic", Self::Cubic)];
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    /// Only opsets 11 and 12 have it.
    Centre,
    Crop,
}

impl Keyword for Coordinates {
    const ALL: &[(&str, Self)] = &[
        ("half_pixel", Self::HalfPixel),
        ("half_pixel_symmetric", Self::HalfPixelSymmetric),
        ("pytorch_half_pixel", Self::PytorchHalfPixel),
        ("align_corners", Self::AlignCorners),
        ("asymmetric", Self::Asymmetric),
        ("tf_half_pixel_for_nn", Self::Centre),
        ("tf_crop_and_resize", Self::Crop),
    ];
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

impl Keyword for Rounding {
    const ALL: &[(&str, Self)] = &[
        ("round_prefer_floor", Self::HalfDown),
        ("round_prefer_ceil", Self::HalfUp),
        ("floor", Self::Down),
        ("ceil", Self::Up),
    ];
}

/// Whether sizes are only bounds, for a result in the data's proportions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aspect {
    Any,
    Within,
    Covering,
}

impl Keyword for Aspect {
    const ALL: &[(&str, Self)] =
        &[("stretch", Self::Any), ("not_larger", Self::Within), ("not_smaller", Self::Covering)];
}

/// A numerator and a denominator, kept apart so that whole positions come out exact.
type Ratio = [f64; 2];

impl Aspect {
    /// The scale that all axes share, if they do.
    pub fn choose(self, ratios: impl Iterator<Item = Ratio>) -> Option<Ratio> {
        let better =
            |a: Ratio, b: Ratio| match (a[0] * b[1] < b[0] * a[1]) == (self == Self::Within) {
                true => a,
                false => b,
            };
        ratios.reduce(better).filter(|_| self != Self::Any)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ResizedAxis {
    pub input: usize,
    pub output: usize,
    scale: Ratio,
    /// The start and the end of a crop, from 0 to 1.
    region: [f64; 2],
}

impl ResizedAxis {
    pub fn sized(input: usize, output: usize) -> Self {
        Self { input, output, scale: [output as f64, input as f64], region: [0.0, 1.0] }
    }

    /// The product is rounded as the scale was, so that 0.7 of 10 is 7.
    pub fn scaled(input: usize, scale: f32) -> Self {
        let exact = input as f64 * f64::from(scale);
        let output = (exact as usize).max(snapped(exact) as usize);
        Self { scale: intended(scale), ..Self::sized(input, output) }
    }

    pub fn in_ratio(input: usize, scale: Ratio) -> Self {
        Self { scale, ..Self::sized(input, (input as f64 * scale[0] / scale[1] + 0.5) as usize) }
    }

    pub fn crop(&mut self, region: [f32; 2]) {
        self.region = region.map(intended).map(|[numerator, denominator]| numerator / denominator);
    }

    pub fn is_unchanged(&self) -> bool {
        self.input == self.output && self.scale[0] == self.scale[1] && self.region == [0.0, 1.0]
    }

    fn unscale(&self, length: f64) -> f64 {
        length * self.scale[1] / self.scale[0]
    }
}

/// The fraction that `x` was rounded from, such as 3/10 for 0.3: the first convergent of its
/// continued fraction that rounds to it.
///
/// With the `f32` itself, positions that are meant to lie halfway between two elements, or on one,
/// would fall a little to one side, and rounding would bring back only some of them.
fn intended(x: f32) -> Ratio {
    let (mut dividend, mut divisor) = (f64::from(x.abs()), 1.0);
    let (mut former, mut latest) = ([0.0, 1.0], [1.0, 0.0]);
    while divisor > 0.0 {
        let remainder = dividend % divisor;
        let term = ((dividend - remainder) / divisor).round();
        (former, latest) = (latest, [0, 1].map(|it| term * latest[it] + former[it]));
        if (latest[0] / latest[1]) as f32 == x.abs() {
            return [latest[0].copysign(x.into()), latest[1]];
        }
        (dividend, divisor) = (divisor, remainder);
    }
    [x.into(), 1.0]
}

/// Rounds away what an `f32` parameter's own rounding has added, where an `f32` has bits to spare.
fn snapped(x: f64) -> f64 {
    if x.abs() < f64::from(1 << 20) { f64::from(x as f32) } else { x }
}

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub interpolation: Interpolation,
    pub coordinates: Coordinates,
    pub rounding: Rounding,
    /// The cubic's slope at a distance of 1.
    pub cubic_slope: f32,
    /// Whether neighbours beyond the edge weigh nothing, rather than repeat it.
    pub excludes_outside: bool,
    /// Whether the filter widens as the axis shrinks.
    pub antialiases: bool,
}

impl Sampling {
    pub fn new(interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            coordinates: Coordinates::HalfPixel,
            rounding: Rounding::HalfDown,
            cubic_slope: -0.75,
            excludes_outside: false,
            antialiases: false,
        }
    }

    pub fn spell(&self, node: &mut Spelling) -> Result<()> {
        if self.coordinates == Coordinates::Centre {
            return Err(unsupported!("ONNX no longer has {}", self.coordinates.word()));
        }
        node.string("mode", self.interpolation.word())
            .string("coordinate_transformation_mode", self.coordinates.word())
            .string("nearest_mode", self.rounding.word())
            .float("cubic_coeff_a", self.cubic_slope)
            .flag("exclude_outside", self.excludes_outside)
            .flag("antialias", self.antialiases);
        Ok(())
    }

    pub fn blends(&self) -> bool {
        self.interpolation != Interpolation::Nearest
    }

    /// Where an output lies among the inputs, unless it is cropped from outside them.
    pub fn locate(&self, axis: &ResizedAxis, at: usize) -> Option<f64> {
        let (at, input, output) = (at as f64, axis.input as f64, axis.output as f64);
        let centred = axis.unscale(at + 0.5) - 0.5;
        Some(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if axis.output == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centred,
            Coordinates::HalfPixelSymmetric => {
                axis.unscale(at + 0.5 - output / 2.0) + (input - 1.0) / 2.0
            }
            Coordinates::AlignCorners => at * (input - 1.0) / (output - 1.0),
            Coordinates::Asymmetric => axis.unscale(at),
            Coordinates::Centre => axis.unscale(at + 0.5),
            Coordinates::Crop => {
                let [start, end] = axis.region.map(|bound| bound * (input - 1.0));
                let along = if axis.output == 1 { 0.5 } else { at / (output - 1.0) };
                let position = start + along * (end - start);
                // Unlike the others, this formula rounds several times on its way to a tie.
                let half = (2.0 * position).round() / 2.0;
                let position =
                    if (position - half).abs() < 1e-14 * input { half } else { position };
                return (0.0..=input - 1.0).contains(&position).then_some(position);
            }
        })
    }

    pub fn nearest(&self, axis: &ResizedAxis, position: f64) -> usize {
        let nearest = match self.rounding {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Down => position.floor(),
            Rounding::Up => position.ceil(),
        };
        (nearest as usize).min(axis.input - 1)
    }

    /// How much wider than usual the filter is, and how many elements it reaches on each side.
    pub fn filter(&self, axis: &ResizedAxis) -> (f64, usize) {
        let stretch = if self.antialiases { axis.unscale(1.0).max(1.0) } else { 1.0 };
        let radius = if self.interpolation == Interpolation::Cubic { 2.0 } else { 1.0 };
        (stretch, (radius * stretch).ceil() as usize)
    }

    pub fn weight(&self, distance: f64) -> f64 {
        let (x, slope) = (distance.abs(), f64::from(self.cubic_slope));
        match self.interpolation {
            Interpolation::Cubic if x <= 1.0 => ((slope + 2.0) * x - (slope + 3.0)) * x * x + 1.0,
            Interpolation::Cubic if x < 2.0 => slope * (x - 1.0) * (x - 2.0) * (x - 2.0),
            _ => (1.0 - x).max(0.0),
        }
    }
}
