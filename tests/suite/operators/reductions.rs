//! Reductions, running sums, softmax and normalisation.

use super::{dtypes_on, from_integers, integers, noise, offset, positions};
use crate::harness::*;

conformance!(
    means_over_any_axes,
    statistics_of_floats,
    statistics_of_integers_are_exact,
    statistics_of_nothing,
    places_of_extremes,
    running_sums,
    long_sums_stay_accurate,
    very_long_loops_are_right_or_refused,
    softmax_along_any_axis,
    softmax_of_extreme_values,
    batch_normalisation,
);

/// For each element of `shape`, the offset of its group when `axes` are collapsed; and the groups'
/// shape.
fn groups(shape: &[usize], axes: &[i64]) -> (Vec<usize>, Vec<usize>) {
    let mut collapsed = shape.to_vec();
    axes.iter().for_each(|&axis| collapsed[axis as usize] = 1);
    (positions(shape).iter().map(|at| offset(&collapsed, at)).collect(), collapsed)
}

async fn means_over_any_axes(node: CompNode) -> Result<()> {
    let cases: [(&[usize], &[i64]); 9] = [
        (&[7], &[0]),
        (&[130, 385], &[1]),
        (&[70, 300], &[0]),
        (&[2, 3, 4, 5], &[1, 2]),
        (&[2, 3, 4, 5], &[3, 0]),
        (&[2, 3, 4, 5, 2], &[0, 2, 4]),
        (&[3, 1, 2], &[1]),
        (&[3, 0], &[1]),
        (&[0, 3], &[1]),
    ];
    for (shape, axes) in cases {
        let (x, (groups, collapsed)) = (random(shape, 1), groups(shape, axes));
        let mut sums = vec![0.0; collapsed.iter().product()];
        groups.iter().zip(floats(&x)).for_each(|(&group, x)| sums[group] += x);
        let count: usize = axes.iter().map(|&axis| shape[axis as usize]).product();
        let result = compute(&node, &[&x], |v| v[0].mean(axes, true)).await?;
        assert_eq!(result.shape(), collapsed);
        assert_close(
            &result,
            &Vec::from_iter(sums.iter().map(|sum| sum / count as f64)),
            1e-5,
            (shape, axes),
        );
    }

    let x = tensor(&[1, 2, 1, 2], &[1.0f32, 3.0, 5.0, 9.0]);
    assert_eq!(
        compute(&node, &[&x], |v| v[0].mean([-1, 0], false)).await?,
        tensor(&[2, 1], &[2.0f32, 7.0])
    );
    assert_eq!(
        compute(&node, &[&x], |v| v[0].global_average_pool()).await?,
        tensor(&[1, 2, 1, 1], &[2.0f32, 7.0])
    );
    Ok(())
}

type Statistic = fn(&Var, Vec<i64>, bool) -> Result<Var>;

/// The values that go into each result.
fn gathered<T: Copy>(values: &[T], shape: &[usize], axes: &[i64]) -> Vec<Vec<T>> {
    let (groups, collapsed) = groups(shape, axes);
    let mut gathered = vec![Vec::new(); collapsed.iter().product()];
    groups.into_iter().zip(values).for_each(|(group, &x)| gathered[group].push(x));
    gathered
}

/// Rows, columns in several blocks, two passes, lines that are cut up, and one term each.
const LAYOUTS: [(&[usize], &[i64]); 6] = [
    (&[9, 300], &[1]),
    (&[40, 600], &[0]),
    (&[3, 4, 5], &[0, 2]),
    (&[2, 20_001], &[1]),
    (&[2, 17_000, 3], &[1]),
    (&[5, 1], &[1]),
];

