//! Running a model on the CPU, within bounds of memory and time.

use std::time::Duration;

use prost::Message;

use super::parts::each_node;
use crate::base::error::unsupported;
use crate::fuzz::accepted;
use crate::onnx::proto;
use crate::onnx::tensor::has_four_bits;
use crate::{AbortSignal, CompNode, DType, Error, Model, Result, Tensor, bf16, f16};

/// A plan that needs more memory is not run.
const LARGEST_RUN: usize = 256 << 10;
/// A plan says nothing of later stages, so this is all that bounds a loop.
const LONGEST_RUN: Duration = Duration::from_millis(50);

pub type Named = Vec<(String, Tensor)>;

/// The operators of a model that limit what can be checked.
#[derive(Clone, Copy, Default)]
pub struct Hazards {
    /// Running these is left to the `wgsl` target.
    has_kernels: bool,
    /// Each run gives other numbers.
    pub is_random: bool,
}

impl Hazards {
    pub fn of(model: &mut proto::Model) -> Self {
        let mut hazards = Self::default();
        each_node(model, &mut |node| {
            hazards.has_kernels |= node.op_type == "Kernel";
            hazards.is_random |= is_random(node);
        });
        hazards
    }
}

pub fn is_random(node: &proto::Node) -> bool {
    ["Random", "Bernoulli", "Multinomial"].iter().any(|it| node.op_type.starts_with(it))
}

pub fn node() -> CompNode {
    CompNode::load_blocking("cpu:default").unwrap()
}

pub fn load(bytes: &[u8]) -> Option<Model> {
    accepted(Model::from_onnx(&node(), bytes))
}

/// Removes the initializers that are also inputs, unless they may be states or cannot be fed.
pub fn take_inputs(model: &mut proto::Model) -> Named {
    let Some(graph) = model.graph.as_mut().filter(|_| model.metadata.is_empty()) else {
        return Named::new();
    };
    let is_input = |tensor: &mut proto::Tensor| {
        !has_four_bits(tensor) && graph.inputs.iter().any(|it| it.name == tensor.name)
    };
    let decode = |it: proto::Tensor| {
        Some((it.name.clone(), accepted(Tensor::from_onnx(&it.encode_to_vec()))?))
    };
    graph.initializers.extract_if(.., is_input).filter_map(decode).collect()
}

/// Runs twice, since a replay must give the same.
pub fn run(model: Model, inputs: &Named, hazards: Hazards) -> Result<Named> {
    let inputs = || inputs.iter().map(|(name, tensor)| (name, tensor));
    let mut sequence = model.compile()?;
    let plan = sequence.plan(inputs())?;
    let bytes: usize = plan.memory.iter().map(|it| it.arena_bytes + it.constant_bytes).sum();
    if hazards.has_kernels || bytes > LARGEST_RUN {
        return Err(unsupported!("it is not run"));
    }
    let varies = hazards.is_random || sequence.state_names().next().is_some();
    let mut once = || {
        let signal = AbortSignal::new().with_timeout(LONGEST_RUN);
        let outputs = sequence.until(&signal).run_blocking(inputs())?;
        Ok(Named::from_iter(outputs.iter().map(|(name, it)| (name.into(), it.clone()))))
    };
    let is_late = |result: &Result<Named>| matches!(result, Err(Error::Aborted(_)));
    let first = once();
    if !varies && !is_late(&first) {
        let replay = once();
        let is_same = is_late(&replay) || replay.as_ref().ok() == first.as_ref().ok();
        assert!(is_same, "a replay gives {replay:?}, not {first:?}");
    }
    first
}

/// Runs at a `graph_opt_level`, with those inputs fed that have initializers.
pub fn run_at(level: i64, mut model: proto::Model) -> Result<Named> {
    let (hazards, fed) = (Hazards::of(&mut model), take_inputs(&mut model));
    let model = Model::from_onnx(&node(), &model.encode_to_vec())?;
    model.graph().set_option("graph_opt_level", level)?;
    run(model, &fed, hazards)
}

/// The outputs of a model that means the same as one that has run. It may meet a limit, but
/// cannot be wrong.
#[track_caller]
pub fn unless_limited(outputs: Result<Named>, what: &str) -> Option<Named> {
    use Error::{Aborted, OutOfMemory, Unsupported};
    match outputs {
        Ok(_) | Err(Unsupported(_) | Aborted(_) | OutOfMemory { .. }) => accepted(outputs),
        Err(error) => panic!("{what} fails: {error}"),
    }
}

/// The bytes of each, or none for a NaN, whose bits may vary.
pub fn elements(tensor: &Tensor) -> Vec<&[u8]> {
    let is_nan = |bytes: &[u8]| match tensor.dtype() {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).is_nan(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).is_nan(),
        DType::BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).is_nan(),
        _ => false,
    };
    let all = tensor.as_bytes().chunks(tensor.dtype().size());
    all.map(|bytes| if is_nan(bytes) { &[] } else { bytes }).collect()
}
