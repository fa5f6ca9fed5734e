//! Matrix products, windows and pooling.

use super::{offset, positions};
use crate::harness::*;

conformance!(matrices_of_every_size, stacks_and_vectors, max_pools, windows_that_do_not_fit);

/// Applies `build` with its second operand fed at run time, and again as a constant, which is packed.
pub async fn both_ways(
    node: &CompNode,
    inputs: &[&Tensor],
    build: impl Fn(&[Var]) -> Result<Var>,
) -> Result<Tensor> {
    let fed = compute(node, inputs, &build).await?;
    let constant = compute(node, inputs, |vars| {
        let mut vars = vars.to_vec();
        vars[1] = vars[0].graph().constant(inputs[1].clone())?;
        build(&vars)
    });
    assert_eq!(constant.await?, fed);
    Ok(fed)
}

async fn check_product(node: &CompNode, a: &[usize], b: &[usize], shape: &[usize]) -> Result<()> {
    let (x, y) = (random(a, 1), random(b, 2));
    let result = both_ways(node, &[&x, &y], |v| v[0].matmul(&v[1])).await?;
    assert_eq!(result.shape(), shape);

    let (x, y, depth) = (floats(&x), floats(&y), a[a.len() - 1]);
    let sum = |mut at: Vec<usize>| {
        let column = (b.len() > 1).then(|| at.pop().unwrap());
        let row = (a.len() > 1).then(|| at.pop().unwrap());
        let start = |shape, last: [Option<usize>; 2]| {
            offset(shape, &Vec::from_iter(at.iter().copied().chain(last.into_iter().flatten())))
        };
        let stride = column.map_or(1, |_| b[b.len() - 1]);
        let starts = (depth > 0).then(|| (start(a, [row, Some(0)]), start(b, [Some(0), column])));
        starts.map_or(0.0, |(i, j)| (0..depth).map(|k| x[i + k] * y[j + k * stride]).sum())
    };
    assert_close(&result, &Vec::from_iter(positions(shape).into_iter().map(sum)), 1e-5, (a, b));
    Ok(())
}

/// The sizes straddle those of vectors, tiles, panels and blocks.
async fn matrices_of_every_size(node: CompNode) -> Result<()> {
    let rows = [1, 2, 3, 5, 6, 7, 11, 16, 17, 65, 133, 270];
    let depths = [1, 15, 16, 17, 129, 300, 0];
    let columns = [1, 3, 8, 17, 33, 49, 63, 64, 65, 130, 0];
    for case in 0..36 {
        let (m, k, n) =
            (rows[case % rows.len()], depths[case % depths.len()], columns[case % columns.len()]);
        check_product(&node, &[m, k], &[k, n], &[m, n]).await?;
    }
    // A GPU's larger tiles need several workgroups' worth of results.
    for [m, k, n] in [[250, 19, 251], [120, 35, 121], [60, 67, 61], [15, 35, 250]] {
        check_product(&node, &[m, k], &[k, n], &[m, n]).await?;
    }
    Ok(())
}

async fn stacks_and_vectors(node: CompNode) -> Result<()> {
    let cases: [[&[usize]; 3]; 10] = [
        [&[5], &[5], &[]],
        [&[3, 1, 37], &[3, 37, 4200], &[3, 1, 4200]],
        [&[5], &[2, 5, 3], &[2, 3]],
        [&[2, 3, 5], &[5], &[2, 3]],
        [&[3, 7, 5], &[5, 4], &[3, 7, 4]],
        [&[7, 5], &[3, 5, 4], &[3, 7, 4]],
        [&[2, 1, 7, 5], &[3, 5, 1], &[2, 3, 7, 1]],
        [&[3, 7, 1], &[1, 1, 1, 4], &[1, 3, 7, 4]],
        [&[2, 6, 40, 32], &[2, 6, 32, 40], &[2, 6, 40, 40]],
        [&[0, 7, 5], &[5, 4], &[0, 7, 4]],
    ];
    for [a, b, shape] in cases {
        check_product(&node, a, b, shape).await?;
    }
    Ok(())
}

/// A window, as the reference sees it.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: [usize; 2],
}

