//! Elementwise functions, comparisons and logic, above all where their arguments are extreme.

use std::f32::consts::FRAC_PI_2;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::elementwise::erf;
use super::{dtypes_on, from_floats, from_integers, integers, noise, offset, positions};
use crate::harness::*;

conformance!(
    functions_of_every_size_of_float,
    zeros_keep_their_signs,
    pairs_of_floats,
    pairs_of_integers,
    truth_tables,
    selection_broadcasts,
    remainders_by_zero_fail_the_run,
);
tests!(wrong_operands_are_refused);

type Binary = fn(&Var, &Var) -> Result<Var>;

const SPECIAL: [f32; 7] =
    [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN];

async fn functions_of_every_size_of_float(node: CompNode) -> Result<()> {
    /// With the relative and the absolute error that it may have.
    type Case = (&'static str, fn(&Var) -> Result<Var>, fn(f64) -> f64, f64, f64);
    // A GPU may take anything smaller for zero.
    const TINY: f64 = f32::MIN_POSITIVE as f64;
    fn gelu_tanh(x: f64) -> f64 {
        0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    }
    let cases: [Case; 31] = [
        ("abs", Var::abs, f64::abs, 0.0, 0.0),
        ("neg", Var::neg, |x| -x, 0.0, 0.0),
        ("sign", Var::sign, |x| if x == 0.0 { 0.0 } else { x.signum() }, 0.0, 0.0),
        ("floor", Var::floor, f64::floor, 0.0, 0.0),
        ("ceil", Var::ceil, f64::ceil, 0.0, 0.0),
        ("round", Var::round, f64::round_ties_even, 0.0, 0.0),
        ("reciprocal", Var::reciprocal, f64::recip, 4e-7, TINY),
        // WGSL allows `exp` an error that grows with its argument, to this.
        ("exp", Var::exp, f64::exp, 2.2e-5, TINY),
        ("log", Var::log, f64::ln, 2e-6, 0.0),
        ("expm1", Var::expm1, f64::exp_m1, 2.2e-5, 0.0),
        ("log1p", Var::log1p, f64::ln_1p, 2e-6, 0.0),
        ("sin", Var::sin, f64::sin, 0.0, 1e-6),
        ("cos", Var::cos, f64::cos, 0.0, 1e-6),
        ("tan", Var::tan, f64::tan, 1e-6, 0.0),
        ("asin", Var::asin, f64::asin, 1e-6, 0.0),
        ("acos", Var::acos, f64::acos, 1e-6, 0.0),
        ("atan", Var::atan, f64::atan, 1e-6, 0.0),
        ("sinh", Var::sinh, f64::sinh, 2.2e-5, 0.0),
        ("cosh", Var::cosh, f64::cosh, 2.2e-5, 0.0),
        ("asinh", Var::asinh, f64::asinh, 2e-6, 0.0),
        ("acosh", Var::acosh, f64::acosh, 2e-6, 0.0),
        ("atanh", Var::atanh, f64::atanh, 2e-6, 0.0),
        ("tanh", Var::tanh, f64::tanh, 2e-6, 0.0),
        ("sigmoid", Var::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 2.2e-5, TINY),
        ("softplus", Var::softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), 2.2e-5, TINY),
        ("gelu", Var::gelu, |x| 0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2)), 1e-6, 1e-6),
        ("gelu_tanh", Var::gelu_tanh, gelu_tanh, 1e-6, 1e-6),
        ("hard_swish", Var::hard_swish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0), 1e-6, 1e-6),
        ("hard", |x| x.hard_sigmoid(0.25, 0.75), |x| (x / 4.0 + 0.75).clamp(0.0, 1.0), 0.0, 1e-7),
        ("leaky", |x| x.leaky_relu(0.25), |x| if x < 0.0 { x / 4.0 } else { x }, 0.0, TINY),
        ("elu", |x| x.elu(2.0), |x| if x < 0.0 { 2.0 * x.exp_m1() } else { x }, 1e-6, 0.0),
    ];
    let sizes = (-125..127).map(|power| 2f32.powi(power) * (1.0 + (power as f32).sin().abs()));
    let edges = [0.49999997, 0.99999, 1.00001, 44.5, 88.7, 88.8, 104.5, 8_388_607.5, 47_999.9];
    // Of all floats, the last is the nearest to a multiple of π/2.
    let poles = [1f32.next_down(), 1f32.next_up(), 89.4, FRAC_PI_2, 16_367_173.0 * 2f32.powi(72)];
    let sizes = sizes.chain((1..200).map(|step| step as f32 / 16.0)).chain(edges).chain(poles);
    let values = Vec::from_iter(sizes.flat_map(|size| [size, -size]).chain(SPECIAL));
    for (name, function, reference, relative, absolute) in cases {
        let result = compute(&node, &[&vector(&values)], |v| function(&v[0])).await?;
        for (&x, actual) in values.iter().zip(floats(&result)) {
            let expected = f64::from(reference(x.into()) as f32);
            let agree = match expected {
                _ if expected.is_nan() => actual.is_nan(),
                _ if expected.is_infinite() => actual == expected,
                _ => (actual - expected).abs() <= relative * expected.abs() + absolute,
            };
            assert!(agree, "{name}({x:e}) is {actual:e}, not {expected:e}");
        }
    }

    // In half floats, `x × slope` alone would overflow.
    let halves = from_floats(DType::F16, [-60000.0, 0.0, 60000.0]);
    let result = compute(&node, &[&halves], |v| v[0].hard_sigmoid(1e5, 0.5)).await?;
    assert_eq!(result, from_floats(DType::F16, [0.0, 0.5, 1.0]));
    Ok(())
}

