//! Gradients, optimisers, and training a loaded model.

mod cases;
mod rules;

use crate::harness::*;

tests!(
    any_kind_of_value_has_a_gradient,
    a_size_that_is_one_only_in_some_runs_is_summed_over,
    a_wrong_prediction_fails_the_run,
    an_empty_list_in_a_concat_has_an_empty_gradient,
    a_product_has_second_derivatives_at_zeros,
    what_has_no_gradient_is_named,
    a_matmul_by_a_scalar_has_no_gradient,
    a_kernel_takes_a_rule_of_its_own,
    gradients_take_after_their_operators,
    a_gradient_can_have_its_values_static_shape,
    halves_have_gradients_in_halves,
    recomputing_halves_a_transformers_peak,
    a_loaded_model_is_trained_and_saved,
);

conformance!(optimisers_take_pytorchs_steps);

async fn cpu_graph() -> Result<Graph> {
    Ok(Graph::new(&CompNode::load("cpu0").await?))
}

fn numbered(values: Vec<Var>) -> impl Iterator<Item = (String, Var)> {
    values.into_iter().enumerate().map(|(index, it)| (index.to_string(), it))
}

async fn results(values: Vec<Var>, inputs: &[(&str, Tensor)]) -> Result<Vec<Vec<f64>>> {
    let mut sequence = values[0].graph().clone().compile(numbered(values))?;
    Ok(sequence.run(inputs.to_vec()).await?.iter().map(|(_, it)| floats(it)).collect())
}

async fn any_kind_of_value_has_a_gradient() -> Result<()> {
    let graph = cpu_graph().await?;
    let [x, unused] = ["x", "unused"].map(|name| graph.input(name, DType::F32, [name]).unwrap());
    let (constant, state) =
        (graph.constant(vector(&[3f32]))?, graph.state("s", Tensor::scalar(5f32))?);
    let inner = x.mul(&constant)?;
    let loss = inner.mul(&state)?.add(&x.mul(&x.stop_gradient()?)?)?.sum([0], false)?;
    let all = graph.gradients(&loss, [&x, &constant, &state, &inner, &unused, &loss, &x])?;
    let inputs = [("x", vector(&[1f32, 2.0])), ("unused", vector(&[7f32; 3]))];
    let expected: [&[f64]; 7] =
        [&[16., 17.], &[15.], &[9.], &[5., 5.], &[0.; 3], &[1.], &[16., 17.]];
    assert_eq!(results(all, &inputs).await?, expected);
    Ok(())
}

async fn a_size_that_is_one_only_in_some_runs_is_summed_over() -> Result<()> {
    let graph = cpu_graph().await?;
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, [name]).unwrap());
    let all = graph.gradients(&a.mul(&b)?.sum([0], false)?, [&a, &b])?;
    let mut sequence = graph.compile(numbered(all))?;
    let runs: [[&[f32]; 4]; 4] = [
        [&[1., 2.], &[3., 4.], &[3., 4.], &[1., 2.]],
        [&[2.], &[3., 4.], &[7.], &[2., 2.]],
        [&[1., 2., 3.], &[5.], &[5.; 3], &[6.]],
        [&[], &[5.], &[], &[0.]],
    ];
    for [a, b, by_a, by_b] in runs {
        let outputs = sequence.run([("a", vector(a)), ("b", vector(b))]).await?;
        assert_eq!([&outputs["0"], &outputs["1"]], [&vector(by_a), &vector(by_b)]);
    }
    Ok(())
}

async fn an_empty_list_in_a_concat_has_an_empty_gradient() -> Result<()> {
    let graph = cpu_graph().await?;
    let x = graph.constant(Tensor::from_slice([2, 2], &[1f32, 2.0, 3.0, 4.0])?)?;
    let empty = graph.constant(vector::<f32>(&[]))?;
    for (parts, axis) in [([&x, &empty], 1), ([&empty, &x], -1)] {
        let joined = Var::concat(parts, axis)?;
        let loss = joined.mul(&joined)?.sum([0, 1], false)?;
        let expected: [&[f64]; 2] = [&[2., 4., 6., 8.], &[]];
        assert_eq!(results(graph.gradients(&loss, [&x, &empty])?, &[]).await?, expected);
    }
    Ok(())
}

