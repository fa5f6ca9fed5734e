//! Average pools, the indices of maxima, transposed convolution and resizing.

use super::products::{Axis, both_ways, output_shape, random_window, taps};
use super::{integers, noise, offset, positions};
use crate::harness::*;

conformance!(
    average_pools,
    pools_of_long_rows,
    maxima_of_bytes_and_their_indices,
    transposed_convolutions,
    resizes,
    shapes_that_do_not_suit,
);

/// For each output of a pool, the offsets in `x` under its window.
fn under_windows(x: &Tensor, axes: &[Axis], shape: &[usize]) -> Vec<Vec<usize>> {
    let under = |at: Vec<usize>| {
        let inside = taps(axes, &x.shape()[2..], &at[2..]).into_iter();
        inside.map(|(_, it)| offset(x.shape(), &[&at[..2], &it].concat())).collect()
    };
    positions(shape).into_iter().map(under).collect()
}

async fn average_pools(node: CompNode) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(3);
    for case in 0..24 {
        let (axes, input, window) = random_window(&mut seeds, 1 + case % 3);
        let (ceil_mode, counts_padding) = (case % 2 == 0, case % 4 < 2);
        let x = random(&[&[2, 3], &input[..]].concat(), 1);
        let (size, window) =
            (Vec::from_iter(axes.iter().map(|it| it.kernel)), window.with_ceil_mode(ceil_mode));
        let result =
            compute(&node, &[&x], |v| v[0].average_pool(size, &window, counts_padding)).await;

        let (shape, data) =
            ([vec![2, 3], output_shape(&axes, &input, ceil_mode)].concat(), floats(&x));
        let overhangs = output_shape(&axes, &input, false) != shape[2..];
        if counts_padding && overhangs && axes.iter().any(|it| it.dilation > 1) {
            assert_fails!(result, Unsupported, "overhang");
            continue;
        }
        let result = result?;
        let padded =
            Vec::from_iter(axes.iter().zip(&input).map(|(it, len)| it.pads[0] + len + it.pads[1]));
        let unpadded = Vec::from_iter(axes.iter().map(|it| Axis { pads: [0; 2], ..*it }));
        let mean = |(at, under): (Vec<usize>, Vec<usize>)| {
            let count =
                if counts_padding { taps(&unpadded, &padded, &at[2..]).len() } else { under.len() };
            under.iter().map(|&it| data[it]).sum::<f64>() / count as f64
        };
        let expected =
            positions(&shape).into_iter().zip(under_windows(&x, &axes, &shape)).map(mean);
        assert_eq!(result.shape(), shape, "{axes:?}");
        assert_close(&result, &Vec::from_iter(expected), 1e-6, (case, &axes));
    }
    Ok(())
}

/// The CPU takes a row, and a window, in pieces of 512.
async fn pools_of_long_rows(node: CompNode) -> Result<()> {
    let x = random(&[1, 2, 1500], 1);
    let data = floats(&x);
    for [kernel, stride, dilation] in
        [[3, 1, 1], [3, 2, 1], [1100, 37, 1], [3, 700, 600], [40, 2, 30]]
    {
        let axes = [Axis { kernel, stride, dilation, pads: [2, 1] }];
        let padding = Padding::Explicit(vec![2, 1]);
        let window =
            Window::new().with_strides([stride]).with_dilations([dilation]).with_padding(padding);
        let under = under_windows(&x, &axes, &[1, 2, output_shape(&axes, &[1500], false)[0]]);
        let under = || under.iter().map(|offsets| offsets.iter().map(|&it| data[it]));

        let maxima = compute(&node, &[&x], |v| v[0].max_pool([kernel], &window)).await?;
        let expected = Vec::from_iter(under().map(|it| it.fold(f64::MIN, f64::max)));
        assert_close(&maxima, &expected, 0.0, axes);
        let means = compute(&node, &[&x], |v| v[0].average_pool([kernel], &window, false)).await?;
        let expected = Vec::from_iter(under().map(|it| it.clone().sum::<f64>() / it.len() as f64));
        assert_close(&means, &expected, 1e-5, axes);
    }
    Ok(())
}

async fn maxima_of_bytes_and_their_indices(node: CompNode) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(4);
    for (case, dtype) in [DType::I8, DType::U8].into_iter().cycle().take(6).enumerate() {
        let (axes, input, window) = random_window(&mut seeds, 1 + case % 3);
        let x = noise(dtype, &[&[2, 3], &input[..]].concat(), 1);
        let size = Vec::from_iter(axes.iter().map(|axis| axis.kernel));
        let both = |v: &[Var]| {
            let (maxima, indices) = v[0].max_pool_with_indices(size, &window)?;
            assert_eq!(maxima.dtype(), dtype);
            Var::concat([&maxima.cast(DType::I64)?, &indices], 0)
        };
        let (shape, data) =
            ([vec![2, 3], output_shape(&axes, &input, false)].concat(), integers(&x));
        let first_maximum = |under: Vec<usize>| {
            under.into_iter().min_by_key(|&it| -data[it]).map(|it| (data[it], it as i64)).unwrap()
        };
        let (maxima, indices): (Vec<_>, Vec<_>) =
            under_windows(&x, &axes, &shape).into_iter().map(first_maximum).unzip();
        assert_eq!(integers(&compute(&node, &[&x], both).await?), [maxima, indices].concat());
    }
    let x = tensor(&[1, 1, 4], &[f32::NAN, f32::NAN, f32::NEG_INFINITY, 1.0]);
    let indices = |v: &[Var]| Ok(v[0].max_pool_with_indices([2], &Window::new())?.1);
    assert_eq!(integers(&compute(&node, &[&x], indices).await?), [-1, 2, 3]);
    Ok(())
}

