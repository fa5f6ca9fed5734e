//! Normalisation, attention and GELU: recognised however they are spelt, and right at any shape.

use super::{offset, positions};
use crate::harness::*;

conformance!(
    normalisations_match_their_definitions,
    every_spelling_of_a_normalisation_is_one_step,
    attention_matches_its_parts,
    attention_keeps_the_rules_of_softmax,
    shapes_that_do_not_suit_still_work,
    rotary_embeddings_are_one_step,
    products_of_one_input_match_their_parts,
);
tests!(
    gelu_is_recognised_in_any_order,
    a_value_that_is_wanted_elsewhere_is_kept,
    a_shape_needs_no_elements,
    a_normalisation_needs_its_axis
);

type Build<'a> = &'a dyn Fn(&[Var]) -> Result<Var>;

/// The result and the steps, for inputs whose sizes are not known when compiling.
async fn run(
    node: &CompNode,
    level: i64,
    inputs: &[Tensor],
    build: Build<'_>,
) -> Result<(Tensor, Vec<String>)> {
    let graph = Graph::new(node);
    graph.set_option("graph_opt_level", level)?;
    let named = || inputs.iter().enumerate().map(|(index, tensor)| (index.to_string(), tensor));
    let declare = |(name, it): (String, &Tensor)| {
        graph.input(&name, it.dtype(), vec![Dim::Any; it.shape().len()])
    };
    let vars: Vec<_> = named().map(declare).collect::<Result<_>>()?;
    let mut sequence = graph.compile([("y", build(&vars)?)])?;
    let steps = sequence.steps().map(|step| step.operator.to_owned()).collect();
    Ok((sequence.run(named()).await?["y"].clone(), steps))
}

/// Checks the result against the CPU's, with no pattern recognised, and gives the steps.
async fn check(node: &CompNode, inputs: &[Tensor], build: Build<'_>) -> Result<Vec<String>> {
    let (expected, _) = run(&CompNode::load("cpu:default").await?, 1, inputs, build).await?;
    let (actual, steps) = run(node, 2, inputs, build).await?;
    assert_eq!(actual.shape(), expected.shape());
    assert_close(
        &actual,
        &floats(&expected),
        1e-5,
        Vec::from_iter(inputs.iter().map(Tensor::shape)),
    );
    Ok(steps)
}

fn constant(like: &Var, value: Tensor) -> Var {
    like.graph().constant(value).unwrap()
}

fn number(like: &Var, value: f32) -> Var {
    constant(like, Tensor::scalar(value))
}

/// Far from zero, where a variance taken as a difference of squares would be noise.
fn offset_data(shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter(floats(&random(shape, 1)).iter().map(|&x| x as f32 + 30.0)))
}

async fn normalisations_match_their_definitions(node: CompNode) -> Result<()> {
    // The data, the first axis, the weights as they broadcast, and whether it is by instance.
    let cases: [(&[usize], i64, &[usize], bool); 7] = [
        (&[3, 5, 384], -1, &[384], false),
        (&[2, 5000], -1, &[5000], false),
        (&[2, 3, 7], -2, &[3, 7], false),
        (&[2, 3, 7], 1, &[7], false),
        (&[4, 1], -1, &[1], false),
        (&[0, 6], -1, &[6], false),
        (&[2, 3, 4, 5], 2, &[3, 1, 1], true),
    ];
    for (shape, axis, weights, by_instance) in cases {
        let (x, scale, bias) = (offset_data(shape), random(weights, 2), random(weights, 3));
        let build = |v: &[Var]| {
            let [scale, bias] = [&scale, &bias].map(|it| constant(&v[0], it.clone()));
            match by_instance {
                true => v[0].instance_norm(&scale.reshape([-1])?, &bias.reshape([-1])?, 0.01),
                false => v[0].layer_norm(&scale, Some(&bias), axis, 0.01),
            }
        };
        let (actual, steps) = run(&node, 2, std::slice::from_ref(&x), &build).await?;
        assert!(steps.iter().any(|it| it == "LayerNormalization"), "{steps:?}");

        let len: usize = shape[axis.rem_euclid(shape.len() as i64) as usize..].iter().product();
        let (x, scale, bias) = (floats(&x), floats(&scale), floats(&bias));
        let standardised = x.chunks(len).flat_map(|row| {
            let mean = row.iter().sum::<f64>() / len as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            row.iter().map(move |x| (x - mean) / (variance + 0.01).sqrt())
        });
        let places = positions(shape).into_iter().map(|at| offset(weights, &at));
        let expected = standardised.zip(places).map(|(x, at)| x * scale[at] + bias[at]);
        assert_close(&actual, &Vec::from_iter(expected), 1e-5, shape);
    }
    Ok(())
}

