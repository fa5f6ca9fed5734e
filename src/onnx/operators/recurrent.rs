//! Importers of the recurrent layers.

use super::present;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops::{Direction, GateActivation, GateFunction, Keyword, Recurrent, RecurrentCell};

/// Between ONNX's order of the recurrent weights' axes and ours.
const TRANSPOSED: [i64; 3] = [0, 2, 1];

pub(super) fn rnn(n: &mut Node<'_>) -> Result<Var> {
    standard(n, RecurrentCell::Plain)
}

pub(super) fn gru(n: &mut Node<'_>) -> Result<Var> {
    let linear_before_reset = n.flag("linear_before_reset", false)?;
    standard(n, RecurrentCell::Gru { linear_before_reset })
}

pub(super) fn lstm(n: &mut Node<'_>) -> Result<Var> {
    let is_coupled = n.flag("input_forget", false)?;
    standard(n, RecurrentCell::Lstm { is_coupled })
}

/// The data is rounded to 8 bits as in ONNX Runtime. The hidden state is not, which is more accurate.
pub(super) fn dynamic_quantize_lstm(n: &mut Node<'_>) -> Result<Var> {
    let (data, scale, zero) = n.input(0)?.quantize_dynamically()?;
    let required = [
        data.dequantize(&scale, &zero, 0)?,
        dequantized(n, 1, 8)?,
        dequantized(n, 2, 10)?.transpose(TRANSPOSED)?,
    ];
    let is_coupled = n.flag("input_forget", false)?;
    layer(n, RecurrentCell::Lstm { is_coupled }, required, false)
}

/// From weights of `[directions, inputs, gates]` to floats of `[directions, gates, inputs]`. The
/// zero points follow the scales, of which there is one for each direction or for each of its gates.
fn dequantized(n: &mut Node<'_>, weights: usize, scales: usize) -> Result<Var> {
    let weights = n.input(weights)?.transpose(TRANSPOSED)?;
    ensure!(matches!(weights.dtype(), DType::I8 | DType::U8), "the weights must be i8 or u8");
    let shape = weights.shape()?;
    let rows = shape.slice(0, 0, 2, 1)?;
    let [scales, zeros] =
        [scales, scales + 1].map(|it| n.input(it)?.flatten(1)?.expand_to(&rows)?.reshape([-1]));
    weights.flatten(2)?.dequantize(&scales?, &zeros?, 0)?.reshape_to(&shape)
}

fn standard(n: &mut Node<'_>, cell: RecurrentCell) -> Result<Var> {
    let required = [n.input(0)?, n.input(1)?, n.input(2)?.transpose(TRANSPOSED)?];
    let is_batch_first = n.flag("layout", false)?;
    layer(n, cell, required, is_batch_first)
}

fn layer(
    n: &mut Node<'_>,
    cell: RecurrentCell,
    required: [Var; 3],
    is_batch_first: bool,
) -> Result<Var> {
    let mut inputs = Vec::from(required.map(Some));
    // Only an LSTM has the last two.
    let count = if cell.states() == 2 { 8 } else { 6 };
    inputs.extend((3..count).map(|index| n.optional_input(index)));
    inputs.resize(8, None);
    let (direction, clip) = (n.keyword("direction")?, n.float("clip")?);
    ensure!(clip.is_none_or(|it| it > 0.0), "the attribute \"clip\" must be positive");
    let operator = Recurrent {
        cell,
        direction,
        activations: activations(n, cell, direction)?,
        clip,
        hidden: n.size("hidden_size")?,
        given: std::array::from_fn(|index| inputs[3 + index].is_some()),
    };

    let permuted = |var: &Var, order: &[i64]| match is_batch_first {
        true => var.transpose(order),
        false => Ok(var.clone()),
    };
    // The data, and the initial states.
    for index in [0, 5, 6] {
        inputs[index] = inputs[index].as_ref().map(|it| permuted(it, &[1, 0, 2])).transpose()?;
    }
    let outputs = n.graph.apply_all(operator, &present(&inputs))?;
    let states = outputs[1..].iter().map(|state| permuted(state, &[1, 0, 2]));
    n.further_outputs = states.collect::<Result<_>>()?;
    permuted(&outputs[0], &[2, 0, 1, 3])
}

/// The functions that take an alpha or a beta take them from those lists in turn.
fn activations(
    n: &mut Node<'_>,
    cell: RecurrentCell,
    direction: Direction,
) -> Result<Vec<GateActivation>> {
    use GateFunction::{Sigmoid, Tanh};
    let defaults: &[_] = match cell {
        RecurrentCell::Plain => &[Tanh],
        RecurrentCell::Gru { .. } => &[Sigmoid, Tanh],
        RecurrentCell::Lstm { .. } => &[Sigmoid, Tanh, Tanh],
    };
    let mut functions = defaults.repeat(direction.count());
    if let Some(names) = n.strings("activations")?.filter(|it| !it.is_empty()) {
        // RNN's default has two, whatever the direction.
        let is_pair = cell == RecurrentCell::Plain && names.len() == 2;
        let count = functions.len();
        ensure!(
            names.len() == count || is_pair,
            "there must be {count} activations, not {}",
            names.len()
        );
        for (function, name) in functions.iter_mut().zip(names) {
            let found = GateFunction::ALL.iter().find(|it| it.0.eq_ignore_ascii_case(&name));
            *function =
                found.ok_or_else(|| unsupported!("the activation {name:?} is not supported"))?.1;
        }
    }

    let mut lists = [n.floats("activation_alpha")?, n.floats("activation_beta")?]
        .map(|list| list.unwrap_or_default().into_iter());
    let with_parameters = |function: GateFunction| {
        let mut parameters = [0.0; 2];
        for ((parameter, list), default) in
            parameters.iter_mut().zip(&mut lists).zip(function.parameters())
        {
            let missing = || invalid!("{} needs an alpha and a beta", function.word());
            *parameter = list.next().or(*default).ok_or_else(missing)?;
        }
        Ok(GateActivation { function, parameters })
    };
    functions.into_iter().map(with_parameters).collect()
}
