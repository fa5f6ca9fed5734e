//! Fused operators, against the same ones unfused.

use super::{DTYPES, noise};
use crate::harness::*;

tests!(operators_fuse_only_on_one_node_and_at_one_priority, long_chains_are_cut);

conformance!(
    random_chains_give_the_unfused_bits,
    a_chain_is_one_command_for_every_shape,
    level_two_takes_in_a_closing_mean,
    results_are_rounded_or_wrapped_after_each_operator,
    a_failure_names_its_member,
    many_operands_keep_within_the_bindings,
    values_with_other_readers_are_kept,
);

type Build<'a> = &'a dyn Fn(&[Var]) -> Result<Vec<Var>>;

/// Runs a graph at a level of fusion, with shapes that it learns only then.
async fn run(
    node: &CompNode,
    level: i64,
    inputs: &[Tensor],
    build: Build<'_>,
) -> Result<(Vec<Tensor>, Sequence)> {
    let graph = Graph::new(node);
    graph.set_option("graph_opt.jit", level)?;
    let named = || inputs.iter().enumerate().map(|(index, tensor)| (index.to_string(), tensor));
    let declare = |(name, it): (String, &Tensor)| {
        graph.input(&name, it.dtype(), vec![Dim::Any; it.shape().len()])
    };
    let results = build(&named().map(declare).collect::<Result<Vec<_>>>()?)?;
    let mut sequence = graph.compile((0..).map(|it: u8| it.to_string()).zip(results))?;
    let outputs = sequence.run(named()).await?;
    Ok((outputs.iter().map(|(_, tensor)| tensor.clone()).collect(), sequence))
}

/// Asserts that fusing changes no bit but those of NaNs, and gives the commands before and after.
pub(super) async fn compare(
    node: &CompNode,
    inputs: &[Tensor],
    build: Build<'_>,
) -> Result<[usize; 2]> {
    let (expected, unfused) = run(node, 0, inputs, build).await?;
    let (actual, fused) = run(node, 2, inputs, build).await?;
    let labels = Vec::from_iter(fused.steps().map(|step| step.label.to_string()));
    for (actual, expected) in actual.iter().zip(&expected) {
        if expected.dtype().is_float() {
            let bits = |it| floats(it).into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits()));
            assert_eq!(actual.shape(), expected.shape());
            assert!(bits(actual).eq(bits(expected)), "{labels:#?}");
        } else {
            assert!(actual == expected, "{labels:#?}");
        }
    }
    Ok([unfused, fused].map(|it| it.latest_plan().unwrap().commands))
}

pub(super) fn scalar(like: &Var, value: f32) -> Result<Var> {
    like.graph().constant(Tensor::scalar(value))?.cast(like.dtype())
}

/// Each operator reads the last value, and perhaps any earlier one.
fn random_chain(inputs: &[Var], dtypes: &[DType], seed: u64) -> Result<Var> {
    let (mut random, mut values) = (fastrand::Rng::with_seed(seed), inputs.to_vec());
    for _ in 0..random.usize(4..14) {
        let mut x = values[values.len() - 1].clone();
        if x.dtype() == DType::Bool || random.u8(..4) == 0 {
            x = x.cast(dtypes[random.usize(..dtypes.len())])?;
        }
        let y = match random.u8(..4) {
            0 => scalar(&x, [2.0, 3.0, 0.3, -7.0][random.usize(..4)])?,
            _ => values[random.usize(..values.len())].cast(x.dtype())?,
        };
        let is_float = x.dtype().is_float();
        values.push(match random.u8(..9) {
            _ if x.dtype() == DType::Bool => x,
            0 | 1 => x.add(&y)?,
            2 => y.sub(&x)?,
            3 | 4 => x.mul(&y)?,
            5 if is_float => x.div(&y)?,
            // An odd number is never zero.
            5 => x.div(&y.add(&y)?.add(&scalar(&x, 1.0)?)?)?,
            6 => x.pow(&scalar(&x, random.u8(2..4).into())?)?,
            7 if is_float => x.erf()?.sub(&y.relu()?.sqrt()?)?,
            _ => x.relu()?.sub(&y)?,
        });
    }
    Ok(values.remove(values.len() - 1))
}