/// Each bit of `form` is one of an exporter's choices.
fn normalised(x: &Var, axis: i64, keep_dims: bool, form: u32) -> Result<Var> {
    let [is_centred, is_power, inverts, is_scaled] = [1, 2, 4, 8].map(|bit| form & bit != 0);
    let x = if is_centred { x.sub(&x.mean([axis], keep_dims)?)? } else { x.clone() };
    let squares = if is_power { x.pow(&number(&x, 2.0))? } else { x.mul(&x)? };
    let deviation = number(&x, 1e-5).add(&squares.mean([axis], keep_dims)?)?.sqrt()?;
    let y = match (inverts, is_power) {
        (false, _) => x.div(&deviation)?,
        (true, true) => number(&x, 1.0).div(&deviation)?.mul(&x)?,
        (true, false) => x.mul(&deviation.reciprocal()?)?,
    };
    if is_scaled { constant(&x, random(&[6], 2)).mul(&y) } else { Ok(y) }
}

async fn every_spelling_of_a_normalisation_is_one_step(node: CompNode) -> Result<()> {
    for form in 0..16 {
        let steps =
            check(&node, &[random(&[4, 6], 1)], &|v| normalised(&v[0], 1, true, form)).await?;
        assert_eq!(steps, [["RMSNormalization", "LayerNormalization"][form as usize % 2]]);
    }
    Ok(())
}

/// Over `[batch, length, heads, depth]`.
fn attention(v: &[Var]) -> Result<Var> {
    let scores = v[0].transpose([0, 2, 1, 3])?.matmul(&v[1].transpose([0, 2, 3, 1])?)?;
    let scores = scores.div(&number(&v[0], 0.7))?;
    let scores = v.get(3).map_or(Ok(scores.clone()), |mask| mask.add(&scores))?;
    scores.softmax(3)?.matmul(&v[2].transpose([0, 2, 1, 3])?)?.transpose([0, 2, 1, 3])
}

/// With no transposes, and with both operands scaled by a root of their own size.
fn plain_attention(v: &[Var]) -> Result<Var> {
    let keys = v[1].transpose([0, 2, 1])?;
    let factor = keys.shape()?.slice(0, 1, 2, 1)?.cast(DType::F32)?.sqrt()?.reciprocal()?.sqrt()?;
    v[0].mul(&factor)?.matmul(&keys.mul(&factor)?)?.softmax(-1)?.matmul(&v[2])
}

fn randoms(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().zip(1..).map(|(shape, seed)| random(shape, seed)).collect()
}

async fn attention_matches_its_parts(node: CompNode) -> Result<()> {
    let cases: [&[&[usize]]; 6] = [
        &[&[2, 5, 3, 8], &[2, 5, 3, 8], &[2, 5, 3, 8], &[2, 1, 1, 5]],
        &[&[1, 70, 2, 33], &[1, 201, 2, 33], &[1, 201, 2, 17], &[70, 201]],
        &[&[1, 1, 4, 64], &[1, 97, 4, 64], &[1, 97, 4, 64]],
        &[&[2, 9, 3, 1], &[1, 1, 1, 1], &[2, 1, 1, 5], &[]],
        &[&[1, 17, 1, 300], &[1, 4, 1, 300], &[1, 4, 1, 3], &[17, 1]],
        &[&[1, 3, 2, 4], &[1, 0, 2, 4], &[1, 0, 2, 4]],
    ];
    for shapes in cases {
        assert_eq!(check(&node, &randoms(shapes), &attention).await?, ["Attention"]);
    }
    let steps =
        check(&node, &randoms(&[&[2, 5, 8], &[2, 7, 8], &[2, 7, 3]]), &plain_attention).await?;
    assert_eq!(steps.last().unwrap(), "Attention");
    Ok(())
}