async fn transposed_convolutions(node: CompNode) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(5);
    // Groups, channels and filters in each.
    let layouts = [[1, 3, 5], [1, 17, 20], [2, 3, 2], [4, 1, 1], [1, 0, 2]];
    for case in 0..15 {
        let ([groups, channels, filters], images) = (layouts[case % 5], 1 + case % 2);
        // The result is the input of a convolution with this window.
        let (axes, sizes, window) = random_window(&mut seeds, 1 + case % 3);
        let fitting = |(it, len): (&Axis, &usize)| {
            let slack = len + it.pads[0] + it.pads[1] - (it.kernel - 1) * it.dilation - 1;
            (slack / it.stride + 1, slack % it.stride)
        };
        let (input, extra): (Vec<_>, Vec<_>) = axes.iter().zip(&sizes).map(fitting).unzip();
        let x = random(&[&[images, groups * channels], &input[..]].concat(), 1);
        let kernel = axes.iter().map(|axis| axis.kernel);
        let w = random(&Vec::from_iter([groups * channels, filters].into_iter().chain(kernel)), 2);
        let (bias, biased) = (random(&[groups * filters], 3), case % 4 < 2);
        let build = |v: &[Var]| {
            v[0].conv_transpose(&v[1], biased.then_some(&v[2]), &window, groups, &*extra)
        };
        let result = both_ways(&node, &[&x, &w, &bias], build).await?;

        let shape = [vec![images, groups * filters], sizes.clone()].concat();
        let [data, weights, bias] = [&x, &w, &bias].map(floats);
        let start = |at: Vec<usize>| if biased { bias[at[1]] } else { 0.0 };
        let mut expected = Vec::from_iter(positions(&shape).into_iter().map(start));
        for (at, value) in positions(x.shape()).into_iter().zip(data) {
            for (tap, position) in taps(&axes, &sizes, &at[2..]) {
                for filter in 0..filters {
                    let to =
                        [&[at[0], at[1] / channels * filters + filter], &position[..]].concat();
                    let weight = [&[at[1], filter], &tap[..]].concat();
                    expected[offset(&shape, &to)] += value * weights[offset(w.shape(), &weight)];
                }
            }
        }
        assert_eq!(result.shape(), shape, "{axes:?}");
        assert_close(&result, &expected, 1e-5, (case, &axes));
    }
    Ok(())
}

/// The settings are tried against ONNX Runtime; here are the dtypes, and enough to share out.
async fn resizes(node: CompNode) -> Result<()> {
    use Interpolation::*;
    let resize = async |x: &Tensor, sizes: &[i64], interpolation| {
        compute(&node, &[x], |v| v[0].resize(sizes, interpolation)).await
    };
    let wide = vector(&[i64::MAX, -3]);
    assert_eq!(resize(&wide, &[3], Nearest).await?, vector(&[i64::MAX, i64::MAX, -3]));
    assert_fails!(resize(&wide, &[3], Linear).await, Unsupported, "i64");
    let step = vector(&[0u8, 255]);
    assert_eq!(resize(&step, &[4], Linear).await?, vector(&[0u8, 64, 191, 255]));
    assert_eq!(resize(&step, &[4], Cubic).await?, vector(&[0u8, 58, 197, 255]));
    assert_eq!(resize(&step, &[2], Cubic).await?, step);
    assert_eq!(resize(&step, &[0], Linear).await?, vector::<u8>(&[]));

    // Away from the edges, a slope stays one.
    let slope = |at: &[f64]| at[0] * 100.0 + at[1] * 3.0 - at[2];
    let value = |at: Vec<usize>| slope(&Vec::from_iter(at.iter().map(|&it| it as f64))) as f32;
    let x =
        Tensor::from_vec([5, 40, 50], positions(&[5, 40, 50]).into_iter().map(value).collect())?;
    let source = |at: usize, [from, to]: [f64; 2]| {
        ((at as f64 + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0)
    };
    for [height, width] in [[97, 75], [31, 111]] {
        let expected = positions(&[5, height, width]).into_iter().map(|at| {
            slope(&[
                at[0] as f64,
                source(at[1], [40.0, height as f64]),
                source(at[2], [50.0, width as f64]),
            ])
        });
        let result = resize(&x, &[height as i64, width as i64], Linear).await?;
        assert_close(&result, &Vec::from_iter(expected), 1e-6, height);
    }
    Ok(())
}

async fn shapes_that_do_not_suit(node: CompNode) -> Result<()> {
    type Build = fn(&Var) -> Result<Var>;
    fn transposed(x: &Var, window: Window, groups: usize, extra: &[usize]) -> Result<Var> {
        x.conv_transpose(&x.reshape([2, 1, 3])?, None, &window, groups, extra)
    }
    let cases: [(Build, &str); 8] = [
        (|x| transposed(x, Window::new(), 0, &[]), "0 group"),
        (|x| transposed(x, Window::new(), 1, &[1, 1]), "output padding"),
        (
            |x| transposed(x, Window::new().with_padding(Padding::Explicit(vec![3, 3])), 1, &[]),
            "not fit",
        ),
        (|x| transposed(x, Window::new().with_strides([usize::MAX]), 1, &[]), "not fit"),
        (|x| x.conv_transpose(x, None, &Window::new(), 1, []), "do not suit"),
        (|x| x.resize([1; 4], Interpolation::Linear), "no axis"),
        (|x| x.resize([-1], Interpolation::Nearest), "negative"),
        (|x| x.slice(2, 0, 0, 1)?.resize([2], Interpolation::Nearest), "empty axis"),
    ];
    let x = random(&[1, 2, 3], 1);
    for (build, words) in cases {
        assert_fails!(compute(&node, &[&x], |v| build(&v[0])).await, Invalid, words);
    }
    Ok(())
}
