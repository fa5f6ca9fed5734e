//! From the sums in a cell's gates to its next state.

use crate::lower::common::recurrent::Recurrence;
use crate::ops::{GateActivation, GateFunction, Recurrent, RecurrentCell};
use crate::platform::simd::map_in_place;

/// The memory of one pass.
pub(super) struct Record<'a> {
    pub hidden: &'a mut [f32],
    /// A GRU has no cell state, and keeps here what is left of the hidden state after the reset.
    pub cell: &'a mut [f32],
    pub gates: &'a mut [f32],
    pub history: &'a mut [f32],
}

impl<'a> Record<'a> {
    pub fn new(memory: &'a mut [f32], sizes: &Recurrence) -> Self {
        let (hidden, rest) = memory.split_at_mut(sizes.hidden);
        let (cell, rest) = rest.split_at_mut(sizes.hidden);
        let (gates, history) = rest.split_at_mut(sizes.gates);
        Self { hidden, cell, gates, history }
    }
}

/// The cell of one direction.
pub(super) struct Cell<'a> {
    pub operator: &'a Recurrent,
    pub direction: usize,
    pub peepholes: Option<&'a [f32]>,
}

impl Cell<'_> {
    /// Opens a GRU's update and reset gates. The reset applies to the hidden state if it comes
    /// `first`, and otherwise to that state's share of the candidate.
    pub fn reset(&self, Record { hidden, cell, gates, .. }: Record<'_>, first: bool) {
        self.activate(0, &mut gates[..2 * hidden.len()]);
        let [_, reset, candidate] = split(gates);
        if first {
            cell.copy_from_slice(hidden);
        }
        update(if first { cell } else { candidate }, reset, |x, reset| x * reset);
    }

    pub fn advance(&self, record: &mut Record<'_>) {
        match self.operator.cell {
            RecurrentCell::Plain => {
                self.activate(0, record.gates);
                record.hidden.copy_from_slice(record.gates);
            }
            RecurrentCell::Gru { .. } => {
                let [kept, _, candidate] = split(record.gates);
                self.activate(1, candidate);
                update(candidate, kept, |x, kept| (1.0 - kept) * x);
                update_by_two(record.hidden, kept, candidate, |x, kept, new| kept * x + new);
            }
            RecurrentCell::Lstm { is_coupled } => self.advance_lstm(record, is_coupled),
        }
    }

    fn advance_lstm(&self, Record { hidden, cell, gates, .. }: &mut Record<'_>, is_coupled: bool) {
        let [input, output, forget, candidate] = split(gates);
        let open = |index: usize, gate: &mut [f32], cell: &[f32]| {
            if let Some(peepholes) = self.peepholes {
                update_by_two(gate, &peepholes[index * cell.len()..], cell, |x, p, c| x + p * c);
            }
            self.activate(0, gate);
        };
        open(0, input, cell);
        match is_coupled {
            true => update(forget, input, |_, input| 1.0 - input),
            false => open(2, forget, cell),
        }
        self.activate(1, candidate);
        update(candidate, input, |x, input| x * input);
        update_by_two(cell, forget, candidate, |x, kept, new| kept * x + new);
        open(1, output, cell);
        hidden.copy_from_slice(cell);
        apply(self.operator.activations_of(self.direction)[2], hidden);
        update(hidden, output, |x, output| x * output);
    }

    /// Clips a gate, and applies the activation with this number.
    fn activate(&self, which: usize, gate: &mut [f32]) {
        if let Some(bound) = self.operator.clip {
            gate.iter_mut().for_each(|x| *x = x.clamp(-bound, bound));
        }
        apply(self.operator.activations_of(self.direction)[which], gate);
    }
}

fn apply(GateActivation { function, parameters: [a, b] }: GateActivation, values: &mut [f32]) {
    let function: fn(f32, f32, f32) -> f32 = match function {
        GateFunction::Sigmoid => return map_in_place(&rten_vecmath::Sigmoid {}, values),
        GateFunction::Tanh => return map_in_place(&rten_vecmath::Tanh {}, values),
        GateFunction::Relu => |x, _, _| if x < 0.0 { 0.0 } else { x },
        GateFunction::Affine => |x, alpha, beta| alpha * x + beta,
        GateFunction::LeakyRelu => |x, alpha, _| if x < 0.0 { alpha * x } else { x },
        GateFunction::ThresholdedRelu => |x, alpha, _| if x < alpha { 0.0 } else { x },
        GateFunction::ScaledTanh => |x, alpha, beta| alpha * (beta * x).tanh(),
        GateFunction::HardSigmoid => |x, alpha, beta| (alpha * x + beta).clamp(0.0, 1.0),
        GateFunction::Elu => |x, alpha, _| if x < 0.0 { alpha * x.exp_m1() } else { x },
        GateFunction::Softsign => |x, _, _| x / (1.0 + x.abs()),
        GateFunction::Softplus => |x, _, _| x.max(0.0) + (-x.abs()).exp().ln_1p(),
    };
    values.iter_mut().for_each(|x| *x = function(*x, a, b));
}

fn split<const N: usize>(gates: &mut [f32]) -> [&mut [f32]; N] {
    let mut parts = gates.chunks_mut(gates.len() / N);
    std::array::from_fn(|_| parts.next().expect("the gates have one length"))
}

#[cfg_attr(for_size, optimize(speed), inline(never))]
pub(super) fn update(values: &mut [f32], by: &[f32], function: impl Fn(f32, f32) -> f32) {
    values.iter_mut().zip(by).for_each(|(x, &y)| *x = function(*x, y));
}

#[cfg_attr(for_size, optimize(speed), inline(never))]
fn update_by_two(
    values: &mut [f32],
    a: &[f32],
    b: &[f32],
    function: impl Fn(f32, f32, f32) -> f32,
) {
    values.iter_mut().zip(a).zip(b).for_each(|((x, &a), &b)| *x = function(*x, a, b));
}
