//! The fast Fourier transform, as a list of two kinds of passes that each device provides.
//!
//! All signals are transformed together, in scratch memory of `[length, signals]` complex numbers.
//! Each factor of the length is one pass of Stockham's algorithm, which needs no reordering. A
//! length with a large prime factor is turned into a convolution by Bluestein's algorithm, and that
//! is computed by transforms of a power of two.

use std::f64::consts::FRAC_PI_2;

use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Assumptions, TensorInfo};
use crate::lower::context::{Lowering, Slot};
use crate::lower::table::table;
use crate::lower::walk::Walk;
use crate::ops::{Dft, Stft, around, axis};

/// A pass takes this many products for each number. Beyond it, Bluestein's algorithm takes fewer.
const LARGEST_RADIX: usize = 61;
/// Bluestein's algorithm may need four times this, which a kernel's indices must hold.
const LONGEST: usize = 1 << 28;

/// Real numbers if `parts` is 1, and complex ones if it is 2.
#[derive(Clone, Copy)]
pub(crate) struct Numbers {
    pub slot: Slot,
    pub parts: usize,
}

impl Numbers {
    fn complex(slot: Slot) -> Self {
        Self { slot, parts: 2 }
    }
}

/// A pass that copies signals from one layout to another, and multiplies them on the way.
pub(crate) struct Transfer {
    pub from: Samples,
    /// A real one takes the real parts.
    pub to: Numbers,
    /// Over `to`: the offset in `from`, and the position in the signal.
    pub walk: Walk<2>,
    /// One for each position.
    pub factors: Option<Numbers>,
    pub scale: f32,
}

/// Signals that go on with zeros after their `len` samples.
#[derive(Clone, Copy)]
pub(crate) struct Samples {
    pub numbers: Numbers,
    pub len: usize,
    /// Between the samples of one signal.
    pub stride: usize,
    /// Unless this is 0, the signals are half spectra: a later position `n` has the conjugate of
    /// what is at `period - n`.
    pub period: usize,
}

/// A pass that joins `radix` transforms of length `done` into each longer one. It reads
/// `[done, radix, run]` and writes `[done × radix, run]`.
#[derive(Clone, Copy)]
pub(crate) struct Butterflies {
    pub from: Slot,
    pub to: Slot,
    /// The roots of unity for the whole length, of which this pass takes one in each `spacing`.
    pub twiddles: Slot,
    pub spacing: usize,
    pub radix: usize,
    pub done: usize,
    pub run: usize,
}

/// A device's implementations of the passes.
pub(crate) struct Passes {
    pub transfer: fn(&mut Lowering<'_>, Transfer),
    pub butterflies: fn(&mut Lowering<'_>, Butterflies),
}

/// What either operator asks for.
struct Transform {
    samples: Samples,
    /// The two axes along which the signals start, each with its stride.
    signals: [(usize, usize); 2],
    window: Option<Numbers>,
    len: usize,
    is_inverse: bool,
    /// The output as `[outer, bins, inner]`.
    output: [usize; 3],
}

impl Passes {
    pub fn dft(&self, &Dft { is_inverse, is_onesided }: &Dft, cx: &mut Lowering<'_>) -> Result<()> {
        let (shape, integer) = (cx.inputs[0].shape(), |input: usize| {
            cx.inputs[input].parameter().map(|it| it.integer(0))
        });
        let (axis, last) = (axis(integer(1)?, shape.len())?, shape.len() - 1);
        let ([outer, given, inner], bins) =
            (around(&shape[..last], axis..axis + 1), cx.output().shape()[axis]);
        let len = match is_onesided && !is_inverse {
            true if cx.inputs.len() > 2 => integer(2)? as usize,
            true => given,
            false => bins,
        };
        let (taken, period) = if is_onesided && is_inverse { (len / 2 + 1, len) } else { (len, 0) };
        let numbers = Numbers { slot: Slot::Input(0), parts: shape[last] };
        let samples = Samples { numbers, len: given.min(taken), stride: inner, period };
        let (signals, output) = ([(outer, given * inner), (inner, 1)], [outer, bins, inner]);
        self.transform(cx, Transform { samples, signals, window: None, len, is_inverse, output })
    }

    pub fn stft(&self, operator: &Stft, cx: &mut Lowering<'_>) -> Result<()> {
        let inputs = Vec::from_iter(cx.inputs.iter().map(TensorInfo::from));
        let framing = operator.framing(&inputs, &Assumptions::new(false))?;
        let (shape, output) = (cx.inputs[0].shape(), cx.output().shape());
        // A step beyond the signal's end is never taken.
        let [step, len] = framing.map(|it| it.size().map_or(shape[1], |it| it.min(shape[1])));
        let numbers = Numbers { slot: Slot::Input(0), parts: shape.get(2).map_or(1, |&it| it) };
        let transform = Transform {
            samples: Samples { numbers, len, stride: 1, period: 0 },
            signals: [(shape[0], shape[1]), (output[1], step)],
            window: operator.has_window.then_some(Numbers { slot: Slot::Input(2), parts: 1 }),
            len,
            is_inverse: false,
            output: [output[0] * output[1], output[2], 1],
        };
        self.transform(cx, transform)
    }

    fn transform(&self, cx: &mut Lowering<'_>, transform: Transform) -> Result<()> {
        let Transform { samples, signals, window, len, is_inverse, output: [outer, bins, inner] } =
            transform;
        if len > LONGEST {
            return Err(unsupported!("a transform has a length of at most {LONGEST}, not {len}"));
        }
        let is_direct = radices(len).iter().product::<usize>() == len;
        let padded = if is_direct { len } else { (2 * len - 1).next_power_of_two() };
        let mut work = Workspace::new(self, cx, padded, outer * inner)?;
        let starts = signals.map(|(len, stride)| (len, [stride as isize, 0]));
        let walk = Walk::new([(padded, [samples.stride as isize, 1]), starts[0], starts[1]]);
        let to = Numbers::complex(work.current);
        (self.transfer)(cx, Transfer { from: samples, to, walk, factors: window, scale: 1.0 });

        let mut divisor = if is_inverse { len as f64 } else { 1.0 };
        let factors = if is_direct {
            work.fft(cx, is_inverse);
            None
        } else {
            divisor *= padded as f64;
            Some(work.bluestein(cx, len, is_inverse)?)
        };

        let (from, parts) =
            (work.samples(bins), *cx.output().shape().last().expect("it is checked"));
        let axes =
            [(outer, [inner as isize, 0]), (bins, [from.stride as isize, 1]), (inner, [1, 0])];
        let (to, scale) = (Numbers { slot: Slot::Output(0), parts }, divisor.recip() as f32);
        (self.transfer)(cx, Transfer { from, to, walk: Walk::new(axes), factors, scale });
        Ok(())
    }
}

/// Two pieces of memory for `[len, signals]`, between which the passes go to and fro.
struct Workspace<'a> {
    passes: &'a Passes,
    len: usize,
    signals: usize,
    current: Slot,
    spare: Slot,
}

impl<'a> Workspace<'a> {
    fn new(passes: &'a Passes, cx: &mut Lowering<'_>, len: usize, signals: usize) -> Result<Self> {
        let bytes = TensorType::new(DType::F32, &[len, signals, 2])?.bytes();
        Ok(Self { passes, len, signals, current: cx.scratch(bytes), spare: cx.scratch(bytes) })
    }

