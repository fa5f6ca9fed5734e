//! The example `data_parallel`.

#[path = "../../../examples/data_parallel/train.rs"]
mod example;

use std::env;
use std::path::Path;

use clap::Parser;
use tempfile::tempdir;

use super::mpi::{is_rank, launch};
use crate::harness::*;

tests!(it_learns_and_any_number_of_processes_learn_the_same, it_takes_the_same_steps_on_a_gpu);

fn train(model: &Path, options: &[&str]) {
    let line = ["data_parallel", "--out", model.to_str().unwrap()]
        .into_iter()
        .chain(options.iter().copied());
    example::train(example::Arguments::parse_from(line)).unwrap();
}

/// The held-out digits' images and labels.
fn held_out() -> (Tensor, Vec<u8>) {
    let file = std::fs::File::open(crate_path("assets/digits-held-out.npy")).unwrap();
    let bytes = npyz::NpyFile::new(file).unwrap().into_vec::<u8>().unwrap();
    let pixels = Vec::from_iter(bytes.chunks(65).flat_map(|it| &it[..64]).map(|&it| f32::from(it)));
    (tensor(&[450, 8, 8], &pixels), bytes.chunks(65).map(|it| it[64]).collect())
}

async fn probabilities(model: &Path) -> Result<Tensor> {
    let mut sequence = Sequence::from_onnx_file(&CompNode::load("cpu0").await?, model)?;
    Ok(sequence.run([("images", held_out().0)]).await?["probabilities"].clone())
}

fn assert_same_weights(model: &Path, expected: &Path) {
    let [ours, theirs] = [model, expected].map(weights);
    assert_eq!((ours.len(), theirs.len()), (6570, 6570));
    let furthest =
        ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
    assert!(furthest < 1e-4, "{}: {furthest}", model.display());
}

/// The elements of a model's `f32` initializers, but for scalars.
fn weights(model: &Path) -> Vec<f32> {
    #[derive(prost::Message)]
    struct Model {
        #[prost(message, required, tag = "7")]
        graph: Graph,
    }
    #[derive(prost::Message)]
    struct Graph {
        #[prost(message, repeated, tag = "5")]
        initializers: Vec<Initializer>,
    }
    #[derive(prost::Message)]
    struct Initializer {
        #[prost(int64, repeated, tag = "1")]
        dims: Vec<i64>,
        #[prost(int32, tag = "2")]
        data_type: i32,
        #[prost(bytes = "vec", tag = "9")]
        raw_data: Vec<u8>,
    }
    let model: Model = prost::Message::decode(&std::fs::read(model).unwrap()[..]).unwrap();
    let all = model.graph.initializers.iter().filter(|it| it.data_type == 1 && !it.dims.is_empty());
    all.flat_map(|it| it.raw_data.as_chunks::<4>().0).map(|&it| f32::from_le_bytes(it)).collect()
}

async fn it_learns_and_any_number_of_processes_learn_the_same() -> Result<()> {
    const MODEL: &str = "COMPNODE_TEST_MODEL";
    if is_rank() {
        train(env::var(MODEL).unwrap().as_ref(), &["--on", "cpu:default"]);
        return Ok(());
    }
    let folder = tempdir()?;
    let alone = folder.path().join("alone.onnx");
    train(&alone, &["--on", "cpu:default"]);
    let all = floats(&probabilities(&alone).await?);
    let is_right = |&(row, digit): &(&[f64], u8)| row[usize::from(digit)] > 0.5;
    let right = all.chunks(10).zip(held_out().1).filter(is_right).count();
    assert!(right * 100 >= 95 * 450, "{right} of 450");

    for size in [2, 4] {
        let model = folder.path().join(format!("{size}.onnx"));
        let Some((succeeded, printed)) = launch(size, &[(MODEL, model.to_str().unwrap())]) else {
            break;
        };
        assert!(succeeded, "{printed}");
        assert_same_weights(&model, &alone);
    }
    Ok(())
}

async fn it_takes_the_same_steps_on_a_gpu() -> Result<()> {
    let (Some(_), folder) = (gpu().await, tempdir()?) else { return Ok(()) };
    let [on_gpu, on_cpu] = ["wgpu{rank}", "cpu0"].map(|node| {
        let model = folder.path().join(node);
        train(&model, &["--on", node, "--epochs", "1"]);
        model
    });
    assert_same_weights(&on_gpu, &on_cpu);
    Ok(())
}
