//! Recurrent layers. `scripts/python/variants/recurrent.py` compares their settings with ONNX Runtime.

use super::from_floats;
use super::lone_node::{Lone, numbered};
use crate::harness::*;

conformance!(
    an_lstm_takes_any_length_and_batch,
    a_long_sequence_keeps_its_state,
    activations_take_their_parameters_in_turn,
    a_bad_length_fails,
);
tests!(threads_share_a_wide_layer, narrow_floats_are_computed_in_f32, bad_layers_are_refused);

/// Weights for `directions` of an LSTM with 2 inputs, small enough that errors do not grow.
fn weights(directions: usize, hidden: usize) -> [Tensor; 2] {
    [2, hidden].map(|width| {
        let shape = [directions, 4 * hidden, width];
        let scaled = floats(&random(&shape, 1)).into_iter().map(|it| it / (width as f64).sqrt());
        from_floats(DType::F32, scaled.map(|it| it as f32)).reshape(shape).unwrap()
    })
}

/// Every hidden state, and the last cell states.
fn reference(x: &Tensor, [w, r]: &[Tensor; 2]) -> [Vec<f64>; 2] {
    let (&[steps, batch, _], &[directions, _, hidden]) = (x.shape(), r.shape()) else { panic!() };
    let [x, w, r] = [x, w, r].map(floats);
    let (mut all, mut cells) = (vec![0.0; steps * directions * batch * hidden], Vec::new());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    for (direction, row) in (0..directions * batch).map(|it| (it / batch, it % batch)) {
        let (mut h, mut c) = (vec![0.0; hidden], vec![0.0; hidden]);
        for time in (0..steps).map(|it| if direction == 0 { it } else { steps - 1 - it }) {
            let (x, before) = (&x[(time * batch + row) * 2..][..2], h.clone());
            for unit in 0..hidden {
                let [i, o, f, g] = [0, 1, 2, 3].map(|gate| {
                    let at = (direction * 4 + gate) * hidden + unit;
                    dot(x, &w[at * 2..]) + dot(&before, &r[at * hidden..])
                });
                c[unit] = sigmoid(f) * c[unit] + sigmoid(i) * g.tanh();
                h[unit] = sigmoid(o) * c[unit].tanh();
            }
            all[((time * directions + direction) * batch + row) * hidden..][..hidden]
                .copy_from_slice(&h);
        }
        cells.extend(c);
    }
    [all, cells]
}

async fn check_lstm(
    node: &CompNode,
    directions: usize,
    hidden: usize,
    sizes: &[[usize; 2]],
) -> Result<()> {
    let lstm = Lone::new("LSTM").string("direction", ["forward", "bidirectional"][directions - 1]);
    let weights @ [w, r] = &weights(directions, hidden);
    let mut sequence = lstm.load(node, &[w, w, r].map(Some), &["y", "", "c"])?;
    for &[steps, batch] in sizes {
        let x = random(&[steps, batch, 2], 2);
        let outputs = sequence.run(numbered(&[&x, w, r].map(Some))).await?;
        assert_eq!(outputs["y"].shape(), [steps, directions, batch, hidden]);
        for (name, expected) in ["y", "c"].into_iter().zip(reference(&x, weights)) {
            assert_close(&outputs[name], &expected, 1e-5, (name, steps, batch));
        }
    }
    Ok(())
}

async fn an_lstm_takes_any_length_and_batch(node: CompNode) -> Result<()> {
    check_lstm(&node, 2, 21, &[[3, 1], [5, 1], [7, 1], [6, 3], [0, 2], [4, 0], [1, 1]]).await?;
    // The CPU takes a batch as a matrix product if the gates are whole vectors.
    check_lstm(&node, 2, 20, &[[9, 1], [5, 7], [3, 50]]).await
}

/// More steps than a software adapter lets one dispatch make.
async fn a_long_sequence_keeps_its_state(node: CompNode) -> Result<()> {
    let is_quick = matches!(node.locator().device_type(), DeviceType::Wgpu)
        || node.locator().device_type().is_cpu();
    check_lstm(&node, 1, 15, &[[if is_quick { 4000 } else { 50 }, 1]]).await?;
    // More units than a workgroup has invocations.
    check_lstm(&node, 1, 260, &[[2, 1]]).await
}