async fn statistics_of_floats(node: CompNode) -> Result<()> {
    fn extreme(terms: &[f64], pick: fn(f64, f64) -> f64) -> f64 {
        let nan = terms.iter().copied().find(|x| x.is_nan());
        nan.or(terms.iter().copied().reduce(pick)).unwrap()
    }
    type Reference = fn(&[f64]) -> f64;
    let cases: [(Statistic, Reference); 5] = [
        (Var::sum, |terms| terms.iter().sum()),
        (Var::product, |terms| terms.iter().product()),
        (Var::min, |terms| extreme(terms, f64::min)),
        (Var::max, |terms| extreme(terms, f64::max)),
        (Var::l2_norm, |terms| terms.iter().map(|x| x * x).sum::<f64>().sqrt()),
    ];
    let special = [
        [1.0, f32::NAN, 2.0],
        [f32::INFINITY, 1.0, -2.0],
        [-3.0, -1.0, f32::NEG_INFINITY],
        [f32::INFINITY, f32::NEG_INFINITY, 1.0],
    ];
    let mut inputs = vec![(tensor(&[4, 3], special.as_flattened()), &[1i64][..])];
    inputs.push((inputs[0].0.clone(), &[0]));
    for (shape, axes) in LAYOUTS {
        // Near -1, so that long products stay in range.
        let mut values =
            Vec::from_iter(floats(&random(shape, 1)).iter().map(|x| (x / 99.0 - 1.0) as f32));
        values[1] = f32::NAN;
        inputs.push((tensor(shape, &values), axes));
    }
    for (x, axes) in inputs {
        let terms = gathered(&floats(&x), x.shape(), axes);
        for (index, (statistic, reference)) in cases.into_iter().enumerate() {
            let result = compute(&node, &[&x], |v| statistic(&v[0], axes.into(), false)).await?;
            let expected = Vec::from_iter(terms.iter().map(|terms| reference(terms)));
            assert_close(&result, &expected, 2e-5, (x.shape(), index));
        }
    }
    Ok(())
}

async fn statistics_of_integers_are_exact(node: CompNode) -> Result<()> {
    fn sum(terms: impl IntoIterator<Item = i64>) -> i64 {
        terms.into_iter().fold(0, i64::wrapping_add)
    }
    type Reference = fn(&[i64]) -> i64;
    let cases: [(Statistic, Reference); 6] = [
        (Var::min, |terms| *terms.iter().min().unwrap()),
        (Var::max, |terms| *terms.iter().max().unwrap()),
        (Var::sum, |terms| sum(terms.to_vec())),
        (Var::mean, |terms| sum(terms.to_vec()) / terms.len() as i64),
        (Var::product, |terms| terms.iter().copied().fold(1, i64::wrapping_mul)),
        (Var::l2_norm, |terms| {
            (sum(terms.iter().map(|x| x.wrapping_mul(*x))) as u64).isqrt() as i64
        }),
    ];
    for dtype in dtypes_on(&node).filter(|it| !it.is_float()) {
        let is_bool = dtype == DType::Bool;
        for (shape, axes) in &LAYOUTS[if dtype == DType::I64 { 0..6 } else { 2..3 }] {
            // Odd, or products would soon be zero.
            let odd = integers(&noise(dtype, shape, 1)).into_iter().map(|x| x | 1);
            let values = odd.zip(0..).map(|(x, at)| if is_bool { (at % 20 > 6).into() } else { x });
            let x = from_integers(dtype, values).reshape(*shape)?;
            let terms = gathered(&integers(&x), shape, axes);
            for (index, (statistic, reference)) in cases.iter().enumerate() {
                if is_bool && index >= 2 {
                    break;
                }
                let result =
                    compute(&node, &[&x], |v| statistic(&v[0], axes.to_vec(), true)).await?;
                let expected = from_integers(dtype, terms.iter().map(|terms| reference(terms)));
                assert_eq!(
                    integers(&result),
                    integers(&expected),
                    "{dtype}{shape:?}, case {index}"
                );
            }
        }
    }
    Ok(())
}

async fn statistics_of_nothing(node: CompNode) -> Result<()> {
    let cases: [(Statistic, f32, i8); 5] = [
        (Var::sum, 0.0, 0),
        (Var::product, 1.0, 1),
        (Var::min, f32::INFINITY, i8::MAX),
        (Var::max, f32::NEG_INFINITY, i8::MIN),
        (Var::l2_norm, 0.0, 0),
    ];
    let (reals, wholes) = (tensor::<f32>(&[0, 2, 3], &[]), tensor::<i8>(&[0, 2, 3], &[]));
    for (statistic, real, whole) in cases {
        let build = |v: &[Var]| statistic(&v[0], vec![0, 2], false);
        assert_eq!(compute(&node, &[&reals], build).await?, vector(&[real; 2]));
        assert_eq!(compute(&node, &[&wholes], build).await?, vector(&[whole; 2]));
    }
    assert_fails!(compute(&node, &[&wholes], |v| v[0].mean([0], true)).await, Invalid, "no mean");
    assert_fails!(compute(&node, &[&reals], |v| v[0].arg_max(0, true)).await, Invalid, "empty");
    Ok(())
}

