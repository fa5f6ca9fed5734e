//! The random operators: their distributions, and when their numbers repeat.
//!
//! The statistical tests have seeds, so they cannot fail by chance.

use std::f64::consts::FRAC_1_SQRT_2;

use super::elementwise::erf;
use super::lone_node::{Lone, run};
use crate::harness::*;
use crate::protobuf::{self, Message, input, message, model};

conformance!(
    numbers_have_their_distributions,
    a_seed_gives_one_series_everywhere,
    only_real_runs_advance_the_series,
    every_stage_and_iteration_has_new_numbers,
);
tests!(
    choices_have_their_probabilities,
    without_a_seed_nothing_repeats,
    diagnostics_compare_the_same_numbers,
    bad_settings_are_refused,
);

fn seeded(name: &str) -> Lone {
    Lone::new(name).float("seed", 7.0)
}

fn wired(Lone(node): Lone, inputs: &[&str], output: &str) -> Message {
    node.each(1, inputs).bytes(2, output)
}

/// It gives `y`, and takes a vector for each of these element types.
fn model_of(nodes: &[Message], codes: &[i64]) -> Vec<u8> {
    let inputs = codes.iter().zip(["0", "1"]).map(|(&code, name)| input(name, code, &[name]));
    let graph = message().each(1, nodes).each(11, &Vec::from_iter(inputs));
    model(22, graph.bytes(12, message().bytes(1, "y")))
}

fn zeros(len: usize) -> Tensor {
    Tensor::zeros(DType::F32, [len]).unwrap()
}

/// Seeded numbers, in the shape of a vector.
pub fn like_a_vector(name: &str) -> Vec<u8> {
    model_of(&[wired(seeded(name), &["0"], "y")], &[1])
}

/// Kolmogorov and Smirnov's test, at the level of 0.1%.
fn assert_uniform(mut quantiles: Vec<f64>, what: &str) {
    quantiles.sort_by(f64::total_cmp);
    let count = quantiles.len() as f64;
    let gaps = quantiles.iter().enumerate().map(|(rank, it)| (it - rank as f64 / count).abs());
    let statistic = gaps.fold(0.0, f64::max) * count.sqrt();
    assert!(statistic < 1.95, "{what}: {statistic}");
}

async fn numbers_have_their_distributions(node: CompNode) -> Result<()> {
    let of_shape = |name| seeded(name).ints("shape", &[200, 101]);
    let uniform = of_shape("RandomUniform").float("low", -1.0).float("high", 3.0);
    let normal = of_shape("RandomNormal").float("mean", 5.0).float("scale", 2.0);
    let quantiles: [fn(f64) -> f64; 2] =
        [|x| (x + 1.0) / 4.0, |x| 0.5 + 0.5 * erf((x - 5.0) / 2.0 * FRAC_1_SQRT_2)];
    for (operator, quantile) in [uniform, normal].into_iter().zip(quantiles) {
        let mut sequence = operator.load_for(&node, &[])?;
        let runs = [run(&mut sequence, &[]).await?, run(&mut sequence, &[]).await?];
        assert_eq!(runs[0].shape(), [200, 101]);
        let [first, second] = runs.map(|it| Vec::from_iter(floats(&it).into_iter().map(quantile)));
        // If two are independent, their difference modulo 1 is uniform too.
        let differences = |others: &[f64]| {
            Vec::from_iter(first.iter().zip(others).map(|(a, b)| (a - b).rem_euclid(1.0)))
        };
        assert_uniform(differences(&first[1..]), "neighbours");
        assert_uniform(differences(&second), "runs");
        assert_uniform([first, second].concat(), "elements");
    }
    Ok(())
}