async fn attention_keeps_the_rules_of_softmax(node: CompNode) -> Result<()> {
    const KEYS: usize = 200;
    let rows: [fn(usize) -> f32; 6] = [
        |key| if key < 150 { f32::NEG_INFINITY } else { 0.0 },
        |key| if key < 150 { f32::MIN } else { 0.0 },
        |key| key as f32 * 3.0,
        |_| f32::NEG_INFINITY,
        |key| if key == 3 { f32::NAN } else { 0.0 },
        |key| if key == 199 { f32::INFINITY } else { 0.0 },
    ];
    let guarded = |v: &[Var]| {
        let scores = v[0].transpose([0, 2, 1, 3])?.matmul(&v[1].transpose([0, 2, 3, 1])?)?;
        let weights = scores.add(&v[3])?.softmax(-1)?;
        let weights = weights.is_nan()?.select(&number(&v[0], 0.0), &weights)?;
        weights.matmul(&v[2].transpose([0, 2, 1, 3])?)
    };
    // The CPU has another implementation for few queries.
    for (rows, depth) in [(&rows[..], 4), (&rows[..3], 16), (&rows[3..], 16)] {
        let mut inputs =
            randoms(&[&[1, rows.len(), 1, depth], &[1, KEYS, 1, depth], &[1, KEYS, 1, depth]]);
        let mask = Vec::from_iter(rows.iter().flat_map(|row| (0..KEYS).map(row)));
        inputs.push(tensor(&[rows.len(), KEYS], &mask));
        assert_eq!(check(&node, &inputs, &attention).await?, ["Attention"]);

        assert_eq!(check(&node, &inputs, &guarded).await?, ["Attention"]);
        let mut values = inputs[2].as_slice::<f32>()?.to_vec();
        values[KEYS * depth - 1] = f32::NAN;
        inputs[2] = tensor(&[1, KEYS, 1, depth], &values);
        check(&node, &inputs, &guarded).await?;
    }
    Ok(())
}

async fn shapes_that_do_not_suit_still_work(node: CompNode) -> Result<()> {
    for (shape, axis, keep_dims) in [([6, 6], 0, true), ([6, 6], 1, false), ([6, 1], 1, true)] {
        check(&node, &[random(&shape, 1)], &|v| normalised(&v[0], axis, keep_dims, 9)).await?;
    }
    let widening_mask = randoms(&[&[1, 2, 1, 4], &[1, 3, 1, 4], &[1, 3, 1, 4], &[2, 5, 2, 3]]);
    check(&node, &widening_mask, &attention).await?;
    for (queries, axis) in [(&[4][..], -1), (&[3, 4], 0)] {
        let build = |v: &[Var]| v[0].matmul(&v[1])?.softmax(axis)?.matmul(&v[2]);
        check(&node, &randoms(&[queries, &[4, 3], &[3, 2]]), &build).await?;
    }
    let mismatched = randoms(&[&[1, 2, 1, 4], &[1, 3, 1, 5], &[1, 3, 1, 4]]);
    assert_fails!(run(&node, 2, &mismatched, &attention).await, Invalid, "cannot multiply");
    Ok(())
}

async fn gelu_is_recognised_in_any_order() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for (order, half, is_gelu) in [(0, 0.5, true), (1, 0.5, true), (2, 0.5, true), (0, 0.6, false)]
    {
        let build = |v: &[Var]| {
            let root = number(&v[0], std::f32::consts::SQRT_2);
            let gate = v[0].div(&root)?.erf()?.add(&number(&v[0], 1.0))?;
            let mut factors = [v[0].clone(), gate, number(&v[0], half)];
            factors.rotate_left(order);
            factors[0].mul(&factors[1])?.mul(&factors[2])
        };
        assert_eq!(check(&node, &[random(&[50], 1)], &build).await? == ["Gelu"], is_gelu);
    }
    Ok(())
}

