//! The operators that sample images or move elements by index, at the edges of what they take.
//! `scripts/python/variants/sampling.py` compares their settings with ONNX Runtime.

use super::from_integers;
use super::lone_node::{Lone, numbered};
use crate::harness::*;

conformance!(
    a_grid_may_point_anywhere,
    regions_may_be_none_or_vast,
    scattered_sums_are_taken_in_order,
    bad_positions_fail,
);
tests!(sizes_may_vary_or_be_zero, bad_settings_are_refused);

async fn a_grid_may_point_anywhere(node: CompNode) -> Result<()> {
    let x = tensor(&[1, 1, 2], &[3f32, 5.0]);
    let grid = tensor(&[1, 5, 1], &[0.0, 1e30, f32::NEG_INFINITY, f32::NAN, 0.5]);
    for (outside, expected) in
        [("zeros", [4.0, 0.0, 0.0, 0.0, 5.0]), ("border", [4.0, 5.0, 3.0, 3.0, 5.0])]
    {
        let y = Lone::new("GridSample")
            .string("padding_mode", outside)
            .run(&node, &[&x, &grid])
            .await?;
        assert_eq!(floats(&y), expected, "{outside}");
    }
    Ok(())
}

async fn regions_may_be_none_or_vast(node: CompNode) -> Result<()> {
    let (x, align) = (tensor(&[1, 1, 2, 2], &[1f32; 4]), Lone::new("RoiAlign"));
    let none = [Tensor::zeros(DType::F32, [0, 4])?, Tensor::zeros(DType::I64, [0])?];
    assert_eq!(align.run(&node, &[&x, &none[0], &none[1]]).await?.shape(), [0, 1, 1, 1]);

    // Of 2⁴⁰ samples, 16 are in the image or on its rim.
    let side = (1 << 19) as f32;
    let regions = tensor(&[2, 4], &[-side, -side, side, side, 0.0, 0.0, f32::INFINITY, f32::NAN]);
    let y = align.run(&node, &[&x, &regions, &vector(&[0i64; 2])]).await?;
    assert_close(&y, &[2f64.powi(-36), 0.0], 1e-6, "vast");
    Ok(())
}

async fn scattered_sums_are_taken_in_order(node: CompNode) -> Result<()> {
    let scatter = Lone::new("ScatterElements").string("reduction", "add");
    let (data, mut random_slots) = (random(&[7], 1), fastrand::Rng::with_seed(1));
    let mut sequence = scatter.load(&node, &[&data, &vector(&[0i64]), &data].map(Some), &["y"])?;
    for count in [1, 9, 64, 3000] {
        let (slots, updates) =
            (Vec::from_iter((0..count).map(|_| random_slots.i64(0..6))), random(&[count], 2));
        let mut expected = data.as_slice::<f32>()?.to_vec();
        for (&slot, update) in slots.iter().zip(updates.as_slice::<f32>()?) {
            expected[slot as usize] += update;
        }
        let outputs = sequence.run(numbered(&[&data, &vector(&slots), &updates].map(Some))).await?;
        assert_eq!(outputs["y"].as_slice::<f32>()?, expected, "{count}");
    }
    Ok(())
}

async fn bad_positions_fail(node: CompNode) -> Result<()> {
    let (x, two) = (random(&[1, 1, 2], 1), |a: i64, b| tensor(&[1, 1, 2], &[a, b]));
    let scatter = Lone::new("ScatterElements").int("axis", 2);
    assert_fails!(scatter.run(&node, &[&x, &two(0, 2), &x]).await, Execution, "index 2");
    let unpool = Lone::new("MaxUnpool").ints("kernel_shape", &[2]);
    let reverse = Lone::new("ReverseSequence");
    for bad in [3, -1] {
        assert_fails!(unpool.run(&node, &[&x, &two(0, bad)]).await, Execution, "out of range");
        assert_fails!(reverse.run(&node, &[&x, &vector(&[bad])]).await, Execution, "out of range");
    }
    let inputs = [&random(&[1; 4], 1), &random(&[1, 4], 1), &vector(&[1i64])];
    assert_fails!(Lone::new("RoiAlign").run(&node, &inputs).await, Execution, "index 1");
    Ok(())
}

async fn sizes_may_vary_or_be_zero() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let mut sequence = Lone::new("SpaceToDepth").int("blocksize", 2).load(
        &cpu,
        &[Some(&random(&[1; 4], 1))],
        &["y"],
    )?;
    for [batch, height, width] in [[1, 2, 4], [3, 6, 2], [0, 2, 2], [2, 0, 4]] {
        let outputs =
            sequence.run(numbered(&[Some(&random(&[batch, 3, height, width], 1))])).await?;
        assert_eq!(outputs["y"].shape(), [batch, 12, height / 2, width / 2]);
    }
    let (empty, no_indices) = (random(&[2, 0, 3], 1), from_integers(DType::I64, []));
    let indices = no_indices.reshape([2, 0, 3])?;
    let y = Lone::new("ScatterElements").run(&cpu, &[&empty, &indices, &empty]).await?;
    assert_eq!(y.shape(), empty.shape());
    let y = Lone::new("ReverseSequence").run(&cpu, &[&empty, &no_indices]).await?;
    assert_eq!(y.shape(), empty.shape());

    let stretch = tensor(&[1, 2, 3], &[2f32, 0.0, 0.0, 0.0, 1.0, 0.25]);
    let y = Lone::new("AffineGrid").run(&cpu, &[&stretch, &vector(&[1i64, 3, 1, 2])]).await?;
    assert_eq!((y.shape(), floats(&y)), (&[1, 1, 2, 2][..], vec![-1.0, 0.25, 1.0, 0.25]));
    Ok(())
}

async fn bad_settings_are_refused() -> Result<()> {
    let (cpu, x) = (CompNode::load("cpu0").await?, random(&[1, 4, 3, 2], 1));
    for side in [0, 2, i64::MAX] {
        assert_fails!(
            Lone::new("SpaceToDepth").int("blocksize", side).run(&cpu, &[&x]).await,
            Invalid
        );
    }
    for size in [0, isize::MAX as i64] {
        assert_fails!(Lone::new("LRN").int("size", size).run(&cpu, &[&x]).await, Invalid, "window");
    }
    assert_fails!(
        Lone::new("GlobalLpPool").int("p", 0).run(&cpu, &[&x]).await,
        Invalid,
        "positive"
    );
    assert_fails!(
        Lone::new("GridSample").run(&cpu, &[&x, &random(&[1, 2, 2, 3], 1)]).await,
        Invalid,
        "grid"
    );
    let inputs = [&x, &random(&[1, 4], 1), &vector(&[0i64])];
    let dense = Lone::new("RoiAlign").int("sampling_ratio", 1 << 30);
    assert_fails!(dense.run(&cpu, &inputs).await, Invalid, "sampling_ratio");
    let (patches, patch) = (random(&[1, 4, 4], 1), vector(&[2i64, 2]));
    for image in [[3i64, 4], [3, -3], [i64::MAX; 2]] {
        assert_fails!(
            Lone::new("Col2Im").run(&cpu, &[&patches, &vector(&image), &patch]).await,
            Invalid
        );
    }
    Ok(())
}