/// The sum is predicted to be as long as `a`, so the product is taken not to broadcast that.
async fn a_wrong_prediction_fails_the_run() -> Result<()> {
    let graph = cpu_graph().await?;
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, [name]).unwrap());
    let all = graph.gradients(&a.add(&b)?.mul(&a)?.sum([0], false)?, [&a])?;
    let outcome = results(all, &[("a", vector(&[2f32])), ("b", vector(&[3f32, 4.0]))]).await;
    assert_fails!(outcome, Invalid, "the gradient of Mul");
    Ok(())
}

async fn a_product_has_second_derivatives_at_zeros() -> Result<()> {
    let graph = cpu_graph().await?;
    let x = graph.input("x", DType::F32, [3])?;
    let first = graph.gradients(&x.product([0], false)?, [&x])?.remove(0);
    let second = graph.gradients(&first.sum([0], false)?, [&x])?;
    for [a, b, c] in [[0f32, 2.0, 4.0], [0.0, 0.0, 4.0], [0.0; 3]] {
        let actual = results(second.clone(), &[("x", vector(&[a, b, c]))]).await?;
        assert_eq!(actual, [[b + c, a + c, a + b].map(f64::from)]);
    }
    // The third are all 2. Beside two zeros they are not known, and must not pass for numbers.
    let third = graph.gradients(&second[0].sum([0], false)?, [&x])?;
    let at = async |x: [f32; 3]| results(third.clone(), &[("x", vector(&x))]).await;
    assert_eq!(at([0.0, 2.0, 4.0]).await?, [[2.0; 3]]);
    for x in [[0.0, 0.0, 4.0], [0.0; 3]] {
        assert!(at(x).await?[0].iter().all(|it| *it == 2.0 || !it.is_finite()));
    }
    Ok(())
}

async fn what_has_no_gradient_is_named() -> Result<()> {
    let graph = cpu_graph().await?;
    let (x, ids) = (graph.input("x", DType::F32, ["n"])?, graph.input("ids", DType::I64, [2])?);
    let total = |it: Var| it.sum([], false);
    assert_fails!(graph.gradients(&x, [&x]), Invalid, "\"x\", must be a scalar");
    assert_fails!(graph.gradients(&total(ids.clone())?, [&x]), Invalid, "ReduceSum", "i64");
    assert_fails!(graph.gradients(&total(x.clone())?, [&ids]), Invalid, "\"ids\" is i64");
    let foreign = cpu_graph().await?.scalar(DType::F32, 1)?;
    assert_fails!(graph.gradients(&foreign, [&x]), Invalid, "another graph");

    let (scale, zero) = (graph.scalar(DType::F32, 0.1)?, graph.scalar(DType::U8, 0)?);
    let rounded = x.quantize(&scale, &zero, 0)?.dequantize(&scale, &zero, 0)?;
    let moved = x.quantize(&scale, &zero, 0)?.reshape([-1, 1])?.cast(DType::F32)?;
    let is_positive = total(x.clone())?.greater(0.0)?;
    let chosen =
        graph.branch(&is_positive, || Ok(vec![x.exp()?]), || Ok(vec![x.neg()?]))?.remove(0);
    let three = graph.scalar(DType::I64, 3)?;
    let square = |_: &Var, it: &[Var]| {
        Ok(Iteration { carried: vec![it[0].mul(&it[0])?], ..Iteration::default() })
    };
    let squared = graph.repeat(Some(&three), None, std::slice::from_ref(&x), square)?.remove(0);
    for (y, name) in
        [(rounded, "DequantizeLinear"), (moved, "quantized"), (chosen, "If"), (squared, "Loop")]
    {
        assert_fails!(graph.gradients(&total(y.clone())?, [&x]), Unsupported, name, "no rule");
        graph.gradients(&total(y.stop_gradient()?.mul(&x)?)?, [&x])?;
    }
    Ok(())
}