/// Across devices, instances, saving and new sizes.
async fn a_seed_gives_one_series_everywhere(node: CompNode) -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    for (name, tolerance) in [("RandomUniformLike", 0.0), ("RandomNormalLike", 1e-5)] {
        let bytes = like_a_vector(name);
        let mut reference = Sequence::from_onnx(&cpu, &bytes)?;
        let saved = Model::from_onnx(&cpu, &bytes)?.to_onnx()?;
        keep_for_peer(&format!("{name}.onnx"), &saved);
        let mut original = Sequence::from_onnx(&node, &saved)?;
        run(&mut original, &[&zeros(5)]).await?;
        let (mut sequence, mut earlier) = (original.instance()?, Vec::new());
        assert_eq!((sequence.state_names().count(), sequence.inputs().count()), (0, 1));
        for len in [3000, 3000, 3000, 0, 2900, 2950] {
            let expected = run(&mut reference, &[&zeros(len)]).await?;
            assert_close(
                &run(&mut sequence, &[&zeros(len)]).await?,
                &floats(&expected),
                tolerance,
                len,
            );
            assert!(!earlier.contains(&expected));
            earlier.push(expected);
        }
    }
    Ok(())
}

async fn only_real_runs_advance_the_series(node: CompNode) -> Result<()> {
    let (mut reference, x) =
        (Sequence::from_onnx(&node, &like_a_vector("RandomUniformLike"))?, zeros(4));
    let mut series = Vec::new();
    for _ in 0..3 {
        series.push(run(&mut reference, &[&x]).await?);
    }
    let noise = wired(seeded("RandomUniformLike"), &["0"], "noise");
    let picked = protobuf::node("Gather", &["noise", "1"], "y");
    let [all, beyond] = [[0i64, 1, 2, 3], [0, 1, 2, 4]].map(|it| vector(&it));
    let mut sequence = Sequence::from_onnx(&node, &model_of(&[noise, picked], &[1, 7]))?;
    sequence.fake_next_exec();
    sequence.execute([("0", &x), ("1", &all)])?;
    assert_eq!(run(&mut sequence, &[&x, &all]).await?, series[0]);

    // A failed run counts, and leaves nothing to be set or reset.
    assert_fails!(run(&mut sequence, &[&x, &beyond]).await, Execution);
    let mut frozen = sequence.freeze_for([("0", [4]), ("1", [4])])?;
    assert_eq!(run(&mut sequence, &[&x, &all]).await?, series[2]);
    assert_eq!(frozen.run([("0", &x), ("1", &all)]).await?["y"], series[2]);
    Ok(())
}

/// The count of a loop depends on random numbers, and its body and what follows it draw more.
async fn every_stage_and_iteration_has_new_numbers(node: CompNode) -> Result<()> {
    let named = |name: &str| message().bytes(1, name);
    let body = message()
        .bytes(1, protobuf::node("RandomUniform", &[], "row").with_ints("shape", &[4]))
        .each(11, &[input("index", 7, &[]), input("goes_on", 9, &[])])
        .each(12, &[named("goes_on"), named("row")]);
    let count = Lone::new("RandomUniform").ints("shape", &[]);
    let nodes = [
        wired(count.float("low", 3.1).float("high", 3.9), &[], "about"),
        protobuf::node("Cast", &["about"], "count").with_int("to", 7),
        protobuf::node("Loop", &["count", ""], "rows")
            .bytes(5, named("body").bytes(6, body).int(20, 5)),
        protobuf::node("RandomUniformLike", &["rows"], "more"),
        protobuf::node("Concat", &["rows", "more"], "y").with_int("axis", 0),
    ];
    let mut sequence = Sequence::from_onnx(&node, &model_of(&nodes, &[]))?;
    let all =
        [floats(&run(&mut sequence, &[]).await?), floats(&run(&mut sequence, &[]).await?)].concat();
    let rows = Vec::from_iter(all.chunks(4));
    assert_eq!(rows.len(), 12);
    assert!((0..rows.len()).all(|index| !rows[..index].contains(&rows[index])));
    Ok(())
}

