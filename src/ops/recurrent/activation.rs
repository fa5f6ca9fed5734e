//! The functions that a recurrent layer may apply to its gates.

use crate::ir::compared_by;
use crate::ops::Keyword;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum GateFunction {
    Sigmoid,
    Tanh,
    Relu,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
}

impl Keyword for GateFunction {
    const ALL: &[(&str, Self)] = &[
        ("Sigmoid", Self::Sigmoid),
        ("Tanh", Self::Tanh),
        ("Relu", Self::Relu),
        ("Affine", Self::Affine),
        ("LeakyRelu", Self::LeakyRelu),
        ("ThresholdedRelu", Self::ThresholdedRelu),
        ("ScaledTanh", Self::ScaledTanh),
        ("HardSigmoid", Self::HardSigmoid),
        ("Elu", Self::Elu),
        ("Softsign", Self::Softsign),
        ("Softplus", Self::Softplus),
    ];
}

impl GateFunction {
    /// An entry for each parameter that it takes, alpha first, with the default if there is one.
    pub fn parameters(self) -> &'static [Option<f32>] {
        match self {
            Self::Sigmoid | Self::Tanh | Self::Relu | Self::Softsign | Self::Softplus => &[],
            Self::LeakyRelu => &[Some(0.01)],
            Self::ThresholdedRelu | Self::Elu => &[Some(1.0)],
            Self::HardSigmoid => &[Some(0.2), Some(0.5)],
            Self::Affine | Self::ScaledTanh => &[None, None],
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GateActivation {
    pub function: GateFunction,
    /// Alpha and beta. One that the function does not take is zero.
    pub parameters: [f32; 2],
}

compared_by!(GateActivation, |it| (it.function, it.parameters.map(f32::to_bits)));
