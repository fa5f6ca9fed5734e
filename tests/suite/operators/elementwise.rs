//! Arithmetic, functions and casts.

use super::{DTYPES, from_floats, from_integers, integers, noise, offset, positions};
use crate::harness::*;

conformance!(
    floats_broadcast,
    integers_wrap_and_keep_all_their_bits,
    integer_division_by_zero_fails_the_run,
    powers_agree_with_f64,
    functions_agree_with_f64,
    every_half_float_converts_exactly,
    casts_between_all_dtypes,
    more_workgroups_than_one_axis_holds,
);

type Binary = fn(&Var, &Var) -> Result<Var>;

/// Compares each element by itself, since they differ widely in size.
#[track_caller]
fn assert_each_close(
    actual: &Tensor,
    expected: &[f64],
    tolerance: f64,
    inputs: &[impl std::fmt::Debug],
) {
    for ((&actual, &expected), input) in
        actual.as_slice::<f32>().unwrap().iter().zip(expected).zip(inputs)
    {
        assert_close(&vector(&[actual]), &[f64::from(expected as f32)], tolerance, input);
    }
}

async fn floats_broadcast(node: CompNode) -> Result<()> {
    type Reference = fn(f64, f64) -> f64;
    let operators: [(Binary, Reference); 4] = [
        (Var::add, |x, y| x + y),
        (Var::sub, |x, y| x - y),
        (Var::mul, |x, y| x * y),
        (Var::div, |x, y| x / y),
    ];
    let cases: [[&[usize]; 3]; 9] = [
        [&[], &[], &[]],
        [&[5], &[], &[5]],
        [&[1], &[3, 70], &[3, 70]],
        [&[3, 1], &[4], &[3, 4]],
        [&[2, 1, 5, 1], &[3, 1, 7], &[2, 3, 5, 7]],
        [&[9, 1], &[9, 33], &[9, 33]],
        [&[0, 3], &[1, 3], &[0, 3]],
        [&[131, 257], &[257], &[131, 257]],
        [&[2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1], &[2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2], &[2; 12]],
    ];
    for (index, [a, b, shape]) in cases.into_iter().enumerate() {
        for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F16, 1e-3)] {
            let (operator, reference) = operators[(index + dtype.size() / 4) % 4];
            let operand = |shape, seed| {
                from_floats(dtype, floats(&random(shape, seed)).iter().map(|&x| x as f32 + 2.0))
                    .reshape(shape)
            };
            let (x, y) = (operand(a, 1)?, operand(b, 2)?);
            let result = compute(&node, &[&x, &y], |v| operator(&v[0], &v[1])).await?;
            let (x, y) = (floats(&x), floats(&y));
            let expected = positions(shape)
                .into_iter()
                .map(|at| reference(x[offset(a, &at)], y[offset(b, &at)]));
            assert_eq!((result.dtype(), result.shape()), (dtype, shape));
            assert_close(&result, &Vec::from_iter(expected), tolerance, (a, b, dtype));
        }
    }
    Ok(())
}

async fn integers_wrap_and_keep_all_their_bits(node: CompNode) -> Result<()> {
    type Reference = fn(i64, i64) -> i64;
    let power: Reference = |x, y| match (x, y) {
        (_, 0..) => (0..y).fold(1, |power: i64, _| power.wrapping_mul(x)),
        (1 | -1, _) => x.pow(y as u32 % 2),
        _ => 0,
    };
    let edges = [
        i64::MIN,
        i64::MAX,
        i32::MIN.into(),
        u32::MAX.into(),
        1 << 32 | 1,
        -32768,
        -128,
        -7,
        -1,
        1,
        2,
        3,
        0,
    ];
    for dtype in DTYPES.into_iter().filter(|&it| !it.is_float() && it != DType::Bool) {
        let values = [&edges[..], &integers(&noise(dtype, &[20], 1))].concat();
        let x = from_integers(dtype, values);
        let nonzero = from_integers(dtype, integers(&x).into_iter().filter(|&it| it != 0));
        let small = from_integers(
            dtype,
            if matches!(dtype, DType::U32 | DType::U8) { 0..41 } else { -3..41 },
        );
        let cases: [(Binary, Reference, &Tensor); 5] = [
            (Var::add, i64::wrapping_add, &x),
            (Var::sub, i64::wrapping_sub, &x),
            (Var::mul, i64::wrapping_mul, &x),
            (Var::div, i64::wrapping_div, &nonzero),
            (Var::pow, power, &small),
        ];
        for (index, (operator, reference, y)) in cases.into_iter().enumerate() {
            let result =
                compute(&node, &[&x, y], |v| operator(&v[0].unsqueeze([1])?, &v[1])).await?;
            let expected = integers(&x)
                .into_iter()
                .flat_map(|x| integers(y).into_iter().map(move |y| reference(x, y)));
            assert_eq!(
                integers(&result),
                integers(&from_integers(dtype, expected)),
                "{dtype}, case {index}"
            );
        }
        let result = compute(&node, &[&x], |v| v[0].relu()).await?;
        assert_eq!(integers(&result), Vec::from_iter(integers(&x).into_iter().map(|x| x.max(0))));
    }
    Ok(())
}

