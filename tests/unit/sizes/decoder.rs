//! A decoder whose cache grows with each token, through the public API.

use super::Device;
use crate::{CompNode, DType, Dim, Graph, Input, Result, Sequence, Tensor, Var};

tests_on!(wgpu0: a_growing_cache_on_the_host_makes_nothing, a_growing_cache_on_the_device_makes_nothing);
#[cfg(feature = "cuda")]
tests_on!(gpu0: a_growing_cache_on_the_host_makes_nothing, a_growing_cache_on_the_device_makes_nothing);

const WIDTH: usize = 32;
/// The cache's lengths, after each run. All are within one capacity. The first is planned exactly,
/// and the second for the capacity. The third is that plan's first new size, at which CUDA captures
/// a graph that it can update, and a cache on the device gets the second of its two buffers.
const WARM_UP: std::ops::Range<usize> = 130..133;
const END: usize = WARM_UP.end + 100;

/// One layer of attention from a token `x` to the cache `past`, which it extends to `present`.
fn decoder(node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let weights = |seed| graph.constant(random(&[WIDTH, WIDTH], seed));
    let x = graph.input("x", DType::F32, [1, WIDTH])?;
    let past = graph.input("past", DType::F32, [Dim::from("length"), Dim::from(WIDTH)])?;
    let present = Var::concat([&past, &x.matmul(&weights(1)?)?], 0)?;
    let scores = x.matmul(&weights(2)?)?.matmul(&present.transpose([1, 0])?)?;
    let attended = scores.softmax(-1)?.matmul(&present.matmul(&weights(3)?)?)?;
    let y = attended.add(&x)?.layer_norm(&graph.constant(random(&[WIDTH], 4))?, None, -1, 1e-5)?;
    graph.compile([("y", y), ("present", present)])
}

async fn a_growing_cache_on_the_host_makes_nothing(device: Device) -> Result<()> {
    decode(&device, async |sequence, inputs| {
        let outputs = sequence.run(inputs).await?;
        Ok((outputs["y"].clone(), (&outputs["present"]).into()))
    })
    .await
}

async fn a_growing_cache_on_the_device_makes_nothing(device: Device) -> Result<()> {
    decode(&device, async |sequence, inputs| {
        let outputs = sequence.execute(inputs)?;
        // Otherwise the download would overlap the run in only some steps, and need more staging then.
        sequence.wait().await?;
        Ok((outputs["y"].to_host().await?, (&outputs["present"]).into()))
    })
    .await
}

/// Decodes beside the CPU. `step` runs one token, and gives `y` and the next `past`.
async fn decode(
    device: &Device,
    step: impl AsyncFn(&mut Sequence, [(&str, Input); 2]) -> Result<(Tensor, Input)>,
) -> Result<()> {
    let mut sequence = decoder(&device.node)?;
    let mut reference = decoder(&CompNode::load("cpu0").await?)?;
    let mut expected_past = random(&[WARM_UP.start - 1, WIDTH], 5);
    let mut past = Input::from(&expected_past);
    for length in WARM_UP.start..END {
        let x = random(&[1, WIDTH], length as u64);
        let expected = reference.run([("x", &x), ("past", &expected_past)]).await?;
        expected_past = expected["present"].clone();
        let y;
        (y, past) = step(&mut sequence, [("x", x.into()), ("past", past)]).await?;
        for (actual, expected) in y.as_slice::<f32>()?.iter().zip(expected["y"].as_slice::<f32>()?)
        {
            assert!((actual - expected).abs() < 1e-4, "{actual} is not {expected} at {length}");
        }
        let made = device.take_made();
        assert!(made.is_empty() || WARM_UP.contains(&length), "{made:?} were made at {length}");
        assert!(!made.is_empty() || length > WARM_UP.start, "nothing is being counted");
    }
    Ok(())
}

/// Floats from -0.5 to 0.5.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_| random.f32() - 0.5).collect();
    Tensor::from_vec(shape, values).unwrap()
}
