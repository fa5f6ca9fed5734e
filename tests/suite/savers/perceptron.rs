//! A graph that keeps many values for a long time. `benches/recompute.rs` times it.

use compnode::{DType, Graph, Result, Tensor, Var, dims};

type Named = Vec<(String, Var)>;

/// The forward and backward pass of a perceptron over the input `x`, with half the sum of the
/// squares of its result as the loss. Gives each weight's gradient, and each layer's result.
pub fn perceptron(graph: &Graph, layers: usize, width: usize) -> Result<(Named, Vec<Var>)> {
    let mut random = fastrand::Rng::with_seed(1);
    // At this scale, values neither grow nor fade from layer to layer.
    let scale = (6.0 / width as f32).sqrt();
    let mut values = vec![graph.input("x", DType::F32, dims!["batch", width])?];
    let mut weights = Vec::new();
    for layer in 0..layers {
        let weight = (0..width * width).map(|_| (random.f32() * 2.0 - 1.0) * scale);
        weights.push(graph.constant(Tensor::from_vec([width, width], weight.collect())?)?);
        values.push(values[layer].matmul(&weights[layer])?.relu()?);
    }

    let (mut gradients, mut of_result) = (Vec::new(), values[layers].clone());
    for layer in (0..layers).rev() {
        let of_product = of_result.mul(&values[layer + 1].sign()?)?;
        let of_weight = values[layer].transpose([1, 0])?.matmul(&of_product)?;
        gradients.push((format!("w{layer}"), of_weight));
        of_result = of_product.matmul(&weights[layer].transpose([1, 0])?)?;
    }
    Ok((gradients, values.split_off(1)))
}