async fn integer_division_by_zero_fails_the_run(node: CompNode) -> Result<()> {
    for dtype in [DType::I64, DType::I32, DType::U8] {
        let x = from_integers(dtype, (0..100).rev());
        assert_fails!(
            compute(&node, &[&x], |v| v[0].div(&v[0])).await,
            Execution,
            "Div #0",
            "by zero"
        );
    }
    Ok(())
}

async fn powers_agree_with_f64(node: CompNode) -> Result<()> {
    let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let bases = [&special[..], &[2.0, -2.0, 0.5, -0.75, -1.25, 1.1]].concat();
    let exponents = [&special[..], &[2.0, 3.0, -3.0, 0.5, -1.5, 10.0, 65.0, -66.0]].concat();
    let pairs = Vec::from_iter(bases.iter().flat_map(|&x| exponents.iter().map(move |&y| (x, y))));
    let expected = Vec::from_iter(pairs.iter().map(|&(x, y)| f64::from(x).powf(y.into())));
    let inputs = [&tensor(&[bases.len(), 1], &bases), &vector(&exponents)];
    assert_each_close(
        &compute(&node, &inputs, |v| v[0].pow(&v[1])).await?,
        &expected,
        2e-5,
        &pairs,
    );

    let x = vector(&[-3.0f32, 0.5]);
    let square =
        compute(&node, &[&x], |v| v[0].pow(&v[0].graph().constant(tensor(&[1, 1], &[2.0f32]))?))
            .await?;
    assert_eq!(square, tensor(&[1, 2], &[9.0f32, 0.25]));
    let cube = compute(&node, &[&x, &vector(&[3i64])], |v| v[0].pow(&v[1])).await?;
    assert_eq!(cube, vector(&[-27.0f32, 0.125]));
    let beyond_f32 = vector(&[(1i64 << 24) + 1, i64::MAX, i64::MIN, -3]);
    let signs = compute(&node, &[&vector(&[-1.0f32]), &beyond_f32], |v| v[0].pow(&v[1])).await?;
    assert_eq!(signs, vector(&[-1.0f32, -1.0, 1.0, -1.0]));
    Ok(())
}

/// The definition, by the midpoint rule.
pub(super) fn erf(x: f64) -> f64 {
    if x.abs() > 7.0 {
        return x.signum();
    }
    let step = x / 4000.0;
    let area: f64 = (0..4000).map(|i| (-((f64::from(i) + 0.5) * step).powi(2)).exp() * step).sum();
    area * std::f64::consts::FRAC_2_SQRT_PI
}

async fn functions_agree_with_f64(node: CompNode) -> Result<()> {
    let special = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e30, -1e30, 100.0, 1e-3];
    let values = Vec::from_iter((-400..400).map(|step| step as f32 / 64.0).chain(special));
    let (x, wide) = (vector(&values), || values.iter().map(|&x| f64::from(x)));

    let relu = Vec::from_iter(wide().map(|x| if x < 0.0 { 0.0 } else { x }));
    assert_each_close(&compute(&node, &[&x], |v| v[0].relu()).await?, &relu, 0.0, &values);
    let roots = Vec::from_iter(wide().map(f64::sqrt));
    assert_each_close(&compute(&node, &[&x], |v| v[0].sqrt()).await?, &roots, 1e-6, &values);

    assert_close(
        &compute(&node, &[&x], |v| v[0].erf()).await?,
        &Vec::from_iter(wide().map(erf)),
        1e-6,
        "erf",
    );
    Ok(())
}