async fn places_of_extremes(node: CompNode) -> Result<()> {
    for dtype in dtypes_on(&node).filter(|&it| !it.is_float() && it != DType::Bool) {
        for (shape, axis) in [(&[3, 5000][..], 1), (&[4, 70, 9], 1), (&[3, 40_000], 0)] {
            let x = noise(dtype, shape, 1);
            let lines = gathered(&integers(&x), shape, &[axis]);
            let places = |pick: fn(&[i64]) -> Option<&i64>| {
                let place = |line: &Vec<i64>| line.iter().position(|x| Some(x) == pick(line));
                Vec::from_iter(lines.iter().map(|line| place(line).unwrap() as i64))
            };
            let largest = compute(&node, &[&x], |v| v[0].arg_max(axis, false)).await?;
            assert!(integers(&largest) == places(|it| it.iter().max()), "{dtype}{shape:?}");
            let smallest = compute(&node, &[&x], |v| v[0].arg_min(axis, true)).await?;
            assert!(integers(&smallest) == places(|it| it.iter().min()), "{dtype}{shape:?}");
        }
    }

    const INF: f32 = f32::INFINITY;
    let rows = [[-0.0, 0.0, -0.0], [INF, f32::NAN, f32::NAN], [-INF; 3], [-2.0, -1.0, -3.0]];
    let x = tensor(&[4, 3], rows.as_flattened());
    assert_eq!(compute(&node, &[&x], |v| v[0].arg_max(1, false)).await?, vector(&[0i64, 1, 0, 1]));
    assert_eq!(compute(&node, &[&x], |v| v[0].arg_min(1, false)).await?, vector(&[0i64, 1, 0, 2]));
    Ok(())
}

async fn running_sums(node: CompNode) -> Result<()> {
    for (shape, axis) in [(&[3, 10_001][..], 1), (&[2, 50, 37], 1), (&[4, 1], 1)] {
        let running = |groups: &[usize], x: &[f64]| {
            let mut sums = vec![0.0; x.len()];
            let add = |(&group, x): (&usize, &f64)| {
                sums[group] += x;
                sums[group]
            };
            Vec::from_iter(groups.iter().zip(x).map(add))
        };
        let (x, (groups, _)) = (random(shape, 1), groups(shape, &[axis]));
        let result = compute(&node, &[&x], |v| v[0].cumsum(axis)).await?;
        assert_close(&result, &running(&groups, &floats(&x)), 2e-6, shape);

        for dtype in [DType::I64, DType::I8] {
            let x = noise(dtype, shape, 1);
            let mut sums = vec![0i64; x.len()];
            let expected = groups.iter().zip(integers(&x)).map(|(&group, x)| {
                sums[group] = sums[group].wrapping_add(x);
                sums[group]
            });
            let result = compute(&node, &[&x], |v| v[0].cumsum(axis)).await?;
            assert!(result == from_integers(dtype, expected).reshape(shape)?, "{dtype}{shape:?}");
        }
    }
    Ok(())
}

/// Summed in f16, these would stall at 2,048.
async fn long_sums_stay_accurate(node: CompNode) -> Result<()> {
    let ones = vector(&vec![f16::ONE; 5000]);
    assert_eq!(compute(&node, &[&ones], |v| v[0].mean([], false)).await?, Tensor::scalar(f16::ONE));
    assert_eq!(
        compute(&node, &[&ones], |v| v[0].matmul(&v[0])).await?,
        Tensor::scalar(f16::from_f32(5000.0))
    );

    let (column, row) = (tensor(&[2000, 1], &[0.04f32; 2000]), vector(&[0.06f32; 4000]));
    let mean = compute(&node, &[&column, &row], |v| v[0].add(&v[1])?.mean([], false)).await?;
    assert_close(&mean, &[0.1], 1e-5, "mean");
    Ok(())
}

/// Mesa's software driver ends long loops early. That must be an error, never a wrong value.
async fn very_long_loops_are_right_or_refused(node: CompNode) -> Result<()> {
    type Reduce = fn(&Var) -> Result<Var>;
    let cases: [(usize, Reduce, f64); 4] = [
        (100, |x| x.reshape([1, 1, -1])?.max_pool([100_000], &Window::new()), 1.0),
        (1100, |x| x.matmul(x), 1000.0),
        (6000, |x| x.softmax(0)?.slice(0, 0, 1, 1), 1.0 / (5_999_000.0 + 1000.0 * 1f64.exp())),
        (18_000, |x| x.mean([], false), 1.0 / 18_000.0),
    ];
    for (rows, reduce, expected) in cases {
        // Zeros, but for the last thousand.
        let column = Vec::from_iter((1..=rows).map(|row| f32::from(row == rows)));
        let inputs = [&tensor(&[rows, 1], &column), &vector(&[1.0f32; 1000])];
        match compute(&node, &inputs, |v| reduce(&v[0].mul(&v[1])?.reshape([-1])?)).await {
            Ok(result) => assert_close(&result, &[expected], 1e-4, rows),
            refused => assert_fails!(refused, Unsupported, "wgpu0", "too long for this driver"),
        }
    }
    Ok(())
}

