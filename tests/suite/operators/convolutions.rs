//! Convolution, at the sizes that choose each way of computing it.

use super::products::{Axis, output_shape, random_window, taps};
use super::{offset, positions};
use crate::harness::*;

tests!(channels_stay_last_between_convolutions_and_nothing_else_can_tell);

conformance!(
    windows_of_every_kind,
    wide_windows_of_three_by_three,
    what_is_not_finite_reaches_only_its_own_windows
);

/// Groups, and the channels and filters in each.
type Layout = [usize; 3];

async fn check(
    node: &CompNode,
    x: &Tensor,
    [groups, channels, filters]: Layout,
    (axes, window): (&[Axis], &Window),
    is_biased: bool,
) -> Result<()> {
    let kernel = Vec::from_iter(axes.iter().map(|axis| axis.kernel));
    let w = random(&[&[groups * filters, channels], &kernel[..]].concat(), 2);
    let bias = random(&[groups * filters], 3);
    let conv = |v: &[Var]| v[0].conv(&v[1], is_biased.then_some(&v[2]), window, groups);
    // Only constant filters are candidates for Winograd's method, so the two may round differently.
    let fed = compute(node, &[x, &w, &bias], conv).await?;
    let with_constant =
        |v: &[Var]| conv(&[v[0].clone(), v[0].graph().constant(w.clone())?, v[2].clone()]);
    let result = compute(node, &[x, &w, &bias], with_constant).await?;

    let (images, input) = (x.shape()[0], &x.shape()[2..]);
    let output = output_shape(axes, input, false);
    assert_eq!(result.shape(), [&[images, groups * filters], &output[..]].concat(), "{axes:?}");
    let under = |pixel: &Vec<usize>| {
        let taps = taps(axes, input, pixel);
        Vec::from_iter(taps.iter().map(|(tap, at)| (offset(&kernel, tap), offset(input, at))))
    };
    let windows = Vec::from_iter(positions(&output).iter().map(under));
    let [plane, size] = [input, &kernel].map(|it| it.iter().product::<usize>());
    let ([data, weights, bias], mut expected) = ([x, &w, &bias].map(floats), Vec::new());
    for index in 0..images * groups * filters {
        let (filter, first) = (index % (groups * filters), index / filters * channels);
        expected.extend(windows.iter().map(|window| {
            let mut sum = if is_biased { bias[filter] } else { 0.0 };
            for channel in 0..channels {
                let weights = &weights[(filter * channels + channel) * size..];
                for &(tap, at) in window {
                    sum += data[(first + channel) * plane + at] * weights[tap];
                }
            }
            sum
        }));
    }
    for result in [fed, result] {
        assert_close(&result, &expected, 1e-5, (x.shape(), groups, filters, axes));
    }
    Ok(())
}

async fn windows_of_every_kind(node: CompNode) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(1);
    let layouts = [
        [1, 3, 5],
        [1, 17, 70],
        [2, 3, 18],
        [6, 1, 1],
        [3, 1, 2],
        [1, 0, 2],
        [1, 2, 1],
        [115, 1, 1],
        [32, 1, 1],
        [5, 4, 4],
        [1, 128, 3],
    ];
    // The simulator runs kernels slowly.
    let rounds = if node.locator().device_type().is_cpu() { 6 } else { 2 };
    for case in 0..rounds * layouts.len() {
        let (layout, images) = (layouts[case % layouts.len()], 1 + case % 2);
        let (axes, input, window) = random_window(&mut seeds, 1 + case % 3);
        let x = random(&[&[images, layout[0] * layout[1]], &input[..]].concat(), 1);
        check(&node, &x, layout, (&axes, &window), case % 4 < 2).await?;
    }
    Ok(())
}

fn three_by_three(dilation: usize, pads: [usize; 2]) -> ([Axis; 2], Window) {
    let padding = Padding::Explicit(vec![pads[0], pads[0], pads[1], pads[1]]);
    let window = Window::new().with_dilations([dilation; 2]).with_padding(padding);
    ([Axis { kernel: 3, stride: 1, dilation, pads }; 2], window)
}

/// The CPU takes these by Winograd's method, but for the depthwise ones.
async fn wide_windows_of_three_by_three(node: CompNode) -> Result<()> {
    let cases: [(Layout, [usize; 3], usize, [usize; 2]); 7] = [
        ([1, 32, 32], [1, 16, 16], 1, [1, 1]),
        ([1, 70, 83], [2, 13, 14], 1, [1, 1]),
        ([1, 17, 16], [1, 50, 45], 1, [0, 0]),
        ([2, 24, 20], [3, 11, 15], 1, [2, 0]),
        ([1, 32, 24], [1, 23, 22], 3, [3, 3]),
        ([1, 33, 17], [1, 20, 19], 1, [4, 2]),
        ([20, 1, 1], [2, 11, 70], 2, [6, 2]),
    ];
    for (layout, [images, height, width], dilation, pads) in cases {
        let x = random(&[images, layout[0] * layout[1], height, width], 1);
        let (axes, window) = three_by_three(dilation, pads);
        check(&node, &x, layout, (&axes, &window), images == 1).await?;
    }
    Ok(())
}