async fn threads_share_a_wide_layer() -> Result<()> {
    check_lstm(&CompNode::load("multithread2").await?, 1, 185, &[[3, 1], [2, 3]]).await
}

async fn narrow_floats_are_computed_in_f32() -> Result<()> {
    let converted = |tensor: &Tensor, dtype| {
        let values = floats(tensor).into_iter().map(|it| it as f32);
        from_floats(dtype, values).reshape(tensor.shape()).unwrap()
    };
    let [w, r] = weights(1, 6);
    let [x, w, r] = [random(&[30, 2, 2], 1), w, r].map(|it| converted(&it, DType::F16));
    let y = Lone::new("LSTM").run(&CompNode::load("cpu0").await?, &[&x, &w, &r]).await?;
    assert_eq!(y.dtype(), DType::F16);
    assert_close(&y, &reference(&x, &[w, r])[0], 5e-4, "f16");
    Ok(())
}

async fn activations_take_their_parameters_in_turn(node: CompNode) -> Result<()> {
    let (x, ones) = (tensor(&[1, 3, 1], &[-1f32, 0.5, 2.0]), tensor(&[2, 1, 1], &[1f32; 2]));
    let rnn = |names: &[&str], alphas: &[f32], betas: &[f32]| {
        let rnn =
            Lone::new("RNN").string("direction", "bidirectional").strings("activations", names);
        rnn.floats("activation_alpha", alphas).floats("activation_beta", betas)
    };
    let first = rnn(&["ThresholdedRelu", "Affine"], &[0.5, 2.0], &[3.0]);
    assert_eq!(
        floats(&first.run(&node, &[&x, &ones, &ones]).await?),
        [0.0, 0.5, 2.0, 1.0, 4.0, 7.0]
    );
    let second = rnn(&["ScaledTanh", "LeakyRelu"], &[2.0], &[0.5]);
    let [a, b, c] = [-0.5f64, 0.25, 1.0].map(|it| 2.0 * it.tanh());
    let y = second.run(&node, &[&x, &ones, &ones]).await?;
    assert_close(&y, &[a, b, c, -0.01, 0.5, 2.0], 1e-6, "ScaledTanh");
    Ok(())
}

async fn a_bad_length_fails(node: CompNode) -> Result<()> {
    let (x, [w, r]) = (random(&[3, 2, 2], 1), weights(1, 2));
    for (length, words) in [(4, "from 0 to 3, not 4"), (-1, "not -1")] {
        let lengths = vector(&[3i32, length]);
        let inputs = [Some(&x), Some(&w), Some(&r), None, Some(&lengths)];
        let mut sequence = Lone::new("LSTM").load(&node, &inputs, &["", "h"])?;
        assert_fails!(sequence.run(numbered(&inputs)).await, Execution, words);
    }
    Ok(())
}

async fn bad_layers_are_refused() -> Result<()> {
    let (cpu, x, [w, r]) = (CompNode::load("cpu0").await?, random(&[3, 1, 2], 1), weights(1, 2));
    let (lstm, run) = (|| Lone::new("LSTM"), async |it: Lone| it.run(&cpu, &[&x, &w, &r]).await);
    assert_fails!(run(Lone::new("GRU")).await, Invalid, "input weights must be [1, 6, 2]");
    assert_fails!(
        run(lstm().int("hidden_size", isize::MAX as i64)).await,
        Invalid,
        "input weights"
    );
    assert_fails!(run(lstm().string("direction", "bidirectional")).await, Invalid, "[2, 8, 2]");
    assert_fails!(run(lstm().strings("activations", &["Tanh"])).await, Invalid, "3 activations");
    assert_fails!(run(lstm().strings("activations", &["Affine"; 3])).await, Invalid, "alpha");
    assert_fails!(run(lstm().strings("activations", &["Mish"; 3])).await, Unsupported, "Mish");
    assert_fails!(lstm().run(&cpu, &[&x, &w, &r, &x]).await, Invalid, "biases");
    Ok(())
}