async fn zeros_keep_their_signs(node: CompNode) -> Result<()> {
    let zeros = vector(&[0.0f32, -0.0]);
    let odd = |x: &Var| x.tan()?.asin()?.atan()?.sinh()?.asinh()?.atanh()?.expm1()?.log1p();
    for function in [Var::tanh, odd, |x: &Var| x.abs()?.neg()?.neg()?.mul(x)] {
        let result = compute(&node, &[&zeros], |v| function(&v[0])).await?;
        assert_eq!(result.as_bytes(), zeros.as_bytes());
    }
    Ok(())
}

/// The comparisons, by what each gives for less, equal and greater.
const COMPARISONS: [(Binary, [bool; 3]); 5] = [
    (Var::equal, [false, true, false]),
    (Var::less, [true, false, false]),
    (Var::less_or_equal, [true, true, false]),
    (Var::greater, [false, false, true]),
    (Var::greater_or_equal, [false, true, true]),
];

/// `operator` of each element of `x` with each of `y`.
async fn table(node: &CompNode, x: &Tensor, y: &Tensor, operator: Binary) -> Result<Tensor> {
    compute(node, &[x, y], |v| operator(&v[0].unsqueeze([1])?, &v[1])).await
}

fn pairs<T: Copy>(x: &[T], y: &[T]) -> Vec<(T, T)> {
    x.iter().flat_map(|&x| y.iter().map(move |&y| (x, y))).collect()
}

async fn check_comparisons<T: Copy + PartialOrd>(
    node: &CompNode,
    x: &Tensor,
    values: &[T],
) -> Result<()> {
    for (comparison, truths) in COMPARISONS {
        let holds =
            |(x, y): (T, T)| x.partial_cmp(&y).is_some_and(|it| truths[(it as i8 + 1) as usize]);
        let expected = Vec::from_iter(pairs(values, values).into_iter().map(holds));
        let result = table(node, x, x, comparison).await?;
        assert_eq!(result.as_slice::<bool>()?, expected, "{}, {truths:?}", x.dtype());
    }
    Ok(())
}

async fn pairs_of_floats(node: CompNode) -> Result<()> {
    type Reference = fn(f64, f64) -> f64;
    let cases: [(Binary, Reference); 4] = [
        (Var::minimum, |x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { x.min(y) }),
        (Var::maximum, |x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }),
        (Var::rem, |x, y| x % y),
        (Var::modulo, |x, y| if x % y * y < 0.0 { x % y + y } else { x % y }),
    ];
    let ordinary = [1.0, -1.0, 0.1, -0.3, 3.0, 7.5, -6.0, 1e-4, 4096.5, 1e9, -3e30, 1e-20];
    for dtype in dtypes_on(&node).filter(|it| it.is_float()) {
        let x = from_floats(dtype, ordinary.into_iter().chain(SPECIAL));
        let values = floats(&x);
        for (index, (operator, reference)) in cases.into_iter().enumerate() {
            let expected = pairs(&values, &values).into_iter().map(|(x, y)| reference(x, y) as f32);
            let expected = floats(&from_floats(dtype, expected));
            assert_close(&table(&node, &x, &x, operator).await?, &expected, 0.0, (dtype, index));
        }
        check_comparisons(&node, &x, &values).await?;
        let nans = compute(&node, &[&x], |v| v[0].is_nan()).await?;
        assert_eq!(nans, vector(&Vec::from_iter(values.iter().map(|x| x.is_nan()))));
    }
    Ok(())
}

