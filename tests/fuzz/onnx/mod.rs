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
use run::{Hazards, Named, elements, load, node, run, run_at, take_inputs};

use super::{Target, accepted, files, in_crate};
use crate::base::limits::MAX_RANK;
use crate::onnx::proto::{self, Attribute, Kind};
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
    let seeded = hazards.is_random.then(|| seed_random_operators(&mut model));
    let input = seeded.as_deref().unwrap_or(input);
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
    let [folded, rewritten_types, plain] =
        [&folded, &rewritten, &plain].map(|it| it.as_ref().map(types));
    let fed_types = Vec::from_iter([rewritten_types, plain].into_iter().flatten());
    assert!(fed_types.windows(2).all(|it| it[0] == it[1]), "rewrites change types: {fed_types:?}");
    if let Some((folded, fed)) = folded.as_ref().zip(fed_types.first()) {
        assert!(folded == fed || guesses_a_shape(input), "constants give {folded:?}, not {fed:?}");
    }

    let Some(rewritten) = rewritten else { return false };
    if let Some((saved, expected)) = saved.zip(as_if_saved(input, rewritten)) {
        let again = Model::from_onnx(&node(), &saved).expect("what is saved loads");
        match run::run(again, &fed, hazards) {
            // The model itself may only just have ended in time.
            Err(Error::Aborted(_)) => {}
            again => assert_eq!(again.expect("what is saved runs"), expected, "saving changes it"),
        }
    }
    true
}

/// Gives the model's new bytes. Without seeds, no two sequences would have the same outputs.
fn seed_random_operators(model: &mut proto::Model) -> Vec<u8> {
    parts::each_node(model, &mut |node| {
        if run::is_random(node) {
            node.attributes.retain(|it| it.name != "seed");
            node.attributes.push(Attribute { kind: Kind::Float as i32, ..parts::int("seed", 0) });
        }
    });
    model.encode_to_vec()
}

/// Whether a loop has no iteration to show the shape of what it stacks, which only constants could
/// have told. Just then is the declared shape used, so an impossible one makes the run fail.
fn guesses_a_shape(input: &[u8]) -> bool {
    let mut model = parts::decoded(input);
    parts::each_node(&mut model, &mut |node| {
        for body in parts::subgraphs(node) {
            body.value_infos.clear();
            let impossible = Some(parts::type_of(0, &[1; MAX_RANK]));
            body.outputs.iter_mut().for_each(|it| it.ty.clone_from(&impossible));
        }
    });
    matches!(run_at(0, model), Err(Error::Invalid(_) | Error::Unsupported(_)))
}

/// The outputs that a saved copy should have. It loses only the permission to round activations.
fn as_if_saved(input: &[u8], outputs: Named) -> Option<Named> {
    let (mut model, mut may_round) = (parts::decoded(input), false);
    parts::each_node(&mut model, &mut |node| {
        may_round |= node.attributes.extract_if(.., |it| it.name == "accuracy_level").count() > 0;
    });
    if may_round { accepted(run_at(2, model)) } else { Some(outputs) }
}
