//! Recurrent layers. One workgroup makes a whole pass, so a dispatch covers thousands of steps.

use super::launch::{Launch, words};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::recurrent::Recurrence;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{GateActivation, GateFunction, Recurrent, RecurrentCell, RecurrentInput};

pub(crate) fn recurrent(operator: &Recurrent, cx: &mut Lowering<'_>) -> Result<()> {
    Recurrence::lower(cx, &|sizes, cx| {
        start(operator, sizes, cx);
        let count = dispatches(operator, &sizes);
        let steps = sizes.steps.div_ceil(count);
        for first in (0..count).map(|index| index * steps).filter(|_| steps > 0) {
            advance(operator, sizes, [first, first + steps], cx);
        }
    })
}

/// Among how many dispatches the steps are divided. A software adapter bounds the passes that an
/// invocation makes through all of its loops, and a driver's watchdog bounds its time. A power of
/// two lets one plan serve a wide range of lengths.
fn dispatches(operator: &Recurrent, &Recurrence { steps, hidden, .. }: &Recurrence) -> usize {
    const LOOP_BUDGET: usize = 60_000;
    const MOST_DISPATCHES: usize = 1024;
    /// As in `recurrent/pass.wgsl`.
    const UNROLLED: usize = 16;
    let is_twofold = operator.cell == RecurrentCell::Gru { linear_before_reset: false };
    let product = (hidden / UNROLLED + hidden % UNROLLED + 2) * (1 + usize::from(is_twofold));
    let step = hidden.div_ceil(WORKGROUP_SIZE).saturating_mul(product + 2).saturating_add(3);
    steps.div_ceil((LOOP_BUDGET / step).max(1)).min(MOST_DISPATCHES).next_power_of_two()
}

/// Checks the lengths, and fills the records with the initial states and zeros.
fn start(operator: &Recurrent, sizes: Recurrence, cx: &mut Lowering<'_>) {
    let fault = cx.fault(move |[length, ..]| sizes.bad_length(length as i32));
    let count = sizes.passes() * sizes.record_len();
    let mut params = words([count, sizes.steps, sizes.batch, sizes.hidden, sizes.record_len()]);
    params.push(fault.id);
    let template = Template::new(cx.name, DType::F32).include(wgsl!("recurrent/start"));
    let launch =
        Launch { output: sizes.records, fault: Some(fault), ..Launch::new(template, 0, params) };
    let inputs =
        [RecurrentInput::Lengths, RecurrentInput::InitialHidden, RecurrentInput::InitialCell];
    cx.map(with_optional(launch, operator, inputs));
}

/// Makes the steps from `first` up to `end` of every pass.
fn advance(
    operator: &Recurrent,
    sizes: Recurrence,
    [first, end]: [usize; 2],
    cx: &mut Lowering<'_>,
) {
    let (cell, variant) = match operator.cell {
        RecurrentCell::Plain => (wgsl!("recurrent/plain"), false),
        RecurrentCell::Gru { linear_before_reset } => (wgsl!("recurrent/gru"), linear_before_reset),
        RecurrentCell::Lstm { is_coupled } => (wgsl!("recurrent/lstm"), is_coupled),
    };
    let template = Template::new(cx.name, DType::F32)
        .input("projected", DType::F32)
        .input("weights", DType::F32)
        .with_faults()
        .constant("GATES", format_args!("{}u", operator.cell.gates()))
        .include(wgsl!("elementwise/exponential"))
        .include(&activations(operator))
        .include(wgsl!("recurrent/pass"))
        .include(cell);
    let Recurrence { steps, directions, batch, hidden, projected, records, .. } = sizes;
    let mut params = words([first, end, steps, directions, batch, hidden, sizes.record_len()]);
    params.extend(words([operator.direction.first_reversed(), variant.into()]));
    params.push(operator.clip.unwrap_or(f32::INFINITY).to_bits());
    let inputs = vec![projected, Slot::Input(2)];
    let launch = Launch { template, inputs, output: records, params, fault: None };
    let optional = [RecurrentInput::Lengths, RecurrentInput::Biases, RecurrentInput::Peepholes];
    cx.dispatch(with_optional(launch, operator, optional), sizes.passes());
}

/// Binds those of some optional inputs that are given, and has the others' loads give the default.
fn with_optional(mut launch: Launch, operator: &Recurrent, inputs: [RecurrentInput; 3]) -> Launch {
    for which in inputs {
        let zero = "f32 { return 0.0; }";
        let (name, dtype, default) = match which {
            RecurrentInput::Lengths => ("lengths", DType::U32, "u32 { return params.steps; }"),
            RecurrentInput::Biases => ("biases", DType::F32, zero),
            RecurrentInput::InitialHidden => ("hidden", DType::F32, zero),
            RecurrentInput::InitialCell => ("cell", DType::F32, zero),
            RecurrentInput::Peepholes => ("peepholes", DType::F32, zero),
        };
        launch.inputs.extend(operator.input(which).map(Slot::Input));
        launch.template = match operator.input(which) {
            Some(_) => launch.template.input(name, dtype),
            None => launch.template.include(&format!("fn load_{name}(i: u32) -> {default}")),
        };
    }
    launch
}

/// The functions that ONNX calls `f`, `g` and `h`, as far as the cell has them.
fn activations(operator: &Recurrent) -> String {
    let [first, last] = [0, operator.direction.count() - 1].map(|it| operator.activations_of(it));
    let function = |(name, (first, last)): (&str, (_, _))| {
        let [own, other] = [first, last].map(expression);
        let branch = if own == other {
            String::new()
        } else {
            format!("if direction != 0u {{ return {other}; }}")
        };
        format!("fn activate_{name}(x: f32, direction: u32) -> f32 {{ {branch} return {own}; }}")
    };
    ["f", "g", "h"].into_iter().zip(first.iter().zip(last)).map(function).collect()
}

fn expression(GateActivation { function, parameters }: &GateActivation) -> String {
    let [alpha, beta] = parameters.map(|it| format!("from_bits({}u)", it.to_bits()));
    let formula = match function {
        GateFunction::Sigmoid => "sigmoid(x)",
        GateFunction::Tanh => "hyperbolic_tangent(x)",
        GateFunction::Relu => "select(x, 0.0, is_negative(x))",
        GateFunction::Affine => "ALPHA * x + BETA",
        GateFunction::LeakyRelu => "select(x, ALPHA * x, is_negative(x))",
        GateFunction::ThresholdedRelu => "select(x, 0.0, x < ALPHA)",
        GateFunction::ScaledTanh => "ALPHA * hyperbolic_tangent(BETA * x)",
        GateFunction::HardSigmoid => "select(saturate(ALPHA * x + BETA), x, is_nan(x))",
        GateFunction::Elu => "select(x, ALPHA * (exponential(x) - 1.0), is_negative(x))",
        GateFunction::Softsign => "x / (1.0 + abs(x))",
        GateFunction::Softplus => "softplus(x)",
    };
    formula.replace("ALPHA", &alpha).replace("BETA", &beta)
}
