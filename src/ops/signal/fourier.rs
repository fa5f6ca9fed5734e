//! Discrete Fourier transforms. A signal's last axis has its real part, and perhaps an imaginary one.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{
    Assumptions, Expr, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_floats, axis, data_and_integers, single};

const COMPLEX: Expr = Expr::Number(2);

/// Takes the signal, the axis, and optionally the length to which that axis is cut or padded.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Dft {
    pub is_inverse: bool,
    /// Whether the signal is real, and the spectrum has only the half that does not mirror the other.
    pub is_onesided: bool,
}

impl Operator for Dft {
    fn name(&self) -> &'static str {
        "DFT"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("inverse", self.is_inverse).flag("onesided", self.is_onesided);
        match node.inputs.len() {
            2 => _ = node.omit(1),
            _ => node.inputs.swap(1, 2),
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&data_and_integers(inputs)?)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let mut shape = inputs[0].shape.clone();
        let parts = shape.pop().unwrap_or(Expr::ZERO);
        check_parts(parts, &inputs[0], assume)?;
        let (gives_half, takes_half) =
            (self.is_onesided && !self.is_inverse, self.is_onesided && self.is_inverse);
        ensure!(
            !gives_half || assume.equal(parts, Expr::ONE),
            "only a real signal has a one-sided spectrum, not {}",
            inputs[0]
        );
        match single(&inputs[1], assume)?.number() {
            None => shape.fill(Expr::Unknown),
            Some(given) => {
                let size = axis(given, shape.len() + 1).map(|axis| shape.get_mut(axis))?;
                let size = size.ok_or_else(|| invalid!("the last axis cannot be transformed"))?;
                let len = match inputs.get(2) {
                    Some(len) => single(len, assume)?,
                    None if takes_half => (*size - Expr::ONE) * Expr::Number(2),
                    None => *size,
                };
                ensure!(
                    assume.positive(len) && assume.positive(*size),
                    "an axis of {size:?} has no transform of length {len:?}"
                );
                *size = bins(len, gives_half);
            }
        }
        shape.push(if takes_half { Expr::ONE } else { COMPLEX });
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}

/// The spectra of overlapping frames. Takes the signals as `[batch, samples, parts]`, the step
/// between frames, a window if it has one, and optionally the frames' length. A real signal may lack
/// its last axis, as PyTorch exports it.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Stft {
    pub has_window: bool,
    pub is_onesided: bool,
}

impl Stft {
    /// The frames' step and their length.
    pub fn framing(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<[Expr; 2]> {
        let stated = inputs.get(2 + usize::from(self.has_window));
        let mut len = stated.map(|it| single(it, assume)).transpose()?;
        if self.has_window {
            let window = &inputs[2];
            let expected = *len.get_or_insert(window.len());
            ensure!(
                assume.same_shape(&window.shape, &[expected]),
                "a window of {window} does not suit frames of {expected:?}"
            );
        }
        Ok([single(&inputs[1], assume)?, len.unwrap_or(inputs[0].shape[1])])
    }
}

impl Operator for Stft {
    fn name(&self) -> &'static str {
        "STFT"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if !self.has_window {
            node.omit(2);
        }
        node.flag("onesided", self.is_onesided);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let mut others = inputs.to_vec();
        let window = if self.has_window { others.remove(2) } else { inputs[0] };
        all_floats(&[data_and_integers(&others)?[0], window])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let signal = &inputs[0];
        let ([batch, samples] | [batch, samples, _]) = *signal.shape else {
            return Err(invalid!("the signals must be [batch, samples, 1 or 2], not {signal}"));
        };
        check_parts(signal.shape.get(2).map_or(Expr::ONE, |&it| it), signal, assume)?;
        let [step, len] = self.framing(inputs, assume)?;
        ensure!(
            assume.positive(step) && assume.positive(len) && assume.at_most(len, samples),
            "{samples:?} samples have no frames of {len:?} in steps of {step:?}"
        );
        let frames = (samples - len).size().zip(step.number());
        let frames =
            frames.map_or(Expr::Unknown, |(room, step)| Expr::Number(room as i64 / step + 1));
        Ok(vec![vec![batch, frames, bins(len, self.is_onesided), COMPLEX]])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 || (input == 2 && self.has_window) { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}

/// The length of the spectrum of so many samples.
pub(super) fn bins(len: Expr, is_onesided: bool) -> Expr {
    match is_onesided {
        true => len.number().map_or(Expr::Unknown, |len| Expr::Number(len / 2 + 1)),
        false => len,
    }
}

fn check_parts(parts: Expr, signal: &TensorInfo, assume: &Assumptions) -> Result<()> {
    ensure!(
        assume.positive(parts) && assume.at_most(parts, COMPLEX),
        "a signal's last axis must be of 1 or 2, unlike that of {signal}"
    );
    Ok(())
}