async fn a_value_that_is_wanted_elsewhere_is_kept() -> Result<()> {
    let build = |v: &[Var]| {
        let weights = v[0].matmul(&v[0])?.softmax(-1)?;
        weights.matmul(&v[0])?.add(&weights)
    };
    let steps = check(&CompNode::load("cpu0").await?, &[random(&[4, 4], 1)], &build).await?;
    assert!(steps.iter().any(|it| it == "Softmax") && steps.iter().all(|it| it != "Attention"));
    Ok(())
}

async fn a_shape_needs_no_elements() -> Result<()> {
    let build = |v: &[Var]| {
        let sizes = Var::concat(
            [&v[0].shape()?.slice(0, 0, 1, 1)?, &constant(&v[0], vector(&[-1i64]))],
            0,
        )?;
        v[0].erf()?.reshape_to(&sizes)?.shape()
    };
    let (shape, _) =
        run(&CompNode::load("cpu0").await?, 2, &[random(&[2, 3, 4], 1)], &build).await?;
    assert_eq!(shape, vector(&[2i64, 12]));
    Ok(())
}

async fn a_normalisation_needs_its_axis() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for axis in [-3, 2, 3] {
        let build = |v: &[Var]| v[0].layer_norm(&number(&v[0], 1.0), None, axis, 0.0);
        assert_fails!(run(&node, 2, &[random(&[2, 3], 1)], &build).await, Invalid, "no axis");
    }
    Ok(())
}

async fn rotary_embeddings_are_one_step(node: CompNode) -> Result<()> {
    let turned = |x: &Var, v: &[Var], middle| {
        let halves = [x.slice(-1, middle, i64::MAX, 1)?.neg()?, x.slice(-1, 0, middle, 1)?];
        x.mul(&v[0])?.add(&Var::concat(&halves, -1)?.mul(&v[1])?)
    };
    let inputs = randoms(&[&[2, 1, 5, 6], &[2, 1, 5, 6], &[2, 3, 5, 6], &[2, 1, 5, 6]]);
    let inputs = Vec::from_iter(&inputs);
    for (middle, is_rotary) in [(3, true), (-3, true), (2, false)] {
        let build =
            |v: &[Var]| Var::concat([&turned(&v[2], v, middle)?, &turned(&v[3], v, middle)?], 1);
        let steps = check_fixed(&node, &inputs, &build).await?;
        assert_eq!(steps.iter().any(|it| it.contains("Rotary")), is_rotary, "{steps:?}");
    }
    Ok(())
}

/// Like [`check`], for inputs whose sizes are known.
async fn check_fixed(node: &CompNode, inputs: &[&Tensor], build: Build<'_>) -> Result<Vec<String>> {
    let plainly = |v: &[Var]| v[0].graph().set_option("graph_opt_level", 0).and_then(|_| build(v));
    let expected = compute(&CompNode::load("cpu:default").await?, inputs, plainly).await?;
    let mut steps = Vec::new();
    let actual = compute(node, inputs, |v| {
        let y = build(v)?;
        steps.extend(y.graph().compile([("y", y.clone())])?.steps().map(|it| it.operator.into()));
        Ok(y)
    });
    assert_close(&actual.await?, &floats(&expected), 1e-5, &steps);
    Ok(steps)
}

async fn products_of_one_input_match_their_parts(node: CompNode) -> Result<()> {
    let is_gpu = !node.locator().device_type().is_cpu() && !is_npu(&node);
    for (rows, has_bias) in [(1, true), (70, true), (3, false), (0, true)] {
        let build = |v: &[Var]| {
            let project = |width: usize| {
                let y = v[0].matmul(&constant(&v[0], random(&[12, width], width as u64)))?;
                if has_bias { y.add(&constant(&y, random(&[width], 1))) } else { Ok(y) }
            };
            Var::concat([&project(5)?, &project(16)?, &project(7)?], -1)
        };
        let steps = check_fixed(&node, &[&random(&[rows, 12], 1)], &build).await?;
        assert!(!is_gpu || rows == 0 || steps.len() == 2, "{steps:?}");
    }
    Ok(())
}