async fn every_half_float_converts_exactly(node: CompNode) -> Result<()> {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()));
    let wide = Vec::from_iter(halves.iter().map(|x| x.to_f32()));
    assert!(compute(&node, &[&vector(&halves)], |v| v[0].cast(DType::F32)).await? == vector(&wide));

    // Each tie between two halves, and the floats on either side of it.
    let ties = wide
        .windows(2)
        .map(|pair| pair[0].midpoint(pair[1]))
        .chain([65520.0])
        .filter(|x| !x.is_nan());
    let values = Vec::from_iter(ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]));
    let narrowed = compute(&node, &[&vector(&values)], |v| v[0].cast(DType::F16)).await?;
    assert!(narrowed == from_floats(DType::F16, values));
    Ok(())
}

async fn casts_between_all_dtypes(node: CompNode) -> Result<()> {
    let reals = [
        0.0,
        -0.0,
        0.9,
        -0.9,
        1.5,
        -129.5,
        255.9,
        4e4,
        -3e9,
        3e9,
        5e9,
        1e15,
        -1e19,
        1e19,
        f32::NAN,
        f32::INFINITY,
    ];
    let wholes = [
        0,
        1,
        -1,
        200,
        -40_000,
        1 << 32,
        (1 << 40) + (1 << 16) + 1,
        -(1 << 53) - 1,
        i64::MAX,
        i64::MIN,
        7,
    ];
    for from in DTYPES {
        let x = match from {
            DType::Bool => vector(&[true, false, true]),
            _ if from.is_float() => from_floats(from, reals),
            _ => from_integers(from, wholes),
        };
        let graph = Graph::new(&node);
        let input = graph.input("x", from, ["n"])?;
        let casts: Vec<_> = DTYPES
            .iter()
            .map(|&to| Ok((to.to_string(), input.cast(to)?)))
            .collect::<Result<_>>()?;
        let outputs = graph.compile(casts)?.run([("x", &x)]).await?;

        let values: Vec<f32> = match from.is_float() {
            true => floats(&x).iter().map(|&x| x as f32).collect(),
            false => integers(&x).iter().map(|&x| x as f32).collect(),
        };
        for (to, (_, result)) in DTYPES.into_iter().zip(outputs.iter()) {
            let saturate = |&x: &f32| match to {
                DType::I32 => (x as i32).into(),
                DType::U32 => (x as u32).into(),
                DType::I16 => (x as i16).into(),
                DType::I8 => (x as i8).into(),
                DType::U8 => (x as u8).into(),
                _ => x as i64,
            };
            let expected = match to {
                _ if to.is_float() => {
                    assert_close(
                        result,
                        &floats(&from_floats(to, values.clone())),
                        0.0,
                        (from, to),
                    );
                    continue;
                }
                DType::Bool => from_integers(to, values.iter().map(|&x| (x != 0.0).into())),
                _ if from.is_float() => from_integers(to, values.iter().map(saturate)),
                _ => from_integers(to, integers(&x)),
            };
            assert_eq!(
                (result.dtype(), integers(result)),
                (to, integers(&expected)),
                "from {from}"
            );
        }
    }
    Ok(())
}

async fn more_workgroups_than_one_axis_holds(node: CompNode) -> Result<()> {
    const SIDE: i32 = 4099;
    const { assert!(SIDE * SIDE > 65_535 * 256) };
    let (rows, columns) =
        (Vec::from_iter((0..SIDE).map(|row| row * SIDE)), Vec::from_iter(0..SIDE));
    let sum =
        compute(&node, &[&vector(&rows), &vector(&columns)], |v| v[0].unsqueeze([1])?.add(&v[1]))
            .await?;
    assert!(sum.as_slice::<i32>()?.iter().copied().eq(0..SIDE * SIDE));
    Ok(())
}