async fn choices_have_their_probabilities() -> Result<()> {
    const DRAWS: usize = 10_000;
    let assert_likely = |hits: usize, chance: f32| {
        let mean = chance * DRAWS as f32;
        assert!(
            (hits as f32 - mean).abs() <= 4.0 * (mean * (1.0 - chance)).sqrt(),
            "{hits}, {chance}"
        );
    };
    let (cpu, chances) = (CompNode::load("cpu0").await?, [0.0f32, 0.1, 0.0, 0.6, 0.3, 0.0]);
    for chance in [0.0, 0.1, 1.0] {
        let bernoulli = seeded("Bernoulli").int("dtype", 9);
        let draws = bernoulli.run(&cpu, &[&vector(&[chance; DRAWS])]).await?;
        assert_likely(draws.as_slice::<bool>()?.iter().filter(|&&it| it).count(), chance);
    }

    // The logarithms need not be normalised.
    let rows = [chances, [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]];
    let logits = tensor(&[2, 6], rows.map(|row| row.map(|it| it.ln() + 100.0)).as_flattened());
    let multinomial = seeded("Multinomial").int("sample_size", DRAWS as i64);
    let samples = multinomial.run(&cpu, &[&logits]).await?;
    assert_eq!(samples.shape(), [2, DRAWS]);
    for (row, samples) in rows.into_iter().zip(samples.as_slice::<i32>()?.chunks(DRAWS)) {
        for (class, chance) in (0..).zip(row) {
            assert_likely(samples.iter().filter(|&&it| it == class).count(), chance);
        }
    }
    Ok(())
}

/// The difference of two equal operators, whose inputs are constant.
fn unseeded_difference() -> Vec<u8> {
    let noise = |name| protobuf::node("RandomNormal", &[], name).with_ints("shape", &[8]);
    model_of(&[noise("a"), noise("b"), protobuf::node("Sub", &["a", "b"], "y")], &[])
}

async fn without_a_seed_nothing_repeats() -> Result<()> {
    let (cpu, nothing) = (CompNode::load("cpu0").await?, Vec::<(&str, Tensor)>::new);
    let first = Sequence::from_onnx(&cpu, &unseeded_difference())?;
    let mut results = vec![zeros(8)];
    for mut frozen in [first.freeze()?, first.freeze()?] {
        results.push(frozen.run(nothing()).await?["y"].clone());
    }
    for mut sequence in
        [first.instance()?, first, Sequence::from_onnx(&cpu, &unseeded_difference())?]
    {
        results.extend([run(&mut sequence, &[]).await?, run(&mut sequence, &[]).await?]);
    }
    assert!((0..results.len()).all(|index| !results[..index].contains(&results[index])));
    Ok(())
}

async fn diagnostics_compare_the_same_numbers() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let model = Model::from_onnx(&cpu, &unseeded_difference())?;
    let comparison = model.comparer()?.run(&cpu, Vec::<(&str, Tensor)>::new()).await?;
    assert!(comparison.difference.is_none() && comparison.agreed >= 3);
    model.graph().set_option("graph_opt_level", -2)?;
    assert_ne!(run(&mut model.compile()?, &[]).await?, zeros(8));
    Ok(())
}

async fn bad_settings_are_refused() -> Result<()> {
    let (cpu, x) = (CompNode::load("cpu0").await?, zeros(3));
    let of_shape = |sizes: &[i64]| Lone::new("RandomUniform").ints("shape", sizes);
    assert_fails!(Lone::new("RandomNormal").run(&cpu, &[]).await, Invalid, "\"shape\"");
    assert_fails!(of_shape(&[2, -1]).run(&cpu, &[]).await, Invalid, "negative");
    assert_fails!(of_shape(&[1 << 40; 2]).run(&cpu, &[]).await, Invalid, "address space");
    assert_fails!(of_shape(&[2]).int("dtype", 7).run(&cpu, &[]).await, Unsupported, "i64");
    let endless = of_shape(&[2]).float("high", f32::INFINITY);
    assert_fails!(endless.run(&cpu, &[]).await, Invalid, "finite");
    assert_fails!(Lone::new("Multinomial").run(&cpu, &[&x]).await, Invalid, "Multinomial");
    Ok(())
}