/// A random window with an input that it fits: the axes, the input's spatial shape, and ours.
pub fn random_window(random: &mut fastrand::Rng, rank: usize) -> (Vec<Axis>, Vec<usize>, Window) {
    let axis = |_| {
        let (kernel, stride, dilation) =
            (random.usize(1..4), random.usize(1..4), random.usize(1..3));
        Axis { kernel, stride, dilation, pads: [random.usize(..kernel), random.usize(..kernel)] }
    };
    let axes = Vec::from_iter((0..rank).map(axis));
    let input = axes
        .iter()
        .map(|it| (it.kernel - 1) * it.dilation + random.usize(1..[40, 14, 5][rank - 1]))
        .collect();
    let each = |measure: fn(&Axis) -> usize| Vec::from_iter(axes.iter().map(measure));
    let pads = Padding::Explicit([each(|it| it.pads[0]), each(|it| it.pads[1])].concat());
    let window = Window::new()
        .with_strides(each(|it| it.stride))
        .with_dilations(each(|it| it.dilation))
        .with_padding(pads);
    (axes, input, window)
}

/// The window's taps that fall inside the input, each with its position there.
pub fn taps(axes: &[Axis], input: &[usize], output: &[usize]) -> Vec<(Vec<usize>, Vec<usize>)> {
    let inside = |tap: Vec<usize>| {
        let position = axes.iter().enumerate().map(|(i, axis)| {
            (output[i] * axis.stride + tap[i] * axis.dilation)
                .checked_sub(axis.pads[0])
                .filter(|&it| it < input[i])
        });
        position.collect::<Option<_>>().map(|position| (tap, position))
    };
    positions(&Vec::from_iter(axes.iter().map(|it| it.kernel)))
        .into_iter()
        .filter_map(inside)
        .collect()
}

pub fn output_shape(axes: &[Axis], input: &[usize], ceil_mode: bool) -> Vec<usize> {
    let fitting = |(axis, &len): (&Axis, &usize)| {
        let end = len + axis.pads[0] + axis.pads[1] + if ceil_mode { axis.stride - 1 } else { 0 };
        let starts = (0..len + axis.pads[0]).step_by(axis.stride);
        starts.filter(|start| start + (axis.kernel - 1) * axis.dilation < end).count()
    };
    axes.iter().zip(input).map(fitting).collect()
}

async fn max_pools(node: CompNode) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(2);
    for case in 0..30 {
        let ((axes, input, window), ceil_mode) =
            (random_window(&mut seeds, 1 + case % 3), case % 2 == 0);
        let x = random(&[&[2, 3], &input[..]].concat(), 1);
        let size = Vec::from_iter(axes.iter().map(|axis| axis.kernel));
        let result =
            compute(&node, &[&x], |v| v[0].max_pool(size, &window.with_ceil_mode(ceil_mode)))
                .await?;

        let (shape, data) =
            ([vec![2, 3], output_shape(&axes, &input, ceil_mode)].concat(), floats(&x));
        let expected = positions(&shape).into_iter().map(|at| {
            let under = taps(&axes, &input, &at[2..]).into_iter();
            under
                .map(|(_, it)| data[offset(x.shape(), &[&at[..2], &it].concat())])
                .fold(f64::NEG_INFINITY, f64::max)
        });
        assert_eq!(result.shape(), shape, "{axes:?}");
        assert_close(&result, &Vec::from_iter(expected), 0.0, (case, &axes));
    }
    Ok(())
}

async fn windows_that_do_not_fit(node: CompNode) -> Result<()> {
    let (x, w) = (random(&[1, 4, 3, 3], 1), random(&[2, 4, 2, 2], 2));
    let conv = async |window: Window, groups| {
        compute(&node, &[&x, &w], |v| v[0].conv(&v[1], None, &window, groups)).await
    };
    assert_fails!(conv(Window::new(), 2).await, Invalid, "Conv", "2 group");
    assert_fails!(conv(Window::new(), 0).await, Invalid);
    assert_fails!(conv(Window::new().with_strides([0, 1]), 1).await, Invalid, "strides");
    assert_fails!(conv(Window::new().with_dilations([3, 3]), 1).await, Invalid, "does not fit");
    assert_fails!(
        conv(Window::new().with_dilations([usize::MAX, 1]), 1).await,
        Invalid,
        "does not fit"
    );
    assert_fails!(
        conv(Window::new().with_padding(Padding::Explicit(vec![1])), 1).await,
        Invalid,
        "pads"
    );
    assert_fails!(
        conv(Window::new().with_padding(Padding::Explicit(vec![usize::MAX; 4])), 1).await,
        Invalid
    );
    Ok(())
}