fn softmax(x: &Tensor, axis: i64) -> Vec<f64> {
    let ((groups, collapsed), values) = (groups(x.shape(), &[axis]), floats(x));
    let mut largest = vec![f64::NEG_INFINITY; collapsed.iter().product()];
    groups.iter().zip(&values).for_each(|(&group, x)| largest[group] = x.max(largest[group]));
    let weights =
        Vec::from_iter(groups.iter().zip(&values).map(|(&group, x)| (x - largest[group]).exp()));
    let mut sums = vec![0.0; largest.len()];
    groups.iter().zip(&weights).for_each(|(&group, weight)| sums[group] += weight);
    groups.iter().zip(weights).map(|(&group, weight)| weight / sums[group]).collect()
}

async fn softmax_along_any_axis(node: CompNode) -> Result<()> {
    let cases: [(&[usize], i64); 6] = [
        (&[1], 0),
        (&[300, 17], 1),
        (&[3, 5000], 1),
        (&[4, 33, 5], 1),
        (&[70, 130], 0),
        (&[2, 0], 1),
    ];
    for (shape, axis) in cases {
        let x = random(shape, 1);
        // The second spreads the results over more than twenty powers of ten.
        for scale in [1.0, 32.0] {
            let x = tensor(shape, &Vec::from_iter(floats(&x).iter().map(|it| (it * scale) as f32)));
            let y = compute(&node, &[&x], |v| v[0].softmax(axis)).await?;
            assert_close(&y, &softmax(&x, axis), 1e-5, shape);
            assert_relatively_close(&y, &softmax(&x, axis), 2e-5, shape);
        }
        let logs = Vec::from_iter(softmax(&x, axis).into_iter().map(f64::ln));
        assert_close(&compute(&node, &[&x], |v| v[0].log_softmax(axis)).await?, &logs, 1e-6, shape);
    }
    Ok(())
}

async fn softmax_of_extreme_values(node: CompNode) -> Result<()> {
    const INF: f32 = f32::INFINITY;
    let rows = [
        [1000.0, 1001.0, 999.0],
        [-INF, 0.0, 1.0],
        [f32::MIN, f32::MIN, f32::MIN],
        [f32::MIN, f32::MAX, 0.0],
        [-INF, -INF, -INF],
        [INF, 0.0, 1.0],
        [f32::NAN, 0.0, 1.0],
    ];
    let x = tensor(&[rows.len(), 3], rows.as_flattened());
    assert_relatively_close(
        &compute(&node, &[&x], |v| v[0].softmax(1)).await?,
        &softmax(&x, 1),
        1e-6,
        "softmax",
    );

    let rows = [[0.0, 1000.0], [-INF, 5.0], [-INF, -INF], [INF, 0.0], [0.0, f32::NAN]];
    let x = tensor(&[rows.len(), 2], rows.as_flattened());
    let expected = [&[-1000.0, 0.0, f64::NEG_INFINITY, 0.0][..], &[f64::NAN; 6]].concat();
    assert_close(&compute(&node, &[&x], |v| v[0].log_softmax(1)).await?, &expected, 1e-7, "log");
    Ok(())
}

async fn batch_normalisation(node: CompNode) -> Result<()> {
    for shape in [&[2, 3][..], &[2, 3, 5], &[3, 3, 50, 41]] {
        let (x, [scale, bias, mean]) = (random(shape, 1), [2, 3, 4].map(|seed| random(&[3], seed)));
        let variance = vector(&[0.5f32, 0.0, 4.0]);
        let inputs = [&x, &scale, &bias, &mean, &variance];
        let result =
            compute(&node, &inputs, |v| v[0].batch_norm(&v[1], &v[2], &v[3], &v[4], 0.25)).await?;
        let [x, scale, bias, mean, variance] = inputs.map(floats);
        let expected = positions(shape).into_iter().zip(x).map(|(at, x)| {
            (x - mean[at[1]]) / (variance[at[1]] + 0.25).sqrt() * scale[at[1]] + bias[at[1]]
        });
        assert_close(&result, &Vec::from_iter(expected), 1e-6, shape);
    }
    Ok(())
}