async fn random_chains_give_the_unfused_bits(node: CompNode) -> Result<()> {
    // The simulator takes a second to compile each kernel.
    let rounds = match node.locator().device_type() {
        DeviceType::Cpu | DeviceType::Multithread => 300,
        DeviceType::Wgpu => 24,
        _ => 2,
    };
    let (mut before, mut after) = (0, 0);
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let full: &[usize] =
            [&[3, 5, 7][..], &[2, 61, 131], &[700, 2, 3], &[2, 1, 1500]][seed as usize % 4];
        let dtypes = if seed % 3 == 1 { &DTYPES[..2] } else { &DTYPES };
        let inputs = Vec::from_iter((0..3).map(|_| {
            let kept = full[rng.usize(..6).saturating_sub(3)..].iter();
            let shape = Vec::from_iter(kept.map(|&len| if rng.u8(..4) == 0 { 1 } else { len }));
            match dtypes[rng.usize(..dtypes.len())] {
                DType::F32 => random(&shape, rng.u64(..)),
                dtype => noise(dtype, &shape, rng.u64(..)),
            }
        }));
        let build = |v: &[Var]| {
            let y = random_chain(v, dtypes, seed)?;
            Ok(vec![match seed % 5 {
                0 => y.cast(DType::F32)?.add(&v[0].cast(DType::F32)?)?.mean([-1], true)?,
                _ => y,
            }])
        };
        let [unfused, fused] = compare(&node, &inputs, &build).await?;
        (before, after) = (before + unfused, after + fused);
    }
    assert!(after * 3 < before, "{before} commands became {after}");
    Ok(())
}

async fn a_chain_is_one_command_for_every_shape(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, b) = (graph.input("x", DType::I32, ["m", "n"])?, graph.input("b", DType::I32, ["n"])?);
    let rows = x.shape()?.slice(0, 0, 1, 1)?.cast(DType::I32)?;
    let sum = x.add(&b)?;
    let y = sum.mul(&sum.relu()?)?.sub(&rows.mul(&rows)?)?;
    let mut sequence = graph.compile([("y", y.clone())])?;
    let step = sequence.steps().nth(sequence.step_of(&y).unwrap()).unwrap();
    assert_eq!((step.operator, sequence.step_of(&sum)), ("Fused", None));
    for member in ["Add #", "Relu #", "Mul #", "Sub #"] {
        assert!(step.label.contains(member), "{}", step.label);
    }
    assert_eq!(step.label.matches(file!()).count(), 4);

    for (m, n) in [(2i32, 3i32), (1, 1), (40, 333), (0, 3)] {
        let (x, b) = (Vec::from_iter(0..m * n), Vec::from_iter((0..n).map(|it| 2 - 3 * it)));
        let sums = x.iter().map(|&x| x + b[(x % n) as usize]);
        let expected = Vec::from_iter(sums.map(|sum| sum * sum.max(0) - m * m));
        let shape = [m as usize, n as usize];
        let outputs = sequence.run([("x", tensor(&shape, &x)), ("b", vector(&b))]).await?;
        assert!(outputs["y"] == tensor(&shape, &expected));
        assert_eq!(sequence.latest_plan().unwrap().commands, usize::from(m > 0));
    }
    Ok(())
}

async fn level_two_takes_in_a_closing_mean(node: CompNode) -> Result<()> {
    let cases: [(&[usize], &[i64], usize); 8] = [
        (&[50, 384], &[1], 1),
        (&[3000, 3], &[1], 1),
        (&[3, 5000], &[1], 1),
        (&[4, 900, 5], &[1], 1),
        (&[2, 7, 600], &[1], 1),
        (&[5, 6, 7], &[0, 2], 2),
        (&[9, 1], &[1], 1),
        // One long mean, whose terms are better computed by all the threads.
        (&[40_000], &[0], 2),
    ];
    let square = |v: &[Var]| v[0].sub(&v[1]).and_then(|it| it.mul(&it));
    for (shape, axes, commands) in cases {
        let inputs = [random(shape, 1), random(&shape[shape.len() - 1..], 2)];
        let build = |v: &[Var]| Ok(vec![square(v)?.mean(axes, false)?]);
        assert_eq!(compare(&node, &inputs, &build).await?[1], commands, "{shape:?}");
    }

    let build = |v: &[Var]| Ok(vec![square(v)?.mean([1], false)?]);
    let inputs = [random(&[2, 0], 1), random(&[0], 2)];
    for (level, steps) in [(0, 3), (1, 2), (2, 1)] {
        let (means, sequence) = run(&node, level, &inputs, &build).await?;
        assert_eq!(sequence.steps().count(), steps);
        assert_close(&means[0], &[f64::NAN; 2], 0.0, level);
    }
    Ok(())
}