async fn what_is_not_finite_reaches_only_its_own_windows(node: CompNode) -> Result<()> {
    let shape = [1, 32, 15, 16];
    let mut data = random(&shape, 1).as_slice::<f32>()?.to_vec();
    (data[offset(&shape, &[0, 3, 5, 6])], data[offset(&shape, &[0, 30, 14, 0])]) =
        (f32::INFINITY, f32::NAN);
    let (axes, window) = three_by_three(1, [1, 1]);
    check(&node, &tensor(&shape, &data), [1, 32, 20], (&axes, &window), true).await
}

/// Every operator that follows the layout, and some that do not.
fn network(x: &Var) -> Result<Vec<Var>> {
    let constant = |shape: &[usize], seed| x.graph().constant(random(shape, seed));
    let (same, halving) =
        (Window::new().with_padding(Padding::SameUpper), Window::new().with_strides([2, 2]));
    let conv = |x: &Var, shape: [usize; 4], groups| {
        x.conv(&constant(&shape, shape[0] as u64)?, None, &same, groups)
    };
    let stem = conv(x, [20, 3, 3, 3], 1)?.relu()?;
    let pooled = stem.max_pool([2, 2], &halving)?;
    let deep = conv(&pooled, [20, 1, 3, 3], 20)?.add(&pooled)?;
    let gated = deep.mul(&conv(&deep.global_average_pool()?, [20, 20, 1, 1], 1)?.erf()?)?;
    let wide = gated.resize([2, 20, 10, 12], Interpolation::Linear)?;
    let joined = Var::concat([&wide, &stem, x], 1)?;
    let [scale, shift, mean] = [1, 2, 3].map(|seed| constant(&[43], seed));
    let normal = joined.batch_norm(&scale?, &shift?, &mean?, &constant(&[43], 4)?.abs()?, 1.0)?;
    let smooth = normal.average_pool([3, 2], &same, false)?;
    let stacked = Var::concat([&smooth, &normal], -1)?.mul(&constant(&[10, 24], 5)?)?;
    let mask = stacked.greater(&constant(&[43, 1, 1], 6)?)?;
    let lifted = conv(&stacked, [6, 43, 1, 1], 1)?.add(&constant(&[3, 1, 1, 1, 1], 7)?)?;
    let filtered = stem.conv(&conv(&pooled, [20, 20, 1, 1], 1)?, None, &Window::new(), 1)?;
    let sizes = pooled.shape()?.cast(DType::F32)?;
    Ok(vec![mask.select(&stacked, &stacked.neg()?)?, lifted, filtered.softmax(1)?, mask, sizes])
}

async fn channels_stay_last_between_convolutions_and_nothing_else_can_tell() -> Result<()> {
    let (node, x) = (CompNode::load("cpu0").await?, random(&[2, 3, 10, 12], 1));
    let run = async |level, jit| {
        let graph = Graph::new(&node);
        graph.set_option("graph_opt_level", level)?;
        graph.set_option("graph_opt.jit", jit)?;
        let results = network(&graph.input("x", DType::F32, dims!["n", 3, "h", "w"])?)?;
        let mut sequence = graph.compile((0..).map(|it: u8| it.to_string()).zip(results))?;
        sequence.run([("x", &x)]).await
    };
    for jit in [0, 2] {
        let (expected, actual) = (run(0, 0).await?, run(2, jit).await?);
        for (name, expected) in expected.iter() {
            match expected.dtype() {
                DType::Bool => assert_eq!(&actual[name], expected),
                _ => assert_close(&actual[name], &floats(expected), 1e-4, (name, jit)),
            }
        }
    }

    let commands = async |layers| {
        let graph = Graph::new(&node);
        let (mut y, filters) = (
            graph.input("x", DType::F32, [1, 16, 6, 6])?,
            graph.constant(random(&[16, 16, 1, 1], 2))?,
        );
        for _ in 0..layers {
            y = y
                .conv(&filters, None, &Window::new(), 1)?
                .add(&y.max_pool([1, 1], &Window::new())?)?;
        }
        let mut sequence = graph.compile([("y", y)])?;
        sequence.run([("x", random(&[1, 16, 6, 6], 1))]).await?;
        Result::<_>::Ok(sequence.latest_plan().unwrap().commands)
    };
    // A further layer is a convolution and a pool, with no transposition.
    assert_eq!(commands(3).await?, commands(2).await? + 2);
    Ok(())
}