async fn a_matmul_by_a_scalar_has_no_gradient() -> Result<()> {
    let graph = cpu_graph().await?;
    let x = graph.input("x", DType::F32, ["n"])?;
    let product = x.matmul(&graph.constant(Tensor::scalar(2f32))?)?;
    assert_fails!(graph.gradients(&product, [&x]), Invalid, "a scalar is no matrix");
    Ok(())
}

async fn a_kernel_takes_a_rule_of_its_own() -> Result<()> {
    let cube = Kernel::from_wgsl(
        "@group(0) @binding(0) var<storage, read> x: array<f32>;
         @group(0) @binding(1) var<storage, read_write> y: array<f32>;
         @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
             y[id.x] = x[id.x] * x[id.x] * x[id.x];
         }",
    )?;
    let graph = cpu_graph().await?;
    let x = graph.input("x", DType::F32, [2])?;
    let y = graph.kernel(&KernelCall::new(&cube, [2]).output_like(0), [&x])?.remove(0);
    let loss = y.mul(2.0)?.sum([0], false)?;
    assert_fails!(graph.gradients(&loss, [&x]), Unsupported, "Kernel", "no rule");

    let by = |rule: GradientRule<'_>| graph.gradients_with(&loss, [&x], &[(&y, rule)]);
    let all = by(&|it| Ok(vec![Some(it.inputs[0].pow(2.0)?.mul(3.0)?.mul(&it.gradients[0])?)]))?;
    assert_eq!(results(all, &[("x", vector(&[1f32, -2.0]))]).await?, [[6.0, 24.0]]);
    let through: GradientRule<'_> = &|it| Ok(vec![Some(it.gradients[0].clone())]);
    let (stopped, clipped) = (x.stop_gradient()?, x.clamp(0.0, 1.0)?);
    let by_rule = |y: &Var| graph.gradients_with(&y.sum([0], false)?, [&x], &[(y, through)]);
    assert_eq!(results(by_rule(&stopped)?, &[("x", vector(&[1f32, -2.0]))]).await?, [[1.0; 2]]);
    assert_fails!(by_rule(&clipped), Invalid, "several operators");
    assert_fails!(by(&|_| Ok(vec![])), Invalid, "0 gradients for 1 inputs");
    assert_fails!(by(&|_| Ok(vec![Some(loss.clone())])), Invalid, "f32[2]");
    assert_fails!(
        graph.gradients_with(&loss, [&x], &[(&x, &|_| Ok(vec![]))]),
        Invalid,
        "no operator's"
    );
    Ok(())
}

async fn gradients_take_after_their_operators() -> Result<()> {
    let (graph, other) = (cpu_graph().await?, CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::F32, [3])?;
    let y = graph.with_node(&other, || graph.with_tracker("the layer", || x.sin()))?;
    let slope = graph.gradients(&y.sum([0], false)?, [&x])?.remove(0);
    let origin = slope.origin().unwrap();
    assert!(origin.to_string().starts_with("the gradient of Sin"), "{origin}");
    assert_eq!(origin.tracker(), Some(&"the layer"));
    assert!(graph.compile([("slope", slope)])?.steps().all(|it| *it.node == other));
    Ok(())
}

