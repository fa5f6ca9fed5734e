//! ONNX models: loading, planning and, if they are small, running on the CPU.
//!
//! An initializer that is also listed as an input is tried both ways: as a constant, and fed.

pub mod mutate;

use std::fs;

use prost::Message;

use super::{Target, accepted, files, in_crate};
use crate::onnx::proto;
use crate::{CompNode, DType, Model, Tensor, bf16, f16};

pub const TARGET: Target = Target { name: "onnx", seeds, mutate: mutate::mutate, check };

const LARGEST_SEED: usize = 8 << 10;
/// A plan that needs more memory is not run.
const LARGEST_RUN: usize = 256 << 10;

/// Saved files, and those of ONNX's node tests that are supported, with their inputs within them.
fn seeds() -> Vec<Vec<u8>> {
    let read = |name: &str| fs::read(in_crate("target/fixtures").join(name));
    let case = |line: &str| {
        let mut columns = line.split('\t');
        let mut model = proto::Model::decode(&read(columns.next()?).ok()?[..]).ok()?;
        for (name, file) in columns.next()?.split_whitespace().filter_map(|it| it.rsplit_once('='))
        {
            let tensor = proto::Tensor::decode(&read(file).ok()?[..]).ok()?;
            model.graph.as_mut()?.initializers.push(proto::Tensor { name: name.into(), ..tensor });
        }
        Some(model.encode_to_vec())
    };
    let mut seeds = files("tests/data/version-1");
    for list in ["nodes.tsv", "older.tsv", "variants.tsv"] {
        match read(list) {
            Ok(text) => seeds.extend(String::from_utf8_lossy(&text).lines().filter_map(case)),
            Err(error) => {
                assert!(std::env::var_os("COMPNODE_TEST_STRICT").is_none(), "{list}: {error}");
                eprintln!("LEFT OUT of the seeds: {list}, which scripts/test generates");
            }
        }
    }
    seeds.retain(|seed| seed.len() <= LARGEST_SEED && load(seed).is_some());
    seeds
}

type Named = Vec<(String, Tensor)>;

fn check(input: &[u8]) -> bool {
    let Ok(mut model) = proto::Model::decode(input) else {
        assert!(load(input).is_none(), "the reader takes what is no message");
        return false;
    };
    // Nothing bounds the time that a kernel takes.
    let bodies = model.graph.iter().map(|it| &it.nodes);
    let bodies = bodies.chain(model.functions.iter().map(|it| &it.nodes));
    let may_run = bodies.flatten().all(|it| it.op_type != "Kernel");
    let folded = load(input).and_then(|model| run(model, &Named::new(), may_run));

    let fed = take_inputs(&mut model);
    let bytes = model.encode_to_vec();
    let Some(model) = load(&bytes) else { return false };
    let saved = accepted(model.to_onnx());
    let rewritten = run(model, &fed, may_run);
    let [plain, exact] = [0, 1].map(|level| {
        let model = load(&bytes)?;
        model.graph().set_option("graph_opt_level", level).unwrap();
        run(model, &fed, may_run)
    });
    for ((name, plain), (_, exact)) in plain.iter().flatten().zip(exact.iter().flatten()) {
        assert_eq!(elements(plain), elements(exact), "an exact rewrite changes {name:?}");
    }

    let types = |all: &Named| Vec::from_iter(all.iter().map(|(_, it)| it.ty().to_string()));
    let types = Vec::from_iter([&folded, &rewritten, &plain].into_iter().flatten().map(types));
    assert!(types.windows(2).all(|pair| pair[0] == pair[1]), "the outputs' types vary: {types:?}");
    if let (Some(saved), Some(_)) = (saved, &rewritten) {
        let again = Model::from_onnx(&node(), &saved).expect("what is saved loads");
        assert_eq!(run(again, &fed, may_run), rewritten, "saving changes the outputs");
    }
    rewritten.is_some()
}

/// The bytes of each, or none for a NaN, whose bits may vary.
fn elements(tensor: &Tensor) -> Vec<&[u8]> {
    let is_nan = |bytes: &[u8]| match tensor.dtype() {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).is_nan(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).is_nan(),
        DType::BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).is_nan(),
        _ => false,
    };
    let all = tensor.as_bytes().chunks(tensor.dtype().size());
    all.map(|bytes| if is_nan(bytes) { &[] } else { bytes }).collect()
}

fn node() -> CompNode {
    CompNode::load_blocking("cpu:default").unwrap()
}

fn load(bytes: &[u8]) -> Option<Model> {
    accepted(Model::from_onnx(&node(), bytes))
}

/// Removes the initializers that are also inputs, unless they may be states.
fn take_inputs(model: &mut proto::Model) -> Named {
    let Some(graph) = model.graph.as_mut().filter(|_| model.metadata.is_empty()) else {
        return Named::new();
    };
    let is_input =
        |tensor: &mut proto::Tensor| graph.inputs.iter().any(|it| it.name == tensor.name);
    let decode = |it: proto::Tensor| {
        Some((it.name.clone(), accepted(Tensor::from_onnx(&it.encode_to_vec()))?))
    };
    graph.initializers.extract_if(.., is_input).filter_map(decode).collect()
}

fn run(model: Model, inputs: &Named, may_run: bool) -> Option<Named> {
    let inputs = || inputs.iter().map(|(name, tensor)| (name, tensor));
    let mut sequence = accepted(model.compile())?;
    let plan = accepted(sequence.plan(inputs()))?;
    let bytes: usize = plan.memory.iter().map(|it| it.arena_bytes + it.constant_bytes).sum();
    // The plan says nothing of later stages, whose memory and loops have no bound.
    if !may_run || plan.later_stages > 0 || bytes > LARGEST_RUN {
        return None;
    }
    let mut once = || {
        let outputs = accepted(sequence.run_blocking(inputs()))?;
        Some(Named::from_iter(outputs.iter().map(|(name, it)| (name.into(), it.clone()))))
    };
    let first = once();
    if plan.memory[0].state_bytes == 0 {
        assert_eq!(once(), first, "a replay differs");
    }
    first
}
