//! Each rank has all the weights, as state on its node, and a share of each batch. The gradients
//! are summed over the ranks, so all take the step that one process would take on the whole batch.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use compnode::dist::{Group, Reduction, Rendezvous};
use compnode::{CompNode, DType, Graph, Sequence, Tensor, Var, dims};
use indicatif::{ProgressBar, ProgressStyle};

const PIXELS: usize = 64;
const FULL_INK: f32 = 16.0;
const DIGITS: usize = 10;
const WIDTHS: [usize; 4] = [PIXELS, 64, 32, DIGITS];
const BATCH: usize = 64;
const LEARNING_RATE: f32 = 0.3;

const TRAINING: &[u8] = include_bytes!("../../assets/digits-training.npy");
const HELD_OUT: &[u8] = include_bytes!("../../assets/digits-held-out.npy");

/// Trains a perceptron to read digits, alone or under mpirun.
#[derive(clap::Parser)]
pub struct Arguments {
    /// The node, in which {rank} stands for this process's rank
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// Where rank 0 saves the model
    #[arg(long, value_name = "FILE", default_value = "digits.onnx")]
    out: PathBuf,
    /// How often to go through the training digits
    #[arg(long, default_value_t = 30)]
    epochs: usize,
    /// Sum the gradients by NCCL, meeting at this `compnode rendezvous serve`
    #[arg(long, value_name = "HOST:PORT")]
    rendezvous: Option<String>,
}

/// An image's pixels, and then its digit.
type Sample = [u8; PIXELS + 1];

pub fn train(Arguments { on, out, epochs, rendezvous }: Arguments) -> Result<()> {
    let mut group = Group::mpi_blocking(Duration::from_secs(60))?;
    let (size, rank) = (group.size(), group.rank());
    let node = CompNode::load_blocking(&on.replace("{rank}", &rank.to_string()))?;
    if let Some(server) = rendezvous {
        group = Group::nccl_blocking(&node, &Rendezvous::new(server)?, "digits", size, rank)?;
    }

    // With one seed, all ranks draw the same weights and the same batches.
    let mut random = fastrand::Rng::with_seed(0);
    let mut step = compile_step(&node, &group, &mut random)?;
    let mut training = samples(TRAINING)?;
    let steps = (epochs * (training.len() / BATCH)) as u64;
    let bar = if rank == 0 { ProgressBar::new(steps) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, loss {msg}")?);
    for _ in 0..epochs {
        random.shuffle(&mut training);
        for batch in training.chunks_exact(BATCH) {
            let share = &batch[rank * BATCH / size..(rank + 1) * BATCH / size];
            let outputs =
                step.run_blocking([("images", images(share)?), ("digits", digits(share)?)])?;
            bar.set_message(format!("{:.4}", outputs["loss"].as_slice::<f32>()?[0]));
            bar.inc(1);
        }
    }
    bar.finish();

    if rank == 0 {
        let probabilities = classifier(&node, &step)?;
        probabilities.graph().save_onnx(&out, [("probabilities", probabilities.clone())])?;
        let (right, all) = score(&probabilities)?;
        println!("{right} of {all} held-out digits are right; the model is in {}", out.display());
    }
    Ok(())
}

/// The logits. `weights` has each layer's matrix, and then its biases.
fn forward(graph: &Graph, weights: &[Var]) -> Result<Var> {
    let mut x =
        graph.input("images", DType::F32, dims!["batch", 8, 8])?.flatten(1)?.div(FULL_INK)?;
    for (index, [matrix, biases]) in weights.as_chunks().0.iter().enumerate() {
        x = if index == 0 { x } else { x.tanh()? }.matmul(matrix)?.add(biases)?;
    }
    Ok(x)
}

/// One step of gradient descent on the cross-entropy, which gives the loss of the whole batch.
fn compile_step(node: &CompNode, group: &Group, random: &mut fastrand::Rng) -> Result<Sequence> {
    let graph = Graph::new(node);
    graph.set_option("allreduce_pack_max_size", 1)?;
    graph.set_option("allreduce_pack_ignore_first", 0)?;

    let mut weights = Vec::new();
    for (index, &[from, to]) in WIDTHS.array_windows().enumerate() {
        let bound = (6.0 / (from + to) as f32).sqrt();
        let matrix = Vec::from_iter((0..from * to).map(|_| (2.0 * random.f32() - 1.0) * bound));
        weights
            .push(graph.state(&format!("weights{index}"), Tensor::from_vec([from, to], matrix)?)?);
        weights.push(graph.state(&format!("biases{index}"), Tensor::zeros(DType::F32, [to])?)?);
    }
    let digits = graph.input("digits", DType::I64, dims!["batch", 1])?;
    let chosen = forward(&graph, &weights)?.log_softmax(1)?.gather_elements(&digits, 1)?;
    let share = chosen.sum([], false)?.div(-(BATCH as f32))?;

    for (weight, gradient) in weights.iter().zip(graph.gradients(&share, &weights)?).rev() {
        weight.sgd(&group.all_reduce(&gradient, Reduction::Sum)?, LEARNING_RATE, 0.0)?;
    }
    Ok(graph.compile([("loss", group.all_reduce(&share, Reduction::Sum)?)])?)
}

/// The probability of each digit, by a graph whose constants are the weights that `step` has reached.
fn classifier(node: &CompNode, step: &Sequence) -> Result<Var> {
    let graph = Graph::new(node);
    let constant = |name: &str| graph.constant(step.state(name)?.to_host_blocking()?);
    let constants = step.state_names().map(constant).collect::<Result<Vec<_>, _>>()?;
    Ok(forward(&graph, &constants)?.softmax(1)?)
}

/// How many held-out digits are read correctly, and how many there are.
fn score(probabilities: &Var) -> Result<(usize, usize)> {
    let held_out = samples(HELD_OUT)?;
    let mut read = probabilities.graph().compile([("digits", probabilities.arg_max(1, false)?)])?;
    let outputs = read.run_blocking([("images", images(&held_out)?)])?;
    let answers = outputs["digits"].as_slice::<i64>()?.iter().zip(&held_out);
    let right = answers.filter(|&(&digit, sample)| digit == i64::from(sample[PIXELS])).count();
    Ok((right, held_out.len()))
}

fn samples(file: &[u8]) -> Result<Vec<Sample>> {
    Ok(npyz::NpyFile::new(file)?.into_vec::<u8>()?.as_chunks().0.to_vec())
}

fn images(samples: &[Sample]) -> Result<Tensor> {
    let pixels = samples.iter().flat_map(|sample| &sample[..PIXELS]).map(|&ink| f32::from(ink));
    Ok(Tensor::from_vec([samples.len(), 8, 8], pixels.collect())?)
}

fn digits(samples: &[Sample]) -> Result<Tensor> {
    let digits = samples.iter().map(|sample| i64::from(sample[PIXELS]));
    Ok(Tensor::from_vec([samples.len(), 1], digits.collect())?)
}
