//! ONNX models: loading, planning and, if they are small, running on the CPU.
//!
//! An initializer that is also listed as an input is tried both ways: as a constant, and fed.

pub mod four_bits;
pub mod functions;
pub mod mutate;
mod parts;
mod run;
pub mod subgraphs;

use std::fs;

use prost::Message;
use run::{Hazards, Named, elements, load, node, run, take_inputs};

use super::{Target, accepted, files, in_crate};
use crate::onnx::proto;
use crate::{Error, Model};

pub const TARGET: Target = Target { name: "onnx", seeds, mutate: mutate::mutate, check };

const LARGEST_SEED: usize = 8 << 10;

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

/// Those of the seeds that `wanted` takes.
fn seeds_where(wanted: impl Fn(&mut proto::Model) -> bool) -> Vec<Vec<u8>> {
    Vec::from_iter(seeds().into_iter().filter(|seed| wanted(&mut parts::decoded(seed))))
}

fn check(input: &[u8]) -> bool {
    let Ok(mut model) = proto::Model::decode(input) else {
        assert!(load(input).is_none(), "the reader takes what is no message");
        return false;
    };
    let hazards = Hazards::of(&mut model);
    let run = |model, inputs: &Named| accepted(run(model, inputs, hazards));
    let folded = load(input).and_then(|model| run(model, &Named::new()));

    let fed = take_inputs(&mut model);
    let bytes = model.encode_to_vec();
    let Some(model) = load(&bytes) else { return false };
    let saved = accepted(model.to_onnx());
    let rewritten = run(model, &fed);
    let [plain, exact] = [0, 1].map(|level| {
        let model = load(&bytes)?;
        model.graph().set_option("graph_opt_level", level).unwrap();
        run(model, &fed)
    });
    for ((name, plain), (_, exact)) in plain.iter().flatten().zip(exact.iter().flatten()) {
        assert_eq!(elements(plain), elements(exact), "an exact rewrite changes {name:?}");
    }

    let types = |all: &Named| Vec::from_iter(all.iter().map(|(_, it)| it.ty().to_string()));
    let types = Vec::from_iter([&folded, &rewritten, &plain].into_iter().flatten().map(types));
    assert!(types.windows(2).all(|pair| pair[0] == pair[1]), "the outputs' types vary: {types:?}");
    if let (Some(saved), Some(expected)) = (saved, &rewritten) {
        let again = Model::from_onnx(&node(), &saved).expect("what is saved loads");
        match run::run(again, &fed, hazards) {
            // Either may just have run out of time.
            Err(Error::Aborted(_)) => {}
            again => assert_eq!(&again.expect("what is saved runs"), expected, "saving changes it"),
        }
    }
    rewritten.is_some()
}