async fn results_are_rounded_or_wrapped_after_each_operator(node: CompNode) -> Result<()> {
    let there_and_back = |v: &[Var]| Ok(vec![v[0].add(&v[1])?.sub(&v[1])?.cast(DType::F32)?]);
    let singles = [1.0f32, 16_777_216.0].map(|it| vector(&[it]));
    assert_eq!(run(&node, 1, &singles, &there_and_back).await?.0, [vector(&[0.0f32])]);
    let widened = |v: &[Var]| Ok(vec![v[0].add(&v[0])?.cast(DType::I64)?]);
    assert_eq!(run(&node, 1, &[vector(&[100i8])], &widened).await?.0, [vector(&[-56i64])]);
    Ok(())
}

async fn a_failure_names_its_member(node: CompNode) -> Result<()> {
    let build = |v: &[Var]| {
        let at = |source, x: &Var, y| x.graph().with_source(source, || x.div(y));
        let quotient = at("second", &at("first", &v[0], &v[1])?, &v[2])?;
        Ok(vec![quotient.cast(DType::F32)?.mean([1], false)?])
    };
    let (ones, mut with_zero) = (vec![1; 30_000], vec![1; 30_000]);
    with_zero[29_000] = 0;
    let [good, bad] = [ones, with_zero].map(|it| tensor(&[100, 300], &it));
    for level in [1, 2] {
        for (a, b, culprit) in
            [(&bad, &good, "first: an integer"), (&good, &bad, "second: an integer")]
        {
            let inputs = [good.clone(), a.clone(), b.clone()];
            assert_fails!(run(&node, level, &inputs, &build).await, Execution, culprit);
        }
    }
    let inputs = [good.clone(), good, tensor(&[1, 2], &[1, 1])];
    assert_fails!(run(&node, 2, &inputs, &build).await, Invalid, "second: the shapes");
    Ok(())
}

async fn many_operands_keep_within_the_bindings(node: CompNode) -> Result<()> {
    // Each broadcasts along axes of its own, so that no two axes can be merged.
    let shape =
        |index: usize| Vec::from_iter((0..12usize).map(|axis| 1 + ((axis + 1) >> (index % 4) & 1)));
    let values =
        |index| Vec::from_iter((0..shape(index).iter().product::<usize>()).map(|it| it as i64 + 1));
    let inputs = Vec::from_iter((0..6).map(|index| tensor(&shape(index), &values(index))));
    let build = |v: &[Var]| {
        let add = |y: Var, step: i64| y.add(&y.graph().constant(Tensor::scalar(step << 33 | 5))?);
        let y = v[1..].iter().try_fold((1..=16).try_fold(v[0].clone(), add)?, |y, x| y.div(x))?;
        Ok(vec![y])
    };
    compare(&node, &inputs, &build).await?;
    assert_eq!(run(&node, 1, &inputs, &build).await?.1.steps().count(), 1);

    let inputs = Vec::from_iter((0..11).map(|seed| noise(DType::I32, &[9], seed)));
    let sum = |v: &[Var]| Ok(vec![v[1..].iter().try_fold(v[0].clone(), |y, x| y.add(x))?]);
    assert_eq!(compare(&node, &inputs, &sum).await?, [10, 2]);
    Ok(())
}

async fn values_with_other_readers_are_kept(node: CompNode) -> Result<()> {
    let build = |v: &[Var]| {
        let output = v[0].add(&v[0])?.relu()?;
        let read_twice = output.mul(&v[0])?.relu()?;
        let moved = read_twice.transpose([1, 0])?;
        Ok(vec![output, read_twice.add(&moved)?.relu()?])
    };
    assert_eq!(compare(&node, &[random(&[40, 40], 1)], &build).await?, [7, 4]);
    Ok(())
}

async fn operators_fuse_only_on_one_node_and_at_one_priority() -> Result<()> {
    let (node, other) = (CompNode::load("cpu0").await?, CompNode::load("cpu1").await?);
    let build = |v: &[Var]| {
        let (graph, pair) = (v[0].graph(), |x: &Var| x.add(&v[0])?.mul(&v[0]));
        let elsewhere = graph.with_node(&other, || pair(&v[0]))?;
        let first = pair(&elsewhere)?;
        Ok(vec![graph.with_priority(-1, || pair(&first))?])
    };
    assert_eq!(compare(&node, &[random(&[5], 1)], &build).await?, [6, 3]);
    Ok(())
}

async fn long_chains_are_cut() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let build = |v: &[Var]| Ok(vec![(0..32_000).try_fold(v[0].clone(), |y, _| y.add(&v[0]))?]);
    let (sums, sequence) = run(&node, 1, &[vector(&[1, -2])], &build).await?;
    assert_eq!((&sums[0], sequence.steps().count()), (&vector(&[32_001, -64_002]), 1000));
    assert!(sequence.steps().all(|step| step.label.contains("; 24 more; ")));
    Ok(())
}