async fn pairs_of_integers(node: CompNode) -> Result<()> {
    type Reference = fn(i64, i64) -> i64;
    let floored: Reference = |x, y| match (i128::from(x), i128::from(y)) {
        (x, y @ 0..) => x.rem_euclid(y) as i64,
        (x, y) => -(-x).rem_euclid(y) as i64,
    };
    let cases: [(Binary, Reference); 6] = [
        (Var::minimum, i64::min),
        (Var::maximum, i64::max),
        (Var::rem, i64::wrapping_rem),
        (Var::modulo, floored),
        (|x, y| x.sub(y)?.add(y)?.prelu(y), |x, y| if x < 0 { x.wrapping_mul(y) } else { x }),
        (
            |x, y| x.neg()?.mul(&y.sign()?)?.add(&y.abs()?),
            |x, y| x.wrapping_neg().wrapping_mul(y.signum()).wrapping_add(y.wrapping_abs()),
        ),
    ];
    let edges = [i64::MIN, i64::MAX, i64::MAX - 1, 1 << 32, 1 << 31, -32768, -128, -7, -1, 1, 3, 0];
    for dtype in dtypes_on(&node).filter(|&it| !it.is_float() && it != DType::Bool) {
        let x = from_integers(dtype, [&edges[..], &integers(&noise(dtype, &[15], 1))].concat());
        let y = from_integers(dtype, integers(&x).into_iter().filter(|&it| it != 0));
        for (index, (operator, reference)) in cases.into_iter().enumerate() {
            let pairs = pairs(&integers(&x), &integers(&y)).into_iter();
            let expected = from_integers(dtype, pairs.map(|(x, y)| reference(x, y)));
            let result = table(&node, &x, &y, operator).await?;
            assert_eq!(integers(&result), integers(&expected), "{dtype}, case {index}");
        }
        check_comparisons(&node, &x, &integers(&x)).await?;
    }
    Ok(())
}

async fn truth_tables(node: CompNode) -> Result<()> {
    let cases: [(Binary, [i64; 4]); 4] = [
        (Var::and, [0, 0, 0, 1]),
        (Var::xor, [0, 1, 1, 0]),
        (Var::equal, [1, 0, 0, 1]),
        (|x, y| x.or(&y.not()?), [1, 0, 1, 1]),
    ];
    let both = vector(&[false, true]);
    for (operator, expected) in cases {
        assert_eq!(integers(&table(&node, &both, &both, operator).await?), expected);
    }
    Ok(())
}

async fn selection_broadcasts(node: CompNode) -> Result<()> {
    let shapes: [&[usize]; 3] = [&[3, 1, 701], &[5, 1], &[]];
    for (dtype, turn) in dtypes_on(&node).zip(0..) {
        let [a, b, c] = [0, 1, 2].map(|operand| shapes[(operand + turn) % 3]);
        let numbers = |shape: &[usize], seed| match dtype.is_float() {
            true => from_floats(dtype, random(shape, seed).as_slice()?.to_vec()).reshape(shape),
            false => Ok(noise(dtype, shape, seed)),
        };
        let (condition, yes, no) = (noise(DType::Bool, a, 1), numbers(b, 2)?, numbers(c, 3)?);
        let result =
            compute(&node, &[&condition, &yes, &no], |v| v[0].select(&v[1], &v[2])).await?;
        let [condition, yes, no] = [&condition, &yes, &no].map(integers);
        let pick = |at: Vec<usize>| match condition[offset(a, &at)] {
            0 => no[offset(c, &at)],
            _ => yes[offset(b, &at)],
        };
        let expected = Vec::from_iter(positions(&[3, 5, 701]).into_iter().map(pick));
        assert!(integers(&result) == expected, "{dtype}");
    }
    Ok(())
}

async fn remainders_by_zero_fail_the_run(node: CompNode) -> Result<()> {
    for (dtype, remainder) in [(DType::I64, Var::rem as Binary), (DType::I8, Var::modulo)] {
        let x = from_integers(dtype, 0..9);
        assert_fails!(table(&node, &x, &x, remainder).await, Execution, "Mod", "by zero");
    }
    Ok(())
}

async fn wrong_operands_are_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (x, wide) = (graph.input("x", DType::F32, [3])?, graph.input("w", DType::F32, [2, 3])?);
    let (count, truth) = (x.cast(DType::I32)?, x.cast(DType::Bool)?);
    assert_fails!(x.prelu(&wide), Invalid, "PRelu", "[2, 3]");
    assert_fails!(x.select(&x, &x), Invalid, "Where", "expected bool");
    assert_fails!(truth.select(&x, &count), Invalid, "differ");
    assert_fails!(truth.less(&truth), Invalid, "Less", "bool");
    assert_fails!(truth.and(&x), Invalid, "And", "differ");
    assert_fails!(count.exp(), Unsupported, "Exp", "i32");
    assert_fails!(count.leaky_relu(0.1), Unsupported, "LeakyRelu", "i32");
    Ok(())
}