async fn a_gradient_can_have_its_values_static_shape() -> Result<()> {
    let graph = cpu_graph().await?;
    let (x, w) =
        (graph.input("x", DType::F32, dims!["n", 3])?, graph.state("w", random(&[3, 2], 0))?);
    let loss = x.matmul(&w)?.sum([], false)?;
    for (option, shape) in [(0, None), (1, Some(vec![3, 2]))] {
        graph.set_option("enable_grad_var_static_reshape", option)?;
        let all = graph.gradients(&loss, [&w, &x])?;
        assert_eq!([all[0].static_shape(), all[1].static_shape()], [shape, None]);
        let by_w = results(all, &[("x", tensor(&[1, 3], &[1f32, 2.0, 3.0]))]).await?.remove(0);
        assert_eq!(by_w, [1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
    }
    Ok(())
}

/// There are more terms than `f16` can count.
async fn halves_have_gradients_in_halves() -> Result<()> {
    let graph = cpu_graph().await?;
    let x = graph.input("x", DType::F16, ["n"])?;
    let all = graph.gradients(&x.mul(&x)?.mean([0], false)?.cast(DType::F32)?, [&x])?;
    assert_eq!(all[0].dtype(), DType::F16);
    let x = vector(&vec![f16::from_f32(128.0); 1 << 17]);
    assert_eq!(results(all, &[("x", x)]).await?, [vec![1.0 / 512.0; 1 << 17]]);
    Ok(())
}

async fn optimisers_take_pytorchs_steps(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let rate = graph.input("rate", DType::F32, [0; 0])?;
    let states =
        ["plain", "momentum", "adam"].map(|it| graph.state(it, vector(&[1f32, -2.0])).unwrap());
    let loss = Var::concat(&states, 0)?.pow(2.0)?.sum([0], false)?;
    let gradients = graph.gradients(&loss, &states)?;
    states[0].sgd(&gradients[0], &rate, 0.0)?;
    states[1].sgd(&gradients[1], 0.1, 0.9)?;
    let wrong = graph.scalar(DType::F16, 0.1)?;
    assert_fails!(states[2].adam(&gradients[2], &wrong, [0.9, 0.999], 1e-8), Invalid, "f16");
    states[2].adam(&gradients[2], &rate, [0.9, 0.999], 1e-8)?;
    assert_fails!(states[0].sgd(&loss, 0.1, 0.0), Invalid, "\"plain\"");
    assert_fails!(states[0].sgd(&gradients[0], 0.1, 1.0), Invalid, "momentum");
    assert_fails!(loss.sgd(&loss, 0.1, 0.0), Invalid, "only a state");

    let mut step = graph.compile([("loss", loss)])?;
    let mut expected = [[1f64, -2.0]; 3];
    let [mut velocity, mut mean, mut square] = [[0f64; 2]; 3];
    for count in 1..=5 {
        step.run([("rate", Tensor::scalar(0.1f32))]).await?;
        for i in 0..2 {
            let slopes = expected.map(|it| 2.0 * it[i]);
            velocity[i] = 0.9 * velocity[i] + slopes[1];
            mean[i] = 0.9 * mean[i] + 0.1 * slopes[2];
            square[i] = 0.999 * square[i] + 0.001 * slopes[2].powi(2);
            let (m, v) =
                (mean[i] / (1.0 - 0.9f64.powi(count)), square[i] / (1.0 - 0.999f64.powi(count)));
            for (weights, change) in
                expected.iter_mut().zip([slopes[0], velocity[i], m / (v.sqrt() + 1e-8)])
            {
                weights[i] -= 0.1 * change;
            }
        }
    }
    for (name, expected) in ["plain", "momentum", "adam"].into_iter().zip(expected) {
        assert_close(&step.state(name)?.to_host().await?, &expected, 1e-5, name);
    }
    Ok(())
}

/// A step of training for twelve layers, on sequences of `length`.
fn transformer(graph: &Graph, length: usize) -> Result<Var> {
    const WIDTH: usize = 64;
    let mut weights = Vec::new();
    let mut weight = |shape: &[usize]| {
        let state = graph.state(&weights.len().to_string(), random(shape, weights.len() as u64))?;
        weights.push(state.clone());
        Ok::<_, Error>(state)
    };
    let mut x = graph.input("x", DType::F32, [4, length, WIDTH])?;
    for _ in 0..12 {
        let normal = x.layer_norm(&weight(&[WIDTH])?, Some(&weight(&[WIDTH])?), -1, 1e-5)?;
        let mut heads = |order: [i64; 4]| {
            normal.matmul(&weight(&[WIDTH, WIDTH])?)?.reshape([0, 0, 4, -1])?.transpose(order)
        };
        let scores = heads([0, 2, 1, 3])?.matmul(&heads([0, 2, 3, 1])?)?.mul(0.25)?.softmax(-1)?;
        let mixed =
            scores.matmul(&heads([0, 2, 1, 3])?)?.transpose([0, 2, 1, 3])?.reshape([0, 0, -1])?;
        x = x.add(&mixed.matmul(&weight(&[WIDTH, WIDTH])?)?)?;
        let normal = x.layer_norm(&weight(&[WIDTH])?, Some(&weight(&[WIDTH])?), -1, 1e-5)?;
        let hidden = normal.matmul(&weight(&[WIDTH, 4 * WIDTH])?)?.gelu()?;
        x = x.add(&hidden.matmul(&weight(&[4 * WIDTH, WIDTH])?)?)?;
    }
    let loss = x.pow(2.0)?.mean([], false)?;
    for (weight, gradient) in weights.iter().zip(graph.gradients(&loss, &weights)?) {
        weight.sgd(&gradient, 1e-6, 0.0)?;
    }
    Ok(loss)
}

async fn recomputing_halves_a_transformers_peak() -> Result<()> {
    let (x, mut found) = (random(&[4, 64, 64], 0), Vec::new());
    for option in [0, 1] {
        let graph = cpu_graph().await?;
        graph.set_option("enable_sublinear_memory_opt", option)?;
        let mut step = graph.compile([("loss", transformer(&graph, 64)?)])?;
        step.run([("x", &x)]).await?;
        found.push((step.latest_plan().unwrap().arena_bytes, step.state("2")?.to_host().await?));
    }
    note(&format!("the arena is {} bytes, and {} with recomputing", found[0].0, found[1].0));
    assert!(2 * found[1].0 <= found[0].0, "{} and {}", found[0].0, found[1].0);
    assert!(found[0].1 == found[1].1 && found[0].1 != random(&[64, 64], 2));
    Ok(())
}

async fn a_loaded_model_is_trained_and_saved() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let file = include_bytes!("../../../assets/digits.onnx");
    let model = Model::from_onnx(&cpu, file)?;
    let graph = model.graph();
    assert_fails!(model.make_state("probabilities"), Invalid, "no float weight");
    let weights =
        model.weight_names().map(|it| model.make_state(it)).collect::<Result<Vec<_>>>()?;
    let digit = graph.input("digit", DType::I64, [0; 0])?;
    let loss = model.value("probabilities")?.gather(&digit, 1)?.log()?.neg()?.mean([0], false)?;
    for (weight, gradient) in weights.iter().zip(graph.gradients(&loss, &weights)?) {
        weight.adam(&gradient, 0.01, [0.9, 0.999], 1e-8)?;
    }
    let (mut step, image) = (graph.compile([("loss", loss)])?, random(&[1, 8, 8], 0));
    let before = Sequence::from_onnx(&cpu, file)?.run([("images", &image)]).await?;
    let before = floats(&before["probabilities"]);
    let rarest = (0..10).min_by(|&a, &b| before[a].total_cmp(&before[b])).unwrap();
    for _ in 0..30 {
        step.run([("images", image.clone()), ("digit", Tensor::scalar(rarest as i64))]).await?;
    }

    let saved = model.trained(&step).await?.to_onnx()?;
    keep_for_peer("trained.onnx", &saved);
    assert!(saved.len() < file.len() * 11 / 10, "it has more than the weights");
    let mut again = Sequence::from_onnx(&cpu, &saved)?;
    assert_eq!((again.inputs().count(), again.state_names().count()), (1, 0));
    assert!(floats(&again.run([("images", image)]).await?["probabilities"])[rarest] > 0.9);
    assert_fails!(model.trained(&again).await, Invalid, "state");
    Ok(())
}