    /// Without the division by the length that an inverse transform needs.
    fn fft(&mut self, cx: &mut Lowering<'_>, is_inverse: bool) {
        let (len, mut done) = (self.len, 1);
        let twiddles = complex_table(cx, len, move |it| root(it as u64, len as u64, is_inverse));
        for radix in radices(len) {
            let (spacing, from, to) = (len / done / radix, self.current, self.spare);
            let run = spacing * self.signals;
            (self.passes.butterflies)(
                cx,
                Butterflies { from, to, twiddles, spacing, radix, done, run },
            );
            (self.current, self.spare, done) = (to, from, done * radix);
        }
    }

    /// Transforms the first `len` samples, but for a last multiplication by the factors that it gives.
    ///
    /// As `kn = (k² + n² - (k - n)²) / 2`, the transform is `c × ((x × c) ∗ conj(c))` for the chirp
    /// `c[n] = exp(∓πi n² / len)`.
    fn bluestein(
        &mut self,
        cx: &mut Lowering<'_>,
        len: usize,
        is_inverse: bool,
    ) -> Result<Numbers> {
        let (padded, period) = (self.len, 2 * len as u64);
        let chirp =
            move |n: usize, is_inverse| root((n as u64).pow(2) % period, period, is_inverse);
        let taps = complex_table(cx, padded, move |at| match at.min(padded - at) {
            distance if distance < len => chirp(distance, !is_inverse),
            _ => [0.0; 2],
        });
        let mut filter = Workspace::new(self.passes, cx, padded, 1)?;
        cx.push(Op::Copy { from: taps, to: filter.current });
        filter.fft(cx, false);

        let factors = complex_table(cx, len, move |n| chirp(n, is_inverse));
        self.multiply(cx, factors, len);
        self.fft(cx, false);
        self.multiply(cx, filter.current, padded);
        self.fft(cx, true);
        Ok(Numbers::complex(factors))
    }

    /// Multiplies the first `len` samples of each signal, and zeroes the rest.
    fn multiply(&mut self, cx: &mut Lowering<'_>, factors: Slot, len: usize) {
        let walk = Walk::new([(self.len, [self.signals as isize, 1]), (self.signals, [1, 0])]);
        let (to, factors) = (Numbers::complex(self.spare), Some(Numbers::complex(factors)));
        (self.passes.transfer)(
            cx,
            Transfer { from: self.samples(len), to, walk, factors, scale: 1.0 },
        );
        std::mem::swap(&mut self.current, &mut self.spare);
    }

    fn samples(&self, len: usize) -> Samples {
        Samples { numbers: Numbers::complex(self.current), len, stride: self.signals, period: 0 }
    }
}

/// The small factors of a length, with twos in pairs.
fn radices(mut len: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    for radix in [4].into_iter().chain(2..=LARGEST_RADIX) {
        while len.is_multiple_of(radix) {
            len /= *radices.push_mut(radix);
        }
    }
    radices
}

/// `exp(-2πi × index / period)`, or its conjugate. It is exact at the quarters of a turn.
fn root(index: u64, period: u64, is_inverse: bool) -> [f32; 2] {
    let (sin, cos) = (FRAC_PI_2 * (4 * index % period) as f64 / period as f64).sin_cos();
    let [real, imaginary] =
        [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][(4 * index / period) as usize];
    [real as f32, if is_inverse { imaginary } else { -imaginary } as f32]
}

fn complex_table(
    cx: &mut Lowering<'_>,
    len: usize,
    entry: impl Fn(usize) -> [f32; 2] + Send + 'static,
) -> Slot {
    let make = move || Tensor::from_vec([len, 2], table(len, entry)?.into_flattened());
    cx.table(len.saturating_mul(size_of::<[f32; 2]>()), make)
}
